//! Customers pay near their deadlines while two instances are killed and restarted. The shop's
//! release of stock is not idempotent, so an expiry that ran twice would show in the stock.

use std::collections::HashMap;
use std::path::Path;
use std::sync::mpsc;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use duewheel_support::example::{Example, PATIENCE};
use duewheel_support::server::free_port;
use duewheel_support::wait::wait_until;
use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::tempdir;

use super::{SHOP, database, left, timeouts};
use crate::service::{client, status_and_text};

const CUSTOMERS: u64 = 100;
const ORDERS: u64 = 2_000;
/// On average.
const ORDERS_PER_KILL: u64 = 100;

/// What a customer was told.
struct Receipt {
    id: String,
    quantity: u64,
    has_coupon: bool,
    /// `None` if they did not try to pay.
    was_paid: Option<bool>,
}

#[test]
fn the_stock_adds_up_however_two_instances_are_killed() {
    let seed = fastrand::u64(..);
    println!("the kills have the seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let data = tempdir().unwrap();
    let addresses = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let start = |address: &String| {
        let args = ["--data", data.path().to_str().unwrap(), "--listen", address];
        Example::spawn(&SHOP, &args)
    };
    // Together, so that they race to create the database.
    let mut shops: Vec<_> = addresses.iter().map(start).collect();
    for shop in &mut shops {
        shop.stdout.wait_for("Listening");
    }

    let (sender, finished) = mpsc::channel();
    let mut receipts = Vec::new();
    scope(|threads| {
        for seed in 0..CUSTOMERS {
            let (sender, mut customer) = (sender.clone(), Customer::new(seed, &addresses));
            let ids = (0..ORDERS / CUSTOMERS).map(move |number| format!("{seed}-{number}"));
            threads.spawn(move || ids.for_each(|id| sender.send(customer.buy(id)).unwrap()));
        }
        drop(sender);
        for receipt in finished {
            receipts.push(receipt);
            if rng.u64(..ORDERS_PER_KILL) == 0 {
                let victims = rng.choice([0..1, 1..2, 0..2]).unwrap();
                shops.drain(victims.clone());
                for victim in victims.clone() {
                    shops.insert(victim, start(&addresses[victim]));
                }
                for shop in &mut shops[victims] {
                    shop.stdout.wait_for("Listening");
                }
            }
        }
    });

    wait_until("no order is pending", || {
        !(statuses(data.path()).values()).any(|status| status == "pending")
    });
    let statuses = statuses(data.path());
    assert_eq!([statuses.len(), receipts.len()], [ORDERS as usize; 2]);
    let (mut stock, mut coupons, mut paid, mut refused) = (10_000, 5_000, 0, 0);
    for receipt in &receipts {
        let was_paid = receipt.was_paid == Some(true);
        let expected = if was_paid { "paid" } else { "cancelled" };
        assert_eq!(statuses[&receipt.id], expected, "{}", receipt.id);
        refused += u64::from(receipt.was_paid == Some(false));
        if was_paid {
            paid += 1;
            stock -= receipt.quantity;
            coupons -= u64::from(receipt.has_coupon);
        }
    }
    println!("{paid} were paid, and {refused} payments came too late");
    assert!(
        paid > ORDERS / 4 && refused > 0,
        "both sides of the race ran"
    );
    // A second delivery would come only after the lease, so make sure that none is left to come.
    let counts = async { timeouts(data.path()).await.counts().await.unwrap() };
    let counts = tokio::runtime::Runtime::new().unwrap().block_on(counts);
    let unfinished = counts.waiting + counts.due + counts.leased + counts.dead;
    assert_eq!((counts.done, unfinished), (ORDERS - paid, 0));
    for address in &addresses {
        let response = client().get(format!("http://{address}/stock")).call();
        let (_, text) = response.and_then(status_and_text).unwrap();
        assert_eq!(text.parse::<Value>().unwrap(), left(stock, coupons));
    }
}

fn statuses(data: &Path) -> HashMap<String, String> {
    let table = database(data);
    let mut query = table.prepare("SELECT id, status FROM orders").unwrap();
    let rows = query.query_map([], |row| row.try_into()).unwrap();
    rows.map(Result::unwrap).collect()
}

struct Customer<'a> {
    rng: Rng,
    client: ureq::Agent,
    addresses: &'a [String],
    /// Extra time that they ask for, so that most payments are in time on a slow machine too.
    slack_ms: u64,
}

impl<'a> Customer<'a> {
    fn new(seed: u64, addresses: &'a [String]) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            client: client(),
            addresses,
            slack_ms: 0,
        }
    }

    fn buy(&mut self, id: String) -> Receipt {
        let (quantity, has_coupon) = (self.rng.u64(1..=3), self.rng.bool());
        let thinking_ms = self.rng.u64(300..700);
        let timeout_ms = thinking_ms + self.slack_ms;
        let timeout = Duration::from_millis(timeout_ms);
        let coupon = has_coupon.then_some("SAVE10");
        let order =
            json!({"id": id, "timeout_ms": timeout_ms, "quantity": quantity, "coupon": coupon});
        let earliest_deadline = Instant::now() + timeout;
        let (status, was_repeated) = self.post("/orders", &order.to_string());
        assert!(status == 201 || status == 409 && was_repeated, "{status}");
        let latest_deadline = Instant::now() + timeout;

        sleep(Duration::from_millis(
            thinking_ms + 20 - self.rng.u64(..300),
        ));
        let was_paid = (self.rng.u8(..100) < 65).then(|| {
            let is_surely_late = Instant::now() > latest_deadline;
            match self.post(&format!("/orders/{id}/pay"), "").0 {
                200 if !is_surely_late => true,
                410 if Instant::now() >= earliest_deadline => false,
                status => panic!("paying {id} gave {status}"),
            }
        });
        match was_paid {
            Some(true) => self.slack_ms = self.slack_ms * 7 / 8,
            Some(false) => self.slack_ms += 500,
            None => {}
        }
        Receipt {
            id,
            quantity,
            has_coupon,
            was_paid,
        }
    }

    /// Asks any instance until one answers. Returns the status, and whether that took several tries.
    fn post(&mut self, path: &str, body: &str) -> (u16, bool) {
        let (started, mut was_repeated) = (Instant::now(), false);
        loop {
            let address = self.rng.choice(self.addresses).unwrap();
            let request = self.client.post(format!("http://{address}{path}"));
            let response = request.content_type("application/json").send(body);
            match response.and_then(status_and_text) {
                Ok((status, _)) => return (status, was_repeated),
                Err(error) => assert!(started.elapsed() < PATIENCE, "{error}"),
            }
            was_repeated = true;
            sleep(Duration::from_millis(10));
        }
    }
}
