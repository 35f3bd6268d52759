//! What the shop's page promises. It needs Chromium and `chromedriver`, which `scripts/test`
//! installs. `DUEWHEEL_SCREENSHOTS=DIR` saves pictures, of which `shop.png` is
//! the README's.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use duewheel_support::browser::{Page, click};
use duewheel_support::example::{Example, PATIENCE};
use duewheel_support::server::free_port;
use fantoccini::Locator;
use nix::sys::signal::Signal;
use tempfile::{TempDir, tempdir};

use super::customer::Customer;
use super::{SHOP, left, open};
use crate::service::{HOUR_MS, Service};

const ENTER: &str = "\u{e007}";

fn new_shop() -> (Service, TempDir) {
    let data = tempdir().unwrap();
    (open(data.path(), &[]), data)
}

fn start_at(address: &str, data: &TempDir) -> Example {
    let args = ["--data", data.path().to_str().unwrap(), "--listen", address];
    let mut shop = Example::spawn(&SHOP, &args);
    shop.stdout.wait_for("Listening");
    shop
}

#[tokio::test]
async fn a_customer_orders_pays_extends_and_sees_expiry_through_a_crash() {
    let (data, address) = (tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let shop = start_at(&address, &data);
    let page = Page::open(&format!("http://{address}/")).await;
    page.shows("stock", "10000").await;

    page.place("lamp-17", "1", "600", false).await;
    page.pay("lamp-17").await;
    page.shows("stock", "9999").await;

    page.place("books-18", "3", "5", true).await;
    page.shows("stock", "9996").await;
    page.shows("coupons", "4999").await;
    page.in_row("books-18", "td[.='cancelled']").await;
    page.shows("stock", "9999").await;
    page.shows("coupons", "5000").await;

    page.place("chairs-19", "4", "120", true).await;
    let before = page.seconds_left("chairs-19").await;
    page.wait_for_seconds_left("chairs-19", |now| now < before)
        .await;
    page.screenshot("shop").await;
    for _ in 0..3 {
        click(page.in_row("chairs-19", "button[.='Extend 10 s']").await).await;
    }
    page.wait_for_seconds_left("chairs-19", |now| now > 120)
        .await;

    page.place("lamp-17", "1", "5", false).await;
    let message = "Could not place “lamp-17”: an order already has this id.";
    page.shows("problem", message).await;

    drop(shop);
    page.shows("connection", "reconnecting").await;
    let _shop = start_at(&address, &data);
    page.shows("connection", "live").await;

    let markup = r#"<img src="x"> &amp; a/b?c#d 50% é"#;
    page.place(markup, "1", "600", false).await;
    page.pay(markup).await;
    page.shows("stock", "9994").await;
    let images = page.browser.find_all(Locator::Css("img")).await.unwrap();
    assert!(images.is_empty());
}

#[tokio::test]
async fn a_phone_shows_the_countdown_and_both_buttons_beside_the_id() {
    let (shop, _data) = new_shop();
    let long = "W".repeat(40);
    let orders = [
        ("paid-16", HOUR_MS),
        (&long, 24 * HOUR_MS),
        ("lamp-17", HOUR_MS / 2),
    ];
    for (id, timeout_ms) in orders {
        assert_eq!(shop.create(id, timeout_ms), 201);
    }
    assert_eq!(shop.pay("paid-16"), 200);
    let page = Page::open_on_phone(&shop.url("/")).await;
    let root = page.find("/html").await;
    assert_eq!(
        page.run("return arguments[0].scrollWidth", &root).await,
        390
    );
    for id in ["lamp-17", &long] {
        let (x, y, width, height) = page.in_row(id, "td[1]").await.rectangle().await.unwrap();
        for part in ["td[5]", "button[1]", "button[2]"] {
            let element = page.in_row(id, part).await;
            assert!(page.is_in_view(&element).await, "{part}");
            let (left, top, _, tall) = element.rectangle().await.unwrap();
            assert!(
                left >= x + width && (y..y + height).contains(&(top + tall / 2.0)),
                "{part}"
            );
        }
    }
    page.place("chairs-19", "4", "120", true).await;
    page.in_row("chairs-19", "td[.='pending']").await;
    page.screenshot("shop-390").await;

    // Neither another customer's order nor a payment moves a button from under a finger.
    let button = page.in_row(&long, "button[1]").await;
    let before = button.rectangle().await.unwrap();
    assert_eq!(
        [shop.pay("lamp-17"), shop.create("other", HOUR_MS)],
        [200, 201]
    );
    page.in_row("other", "td[.='pending']").await;
    assert_eq!(button.rectangle().await.unwrap(), before);
}

#[tokio::test]
async fn a_double_click_or_a_double_enter_places_one_order() {
    let (shop, _data) = new_shop();
    let page = Page::open(&shop.url("/")).await;
    page.type_in("seconds", "600").await;
    for (id, pause_ms) in [("quick-double", 0), ("slow-double", 250)] {
        page.type_in("order", id).await;
        page.point_at(page.find("//button[.='Place order']").await)
            .await;
        page.click_in_place(&[0, pause_ms]).await;
        page.in_row(id, "td[.='pending']").await;
        page.shows("problem", "").await;
    }
    page.type_in("order", &format!("double-enter{ENTER}{ENTER}"))
        .await;
    page.in_row("double-enter", "td[.='pending']").await;
    page.screenshot("shop-double").await;
    page.shows("problem", "").await;
    assert_eq!(shop.json("/stock"), left(9_997, 5_000));
}

#[tokio::test]
async fn the_order_under_the_pointer_is_paid_whatever_others_order_meanwhile() {
    let (shop, _data) = new_shop();
    assert_eq!(shop.create("mine", HOUR_MS), 201);
    let page = Page::open(&shop.url("/")).await;
    page.point_at(page.in_row("mine", "button[.='Pay']").await)
        .await;
    assert_eq!(shop.create("theirs", HOUR_MS), 201);
    page.in_row("theirs", "td[.='pending']").await;
    page.click_in_place(&[0]).await;
    page.in_row("mine", "td[.='paid']").await;
    shop.assert_pending_for("theirs", HOUR_MS);

    page.point_at(page.find("//h1").await).await;
    page.find("//tbody/tr[1][td[1]='theirs']").await;
}

#[tokio::test]
async fn an_order_can_be_paid_with_eight_tabs_open() {
    let (shop, _data) = new_shop();
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    let page = Page::open(&shop.url("/")).await;
    for _ in 1..8 {
        let tab = page.browser.new_window(true).await.unwrap();
        page.browser.switch_to_window(tab.handle).await.unwrap();
        page.browser.goto(&shop.url("/")).await.unwrap();
        page.shows("connection", "live").await;
    }
    page.pay("A1").await;
}

#[tokio::test]
async fn a_pending_order_can_be_paid_however_many_are_newer() {
    let (shop, _data) = new_shop();
    assert_eq!(
        [
            shop.create("urgent", HOUR_MS / 2),
            shop.create("distant", 2 * HOUR_MS)
        ],
        [201; 2]
    );
    for number in 0..110 {
        assert_eq!(shop.create(&format!("newer-{number}"), HOUR_MS), 201);
    }
    let page = Page::open(&shop.url("/")).await;
    page.pay("urgent").await;
    page.type_in("wanted", &format!("distant {ENTER}")).await;
    page.pay("distant").await;
}

#[tokio::test]
async fn what_is_typed_is_read_as_meant_or_refused_in_plain_words() {
    let (shop, _data) = new_shop();
    let page = Page::open(&shop.url("/")).await;
    for (id, quantity, seconds, cause) in [
        (
            "A",
            "9999999999",
            "60",
            "the quantity must be a whole number",
        ),
        ("B", "1,000", "60", "the quantity must be a whole number"),
        ("C", "1", "1e306", "at most 10 years"),
        ("D", "1", "1,800", "a number such as"),
        ("E", "1", " ", "a number such as"),
        ("F", "1", "-5", "a number such as"),
        ("  ", "1", "60", "the id must not be blank"),
    ] {
        page.place(id, quantity, seconds, false).await;
        page.find(&format!("//*[@id='problem'][contains(., '{cause}')]"))
            .await;
    }
    page.place(" G ", " ２ ", "600,5", false).await;
    page.in_row("G", "td[2][.='2']").await;
    shop.assert_pending_for("G", 600_500);
    assert_eq!(shop.json("/stock"), left(9_998, 5_000));
}

#[tokio::test]
async fn the_page_says_that_the_shop_hangs_and_recovers() {
    let (shop, _data) = new_shop();
    let page = Page::open(&shop.url("/")).await;
    shop.process.signal(Signal::SIGSTOP);
    page.shows("connection", "reconnecting").await;
    shop.process.signal(Signal::SIGCONT);
    page.shows("connection", "live").await;
}

#[tokio::test]
async fn the_page_recovers_from_a_bad_gateway() {
    let (data, address) = (tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let shop = start_at(&address, &data);
    let page = Page::open(&format!("http://{address}/")).await;
    drop(shop);
    let gateway = TcpListener::bind(&address).unwrap();
    let answering = tokio::task::spawn_blocking(move || {
        // A browser may open a connection that it does not use.
        let mut connections = gateway.incoming().map(Result::unwrap);
        let asking = connections.find(|mut peer| peer.read(&mut [0; 4096]).unwrap() > 0);
        asking
            .unwrap()
            .write_all(b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n")
    });
    let answered = tokio::time::timeout(PATIENCE, answering).await;
    // Frees the thread if no request came.
    let _ = TcpStream::connect(&address).and_then(|mut peer| peer.write(b"."));
    answered.unwrap().unwrap().unwrap();
    page.shows("connection", "reconnecting").await;
    let _shop = start_at(&address, &data);
    page.shows("connection", "live").await;
}

#[tokio::test]
async fn a_failure_is_shown_in_view_names_its_order_and_is_cleared() {
    let (shop, _data) = new_shop();
    // Ten years is the limit, so extending this order soon fails.
    assert_eq!(shop.create("far", 10 * 365 * 24 * HOUR_MS), 201);
    for number in 0..40 {
        assert_eq!(shop.create(&format!("newer-{number}"), HOUR_MS), 201);
    }
    let page = Page::open(&shop.url("/")).await;
    let extend = page.in_row("far", "button[2]").await;
    click(extend.clone()).await;
    page.run("for (let i = 0; i < 10; i++) arguments[0].click()", &extend)
        .await;
    let message = "Could not extend “far”: a deadline can be at most 10 years away.";
    let problem = page.shows("problem", message).await;
    assert!(page.is_in_view(&problem).await);
    assert!(!page.is_in_view(&page.find("//h1").await).await);
    page.shows("problem", "").await;
}

#[tokio::test]
async fn a_row_shows_its_time_as_a_clock_and_names_its_buttons_by_order() {
    let (shop, _data) = new_shop();
    let page = Page::open(&shop.url("/")).await;
    for (id, timeout_ms, start, length) in [
        ("A1", HOUR_MS / 2, "29:", 5),
        ("B2", 3 * HOUR_MS, "2:59:", 7),
        ("C3", 60_000, "0:", 4),
        ("D4", 300 * HOUR_MS, "12 d", 4),
    ] {
        assert_eq!(shop.create(id, timeout_ms), 201);
        let time = format!("td[5][starts-with(., '{start}') and string-length() = {length}]");
        page.in_row(id, &time).await;
        for name in [format!("Pay {id}"), format!("Extend 10 s for {id}")] {
            page.in_row(id, &format!("button[@aria-label='{name}']"))
                .await;
        }
    }
}
