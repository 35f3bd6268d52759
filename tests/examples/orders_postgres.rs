//! Drives the `orders_postgres` example as its users do: real processes, HTTP and a real server.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use duewheel::tasks::{Options, Store, TaskQueue};
use duewheel_support::example::{self, Example};
use duewheel_support::postgres_server::{Database, Postgres, shared_server};
use duewheel_support::wait::{PATIENCE, until_within, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio_postgres::NoTls;

use crate::service::{self, CANCELLED, HOUR_MS, Service};

static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| example::build("orders_postgres"));

const STOCK: usize = 10_000;

fn order(id: &str, items: usize, timeout_ms: u64) -> String {
    json!({"id": id, "items": items, "timeout_ms": timeout_ms}).to_string()
}

fn stock(shop: &Service) -> usize {
    shop.get("/stock").1.parse().unwrap()
}

#[test]
fn the_printed_commands_work_and_a_signal_stops_it_cleanly() {
    let database = Database::create();
    let mut shop = Service::start(&EXAMPLE, &[&database.url()]);
    let statuses = [(); 3].map(|()| shop.follow_printed_request());
    assert_eq!(statuses, [201, 200, 200]);
    shop.process.signal(Signal::SIGTERM);
    shop.assert_clean_exit();
}

#[test]
fn there_is_no_default_database() {
    let (status, log) = Example::spawn(&EXAMPLE, &[]).finish();
    assert!(!status.success() && log.contains("<URL>"), "{log}");
}

#[test]
fn an_unpaid_order_releases_its_stock_and_a_paid_one_keeps_it() {
    let database = Database::create();
    let mut shop = Service::start(&EXAMPLE, &[&database.url()]);
    assert_eq!(shop.post("/orders", &order("paid", 2, HOUR_MS)).0, 201);
    assert_eq!(shop.post("/orders", &order("unpaid", 5, 50)).0, 201);
    assert_eq!([shop.pay("paid"), shop.pay("paid")], [200, 200]);
    assert!(shop.process.log.wait_for(CANCELLED).contains("\"unpaid\""));
    assert_eq!([shop.pay("unpaid"), shop.pay("unknown")], [410, 404]);
    assert_eq!(stock(&shop), STOCK - 2);
}

#[test]
fn a_refused_order_leaves_no_row_and_no_timeout() {
    let database = Database::create();
    let shop = Service::start(&EXAMPLE, &[&database.url()]);
    assert_eq!(shop.post("/orders", &order("paid", 1, HOUR_MS)).0, 201);
    assert_eq!(shop.pay("paid"), 200);
    for (id, items, status) in [
        ("paid", 1, 409),
        ("too many", STOCK, 422),
        ("none", 0, 422),
        ("", 1, 400),
        ("a\0b", 1, 400),
    ] {
        let (given, text) = shop.post("/orders", &order(id, items, HOUR_MS));
        assert_eq!(given, status, "{id:?}: {text}");
    }
    assert_eq!(database.sql("select id from example_shop.orders"), "paid");
    assert_eq!(database.sql("select count(*) from duewheel.tasks"), "0");
    assert_eq!(stock(&shop), STOCK - 1);
}

#[tokio::test]
async fn an_unpaid_order_gets_one_reminder_and_a_payment_removes_both_tasks() {
    let database = Database::create();
    let mut shop = Service::start(&EXAMPLE, &[&database.url()]);
    for id in ["early", "late"] {
        assert_eq!(shop.post("/orders", &order(id, 1, HOUR_MS)).0, 201);
    }
    assert_eq!(shop.pay("early"), 200);
    let [_, reminders] = queues(&database).await;
    assert!(reminders.reschedule("late", Duration::ZERO).await.unwrap());
    shop.process.log.wait_for("sent a reminder");
    assert_eq!(shop.pay("late"), 200);
    assert_eq!(
        database.sql("select order_id from example_shop.outbox"),
        "late"
    );
    assert_eq!(database.sql("select count(*) from duewheel.tasks"), "0");
}

async fn queues(database: &Database) -> [TaskQueue<Value>; 2] {
    let store = Store::open(&database.url()).await.unwrap();
    let open = async |name| store.queue(name, Options::default()).await.unwrap();
    [open("unpaid-orders").await, open("reminders").await]
}

fn assert_no_deadlock(database: &Database) {
    let deadlock = format!(" {} ERROR:  deadlock detected", database.name);
    assert!(!shared_server().log().contains(&deadlock), "{deadlock}");
}

#[tokio::test]
async fn nothing_that_waits_for_an_order_holds_one_of_its_tasks() {
    let database = Database::create();
    let mut shop = Service::start(&EXAMPLE, &[&database.url()]);
    let queues = queues(&database).await;
    let (mut tx, connection) = tokio_postgres::connect(&database.url(), NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    assert_eq!(shop.post("/orders", &order("a", 1, HOUR_MS)).0, 201);
    let lock = "begin; select from example_shop.orders for update";
    tx.batch_execute(lock).await.unwrap();
    let until_waiting = async |count: &str| {
        let sql = "select count(*) from pg_stat_activity
            where datname = current_database() and wait_event_type = 'Lock'";
        until_within(PATIENCE, async || database.sql(sql) == count).await;
    };

    let request = shop.client.post(shop.url("/orders/a/pay"));
    let payment = thread::spawn(|| request.send("").unwrap().status());
    until_waiting("1").await;
    for queue in &queues {
        assert!(queue.reschedule("a", Duration::ZERO).await.unwrap());
    }
    until_waiting("3").await;
    for queue in &queues {
        assert!(queue.remove_in(&mut tx, "a").await.unwrap().is_some());
    }
    tx.batch_execute("rollback").await.unwrap();

    assert_eq!(payment.join().unwrap(), 410);
    shop.process.log.wait_for(CANCELLED);
    assert_no_deadlock(&database);
}

#[test]
fn racing_payments_reminders_and_expiries_never_deadlock() {
    let database = Database::create();
    let shop = Service::start(&EXAMPLE, &[&database.url()]);
    let (client, site) = (&shop.client, shop.url("/orders"));
    let post = |url: &str, body: &str| {
        let request = client.post(url).content_type("application/json");
        request.send(body).unwrap().status().as_u16()
    };
    // The times to pay span the time that a payment takes to arrive, on a quick machine or a slow one.
    let is_paid = |number: &usize| {
        let timeout_ms = (1 << (number % 10)) - 1;
        assert_eq!(post(&site, &order(&number.to_string(), 1, timeout_ms)), 201);
        let status = post(&format!("{site}/{number}/pay"), "");
        assert!(matches!(status, 200 | 410), "paying {number} gave {status}");
        status == 200
    };
    let paid: usize = thread::scope(|scope| {
        let customers = [0, 100, 200, 300]
            .map(|first| scope.spawn(move || (first..first + 100).filter(is_paid).count()));
        customers.map(|it| it.join().unwrap()).iter().sum()
    });
    wait_until("every unpaid order has expired", || {
        stock(&shop) == STOCK - paid
    });
    assert_no_deadlock(&database);
}

/// Clients of two instances, whose addresses change when they restart.
struct Customers {
    addresses: Mutex<[String; 2]>,
    client: ureq::Agent,
    repeats: AtomicUsize,
}

impl Customers {
    /// Repeats a request, on each instance in turn, until it has a definite answer.
    fn post(&self, mut instance: usize, path: &str, body: &str) -> u16 {
        let mut status = None;
        wait_until("an instance answers", || {
            instance += 1;
            let address = self.addresses.lock().unwrap()[instance % 2].clone();
            let request = self.client.post(format!("http://{address}{path}"));
            let response = request.content_type("application/json").send(body);
            let answer = response.and_then(service::status_and_text).ok();
            status = answer.map(|answer| answer.0).filter(|&code| code != 503);
            (self.repeats).fetch_add(usize::from(status.is_none()), Ordering::Relaxed);
            status.is_some()
        });
        status.unwrap()
    }

    /// Of every four orders, one is paid in good time, one races its timeout, and two are
    /// abandoned. Says whether the customer was told that it is paid.
    fn shop(&self, number: usize) -> bool {
        let timeout_ms = [HOUR_MS, number as u64 % 50, 0, 200][number % 4];
        let body = order(&number.to_string(), items(number), timeout_ms);
        // 409 if an earlier try committed and its answer was lost.
        let placed = self.post(number / 4, "/orders", &body);
        assert!(
            matches!(placed, 201 | 409),
            "placing {number} gave {placed}"
        );
        if number % 4 >= 2 {
            return false;
        }
        match self.post(number / 8, &format!("/orders/{number}/pay"), "") {
            200 => true,
            410 if timeout_ms < HOUR_MS => false,
            other => panic!("paying {number} gave {other}"),
        }
    }
}

fn items(number: usize) -> usize {
    1 + number % 5
}

#[test]
fn stock_adds_up_through_kills_of_both_instances_and_the_server() {
    const ORDERS: usize = 2_000;
    const ORDERS_BETWEEN_KILLS: usize = 200;

    let mut server = Postgres::start("");
    let url = server.url();
    let start = || Service::start(&EXAMPLE, &[&url]);
    let mut instances = [start(), start()];
    let customers = Customers {
        addresses: Mutex::new([0, 1].map(|index| instances[index].address.clone())),
        client: service::client(),
        repeats: AtomicUsize::new(0),
    };
    let (next, paid) = (AtomicUsize::new(0), Mutex::new(Vec::new()));

    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                let numbers = numbers.take_while(|&number| number < ORDERS);
                let mine = Vec::from_iter(numbers.filter(|&number| customers.shop(number)));
                paid.lock().unwrap().extend(mine);
            });
        }
        for kill in 1..ORDERS / ORDERS_BETWEEN_KILLS {
            wait_until("more orders are placed", || {
                next.load(Ordering::Relaxed) >= kill * ORDERS_BETWEEN_KILLS
            });
            let victims: &[usize] = [&[0, 1][..], &[0], &[], &[1]][kill % 4];
            if victims.is_empty() {
                server.restart();
            }
            for &victim in victims {
                instances[victim].process.signal(Signal::SIGKILL);
            }
            for &victim in victims {
                instances[victim] = start();
                customers.addresses.lock().unwrap()[victim] = instances[victim].address.clone();
            }
        }
    });
    assert!(customers.repeats.into_inner() > 0, "no kill was noticed");

    // Not just until no order is pending: a task that is left could release its stock again.
    wait_until("every timeout has run", || {
        server.sql("select count(*) from duewheel.tasks where state <> 'done'") == "0"
    });
    let mut paid = paid.into_inner().unwrap();
    paid.sort_unstable();
    let expected = (0..ORDERS).map(|number| match paid.binary_search(&number) {
        Ok(_) => format!("{number}|paid"),
        Err(_) => format!("{number}|cancelled"),
    });
    let rows = server.sql("select id, status from example_shop.orders order by id::int");
    assert_eq!(Vec::from_iter(rows.lines()), Vec::from_iter(expected));
    let sold: usize = paid.into_iter().map(items).sum();
    let available = server.sql("select available from example_shop.stock");
    assert_eq!(available, (STOCK - sold).to_string());
}
