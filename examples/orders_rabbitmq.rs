//! Cancels unpaid orders, with a RabbitMQ broker doing the waiting.
//!
//! `cargo run --example orders_rabbitmq --features rabbitmq -- amqp://127.0.0.1`
//!
//! A broker cannot take a message back, so a paid order's timeout still arrives, and any timeout
//! may arrive twice. The consumer therefore cancels an order only if it is still pending.

use std::collections::HashMap;
use std::time::Duration;

use clap::Parser;
use duewheel::rabbitmq::RabbitQueue;
use futures::StreamExt;

/// Places three orders, pays one, and waits for their timeouts.
#[derive(Parser)]
struct Arguments {
    /// The broker, as amqp://USER:PASSWORD@HOST/VHOST.
    url: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Status {
    Pending,
    Paid,
    Cancelled,
}

#[tokio::main]
async fn main() -> Result<(), String> {
    let outcome = run(&Arguments::parse().url).await;
    outcome.map_err(|error| error.to_string())
}

async fn run(url: &str) -> Result<(), duewheel::rabbitmq::Error> {
    let timeouts: RabbitQueue<String> = RabbitQueue::open(url, "unpaid-orders").await?;
    // Stands in for your database.
    let mut orders = HashMap::new();

    for (id, timeout_ms) in [("A1", 2000), ("B2", 100), ("C3", 500)] {
        orders.insert(id.to_owned(), Status::Pending);
        timeouts
            .publish(&id.to_owned(), Duration::from_millis(timeout_ms))
            .await?;
        println!("{id} placed, with {timeout_ms} ms to pay");
    }
    orders.insert("C3".to_owned(), Status::Paid);
    println!("C3 paid");

    let mut due = timeouts.consumer();
    while orders.values().any(|&status| status == Status::Pending) {
        let delivery = match due.next().await {
            Some(Ok(delivery)) => delivery,
            Some(Err(error)) => {
                eprintln!("waiting for the broker: {error}");
                continue;
            }
            None => break,
        };
        // In SQL: UPDATE orders SET status = 'cancelled' WHERE id = ? AND status = 'pending'
        let id = delivery.payload();
        match orders.get_mut(id) {
            Some(status @ Status::Pending) => {
                *status = Status::Cancelled;
                println!("{id} cancelled");
            }
            _ => println!("{id} is not pending, so its timeout is ignored"),
        }
        // Only after the change is stored. If this fails, the timeout comes again, harmlessly.
        if let Err(error) = delivery.ack().await {
            eprintln!("{id}: {error}");
        }
    }
    timeouts.close().await
}
