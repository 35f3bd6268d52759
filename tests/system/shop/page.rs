//! Drives the shop's page in headless Chromium. It needs `chromedriver`, so `scripts/test`
//! leaves it out: `scripts/test-page` runs it. `DUEWHEEL_SCREENSHOT=FILE` saves the README's picture.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::json;

use crate::example::{self, Example, PATIENCE};
use crate::server::{Process, free_port};

struct Page {
    browser: Client,
    _driver: Process,
}

impl Page {
    async fn open(url: &str, profile: &Path) -> Self {
        let port = free_port();
        let mut command = Command::new("chromedriver");
        let log = profile.join("chromedriver.log");
        command.arg(format!("--port={port}")).env("TMPDIR", profile);
        let mut driver = Process::start(command.stdout(File::create(&log).unwrap()), profile);
        driver.wait_for_port(port, &log);
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=920,590",
        ];
        // Chromium refuses to start as root otherwise.
        args.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let options = [("goog:chromeOptions".to_owned(), json!({"args": args}))];
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let builder = builder.capabilities(options.into_iter().collect());
        let browser = builder.connect(&format!("http://127.0.0.1:{port}")).await;
        let browser = browser.unwrap();
        browser.goto(url).await.unwrap();
        Self {
            browser,
            _driver: driver,
        }
    }

    /// Waits until the page has it.
    async fn find(&self, xpath: &str) -> Element {
        let waiting = self.browser.wait().at_most(PATIENCE);
        (waiting.for_element(Locator::XPath(xpath)).await).expect(xpath)
    }

    async fn shows(&self, id: &str, text: &str) {
        self.find(&format!("//*[@id='{id}' and .=\"{text}\"]"))
            .await;
    }

    /// Waits for the order's row, and for `within` in it.
    async fn in_row(&self, id: &str, within: &str) -> Element {
        self.find(&format!("//tr[td[1]='{id}']//{within}")).await
    }

    async fn seconds_left(&self, id: &str) -> f64 {
        let text = self.in_row(id, "td[5]").await.text().await.unwrap();
        text.trim_end_matches(" s").parse().unwrap()
    }

    async fn place(&self, id: &str, quantity: &str, seconds: &str, has_coupon: bool) {
        for (name, text) in [("order", id), ("quantity", quantity), ("seconds", seconds)] {
            let field = self.find(&format!("//input[@name='{name}']")).await;
            field.clear().await.unwrap();
            field.send_keys(text).await.unwrap();
        }
        let coupon = self.find("//input[@name='coupon']").await;
        if coupon.is_selected().await.unwrap() != has_coupon {
            click(coupon).await;
        }
        click(self.find("//button[.='Place order']").await).await;
    }
}

async fn click(element: Element) {
    element.click().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Chromium: scripts/test-page runs it"]
async fn a_customer_orders_pays_extends_and_sees_expiry_through_a_crash() {
    let (data, profile) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (executable, address) = (example::build("shop"), format!("127.0.0.1:{}", free_port()));
    let start = || {
        let args = [
            "--data",
            data.path().to_str().unwrap(),
            "--listen",
            &address,
        ];
        let mut shop = Example::spawn(&executable, &args);
        shop.stdout.wait_for("Listening");
        shop
    };
    let shop = start();
    let page = Page::open(&format!("http://{address}/"), profile.path()).await;
    page.shows("stock", "10000").await;

    page.place("lamp-17", "1", "600", false).await;
    click(page.in_row("lamp-17", "button[.='Pay']").await).await;
    page.in_row("lamp-17", "td[.='paid']").await;
    page.shows("stock", "9999").await;

    page.place("books-18", "3", "5", true).await;
    page.shows("stock", "9996").await;
    page.shows("coupons", "4999").await;
    page.in_row("books-18", "td[.='cancelled']").await;
    page.shows("stock", "9999").await;
    page.shows("coupons", "5000").await;

    page.place("chairs-19", "4", "120", true).await;
    let before = page.seconds_left("chairs-19").await;
    let counted_down = format!("td[5][substring-before(., ' ') < {before}]");
    page.in_row("chairs-19", &counted_down).await;
    if let Some(file) = std::env::var_os("DUEWHEEL_SCREENSHOT") {
        fs::write(file, page.browser.screenshot().await.unwrap()).unwrap();
    }
    for _ in 0..3 {
        click(page.in_row("chairs-19", "button[.='Extend 10 s']").await).await;
    }
    let extended = "td[5][substring-before(., ' ') > 120]";
    page.in_row("chairs-19", extended).await;

    page.place("lamp-17", "1", "5", false).await;
    page.shows("problem", "an order already has this id").await;

    drop(shop);
    page.shows("connection", "reconnecting").await;
    let _shop = start();
    page.shows("connection", "live").await;

    let markup = r#"<img src="x"> &amp; a/b?c#d 50% é"#;
    page.place(markup, "1", "600", false).await;
    click(page.in_row(markup, "button[.='Pay']").await).await;
    page.in_row(markup, "td[.='paid']").await;
    page.shows("stock", "9994").await;
    let images = page.browser.find_all(Locator::Css("img")).await.unwrap();
    assert!(images.is_empty());
    page.browser.clone().close().await.unwrap();
}
