//! What the shop's page promises. It needs Chromium and `chromedriver`, which `scripts/test`
//! installs. `DUEWHEEL_SCREENSHOTS=DIR` saves pictures, of which `shop.png` is
//! the README's.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use duewheel::tasks::Cancel;
use duewheel_support::browser::{Page, click};
use duewheel_support::example::{Example, PATIENCE};
use duewheel_support::server::free_port;
use fantoccini::Locator;
use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::{TempDir, tempdir};

use super::customer::Customer;
use super::{SHOP, left, open, timeouts};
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
    let before = page.seconds_left("chairs-19").await;
    click(page.in_row("chairs-19", "button[.='Extend 10 s']").await).await;
    page.wait_for_seconds_left("chairs-19", |now| now > before)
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

    let viewport = page.find("//meta[@name='viewport']").await;
    page.run("arguments[0].content = 'width=320'", &viewport)
        .await;
    page.screenshot("shop-320").await;
    let overflowing = "return [arguments[0].clientWidth, ...[...document.querySelectorAll('html, header, header *, form, tbody td')]
        .filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.outerHTML)]";
    assert_eq!(page.run(overflowing, &root).await, json!([320]));
}

#[tokio::test]
async fn a_double_click_or_a_double_enter_acts_once() {
    let (shop, data) = new_shop();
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

    let queue = timeouts(data.path()).await;
    for (id, pause_ms) in [("quick-double", 0), ("slow-double", 250)] {
        let due = async || queue.status(id).await.unwrap().unwrap().due;
        let (first, before) = (due().await, page.seconds_left(id).await);
        page.point_at(page.in_row(id, "button[2]").await).await;
        page.click_in_place(&[0, pause_ms]).await;
        page.wait_for_seconds_left(id, |now| now > before).await;
        assert_eq!(due().await, first + Duration::from_secs(10));
    }
}

#[tokio::test]
async fn an_outcome_is_called_unknown_until_it_is_known() {
    let (shop, _data) = new_shop();
    let page = Page::open(&shop.url("/")).await;
    let root = page.find("/html").await;
    // Each request reaches the shop. The class of the root says what becomes of its reply.
    let network = "const root = arguments[0], send = fetch;
        window.fetch = async (...request) => {
            const reply = await send(...request);
            while (root.className === 'late') await new Promise((resolve) => setTimeout(resolve, 20));
            if (root.className === 'lost') throw new TypeError();
            return root.className === 'gateway' ? new Response('', { status: 504 }) : reply;
        }";
    page.run(network, &root).await;
    let set_network = async |state: &str| {
        let script = format!("arguments[0].className = '{state}'");
        page.run(&script, &root).await
    };
    let doubt_ends = async |question: &str| {
        let message = format!("It is not yet known whether “A1” was {question}. Still trying.");
        page.shows("doubts", &message).await;
        page.screenshot("shop-unknown").await;
        set_network("").await;
        page.shows("doubts", "").await;
        assert_eq!(
            page.find("//*[@id='problem']").await.text().await.unwrap(),
            ""
        );
    };

    set_network("lost").await;
    page.place("A1", "1", "3600", false).await;
    doubt_ends("placed: the shop did not answer").await;

    set_network("gateway").await;
    click(page.in_row("A1", "button[2]").await).await;
    doubt_ends("extended: the server answered 504").await;
    shop.assert_pending_for("A1", HOUR_MS + 10_000);

    set_network("late").await;
    click(page.in_row("A1", "button[1]").await).await;
    doubt_ends("paid: the shop has not answered").await;
    page.in_row("A1", "td[.='paid']").await;
    assert_eq!(shop.json("/stock"), left(9_999, 5_000));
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
async fn any_order_can_be_found_and_paid_however_many_are_newer() {
    let (shop, _data) = new_shop();
    for number in 0..102 {
        assert_eq!(shop.create(&format!("n{number}"), HOUR_MS), 201);
    }
    let page = Page::open(&shop.url("/")).await;
    page.pay("n0").await;
    // The first is in neither of the view's lists, and the second is already on the page.
    for id in ["n51", "n101"] {
        page.type_in("wanted", &format!("{id} {ENTER}")).await;
        let row = page
            .find(&format!("//tr[@aria-current][td[1]='{id}']"))
            .await;
        assert!(page.is_in_view(&row).await);
        page.screenshot("shop-found").await;
        page.pay(id).await;
    }
    for id in ["..", ".", "n102"] {
        page.type_in("wanted", &format!("{id}{ENTER}")).await;
        let message = format!("Could not find “{id}”: no order has this id.");
        page.shows("problem", &message).await;
    }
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
    let (shop, data) = new_shop();
    assert_eq!(shop.create("far", HOUR_MS), 201);
    let (queue, ten_years) = (
        timeouts(data.path()).await,
        Duration::from_hours(10 * 365 * 24),
    );
    assert!(queue.postpone("far", ten_years).await.unwrap());
    for number in 0..40 {
        assert_eq!(shop.create(&format!("newer-{number}"), HOUR_MS), 201);
    }
    let page = Page::open(&shop.url("/")).await;
    click(page.in_row("far", "button[2]").await).await;
    let message = "Could not extend “far”: a deadline can be at most 10 years away.";
    let problem = page.shows("problem", message).await;
    assert!(page.is_in_view(&problem).await);
    assert!(!page.is_in_view(&page.find("//h1").await).await);
    page.shows("problem", "").await;
}

#[tokio::test]
async fn a_row_shows_its_time_as_a_clock_and_names_its_buttons_by_order() {
    let (shop, data) = new_shop();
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

    let queue = timeouts(data.path()).await;
    assert_eq!(queue.cancel("A1").await.unwrap(), Cancel::Cancelled(()));
    page.in_row("A1", "td[5][.='no limit']").await;
    queue.pause().await.unwrap();
    assert!(queue.reschedule("B2", Duration::ZERO).await.unwrap());
    page.in_row("B2", "td[5][.='overdue']").await;
    page.screenshot("shop-operated").await;
}
