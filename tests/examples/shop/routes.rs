//! What each route answers.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::time::Instant;

use duewheel_support::browser::{Page, click};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::tempdir;

use super::{left, open};
use crate::service::{CANCELLED, HOUR_MS, Service};

const SMALL: [&str; 4] = ["--stock", "10", "--coupons", "1"];

fn place(shop: &Service, order: Value) -> (u16, String) {
    shop.post("/orders", &order.to_string())
}

#[test]
fn expiry_releases_stock_and_coupon_once() {
    let data = tempdir().unwrap();
    let mut shop = open(data.path(), &SMALL);
    let order = json!({"id": "A1", "timeout_ms": 50, "quantity": 3, "coupon": "SAVE10"});
    assert_eq!(place(&shop, order).0, 201);
    assert!(shop.process.log.wait_for(CANCELLED).contains("A1"));
    assert_eq!([shop.pay("A1"), shop.extend("A1", HOUR_MS)], [410, 410]);
    assert_eq!(shop.create("A1", HOUR_MS), 409);
    assert_eq!(shop.order("A1")["status"], "cancelled");
    assert_eq!(shop.json("/stock"), left(10, 1));
}

#[test]
fn a_paid_order_keeps_what_it_held() {
    let data = tempdir().unwrap();
    let shop = open(data.path(), &SMALL);
    let order = json!({"id": "A1", "quantity": 3, "coupon": "SAVE10"});
    assert_eq!(place(&shop, order).0, 201);
    shop.assert_pending_for("A1", HOUR_MS / 2);
    assert_eq!(shop.extend("A1", HOUR_MS / 2), 200);
    shop.assert_pending_for("A1", HOUR_MS);
    assert_eq!([shop.pay("A1"), shop.pay("A1")], [200, 200]);
    assert_eq!(shop.extend("A1", 1), 409);
    assert_eq!(
        shop.order("A1"),
        json!({"id": "A1", "status": "paid", "remaining_ms": 0, "quantity": 3, "coupon": "SAVE10"})
    );
    assert_eq!(shop.json("/stock"), left(7, 0));
}

#[test]
fn a_refusal_names_its_cause_and_holds_nothing() {
    let data = tempdir().unwrap();
    let shop = open(data.path(), &SMALL);
    assert_eq!(place(&shop, json!({"id": "A1", "coupon": "SAVE10"})).0, 201);
    for (order, expected, cause) in [
        (json!({"id": "A1"}), 409, "already"),
        (json!({"id": "B2", "quantity": 10}), 409, "stock"),
        (json!({"id": "B2", "coupon": "SAVE10"}), 409, "coupons"),
        (json!({"id": "B2", "coupon": "FREE"}), 422, "SAVE10"),
        (json!({"id": "B2", "quantity": 0}), 422, "quantity"),
        (json!({"id": "B2", "timeout_ms": u64::MAX}), 422, "10 years"),
        (json!({"id": "B2", "timeout": 5}), 422, "unknown field"),
        (json!({"id": ".."}), 422, "id must"),
        (json!({"id": " \t\u{a0}\u{200b}"}), 422, "blank"),
        (
            json!({"id": "B2", "quantity": 9_999_999_999_u64}),
            422,
            "whole number",
        ),
        (json!({"id": "B2", "quantity": "2"}), 422, "whole number"),
        (json!({"id": "B2", "timeout_ms": 1e306}), 422, "10 years"),
        (json!({"id": "B2", "timeout_ms": -1}), 422, "whole number"),
    ] {
        let (status, text) = place(&shop, order);
        assert!(
            status == expected && text.contains(cause),
            "{status} {text}"
        );
    }
    assert_eq!(shop.extend("A1", u64::MAX), 422);
    shop.assert_pending_for("A1", HOUR_MS / 2);
    let unknown = [
        shop.get("/orders/B2").0,
        shop.pay("B2"),
        shop.extend("B2", 1),
        shop.pay(&"x".repeat(600)),
        shop.extend(&"x".repeat(600), 1),
    ];
    assert_eq!(unknown, [404; 5]);
    assert_eq!(shop.json("/stock"), left(9, 0));
}

#[test]
fn a_request_that_is_repeated_with_its_key_takes_effect_once() {
    let data = tempdir().unwrap();
    let shops = [(); 2].map(|()| open(data.path(), &SMALL));
    let post = |shop: &Service, path, key, body: Value| {
        let request = shop.client.post(shop.url(path));
        let request = request.header("idempotency-key", key);
        let response = request
            .content_type("application/json")
            .send(body.to_string());
        response.unwrap().status().as_u16()
    };
    for shop in &shops {
        let order = |quantity| json!({"id": "A1", "timeout_ms": HOUR_MS, "quantity": quantity});
        assert_eq!(post(shop, "/orders", "refused", order(11)), 409);
        assert_eq!(post(shop, "/orders", "first", order(2)), 201);
        assert_eq!(post(shop, "/orders", "other", order(2)), 409);
        assert_eq!(post(shop, "/orders", "", order(2)), 422);
        let by = json!({"by_ms": HOUR_MS});
        assert_eq!(post(shop, "/orders/A1/extend", "second", by), 200);
        shop.assert_pending_for("A1", 2 * HOUR_MS);
        assert_eq!(shop.json("/stock"), left(8, 1));
    }
}

#[test]
fn an_id_is_any_text() {
    let data = tempdir().unwrap();
    let mut shop = open(data.path(), &[]);
    let (id, encoded) = ("'); --/é\n\0", "%27%29%3B%20--%2F%C3%A9%0A%00");
    assert_eq!(shop.create(id, 20), 201);
    assert!(shop.process.log.wait_for(CANCELLED).contains(r"é\n"));
    assert_eq!(shop.order(encoded)["id"], id);
}

#[test]
fn the_printed_requests_succeed() {
    let data = tempdir().unwrap();
    let mut shop = open(data.path(), &[]);
    let statuses = [(); 3].map(|()| shop.follow_printed_request());
    assert_eq!(statuses, [201, 200, 200]);
}

#[test]
fn all_pages_and_event_streams_share_ten_queries_a_second() {
    let data = tempdir().unwrap();
    let shop = open(data.path(), &[]);
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    let started = Instant::now();
    let listen = |_| shop.client.get(shop.url("/events")).call().unwrap();
    let streams = Vec::from_iter((0..100).map(listen));
    let mut views = Vec::from_iter((0..100).map(|_| shop.get("/view").1));
    for stream in streams {
        let mut lines = BufReader::new(stream.into_body().into_reader()).lines();
        views.push(lines.next().unwrap().unwrap().replace("data: ", ""));
    }
    // Each query finds another `remaining_ms`.
    assert!(views.iter().all(|view| view.contains("remaining_ms")));
    let queries = HashSet::<String>::from_iter(views).len() as u128;
    assert!(
        queries <= started.elapsed().as_millis() / 100 + 1,
        "{queries}"
    );
}

#[test]
fn events_show_an_expiry_and_end_at_shutdown() {
    let data = tempdir().unwrap();
    let mut shop = open(data.path(), &SMALL);
    let response = shop.client.get(shop.url("/events")).call().unwrap();
    let lines = BufReader::new(response.into_body().into_reader()).lines();
    let mut views = lines.filter_map(|line| {
        serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok()
    });
    assert_eq!(views.next().unwrap()["orders"], json!([]));

    assert_eq!(
        [shop.create("A1", HOUR_MS), shop.create("B2", 20)],
        [201; 2]
    );
    let view = views.find(|view| view["orders"][0]["status"] == "cancelled");
    let view = view.unwrap();
    assert_eq!(view["stock"], 9);
    assert_eq!(view["orders"][1]["status"], "pending");

    shop.process.signal(Signal::SIGTERM);
    views.for_each(drop);
    assert!(!shop.assert_clean_exit().contains("stalled"));
}

#[tokio::test]
async fn the_page_links_to_the_dashboard_which_needs_the_printed_password() {
    let data = tempdir().unwrap();
    let mut shop = open(data.path(), &[]);
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    let strangers = [shop.get("/admin"), shop.post("/admin/api/backup", "{}")];
    assert_eq!(strangers.map(|(status, _)| status), [401; 2]);

    let line = shop.process.stdout.wait_for("dashboard");
    let page = Page::open(line.rsplit(' ').next().unwrap()).await;
    page.browser.goto(&shop.url("/")).await.unwrap();
    click(page.find("//a[.='dashboard']").await).await;
    click(page.find("//tr[td[@data-label='waiting']='1']//a").await).await;
    page.in_row("A1", "td[.='waiting']").await;
    click(page.find("//*[@id='pause']").await).await;
    page.shows("queue-state", "paused").await;
}
