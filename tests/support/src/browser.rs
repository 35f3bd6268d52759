//! A page in headless Chromium.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use fantoccini::actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction};
use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::example::PATIENCE;
use crate::server::{Process, free_port};

const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Page {
    pub browser: Client,
    _driver: Process,
    _profile: TempDir,
}

impl Page {
    pub async fn open(url: &str) -> Self {
        Self::blank().await.until_live(url).await
    }

    pub async fn open_on_phone(url: &str) -> Self {
        Self::blank_on_phone().await.until_live(url).await
    }

    pub async fn blank() -> Self {
        Self::start(json!({}), &[]).await
    }

    /// As a reader who prefers dark pages.
    pub async fn blank_dark() -> Self {
        Self::start(json!({}), &["--blink-settings=preferredColorScheme=0"]).await
    }

    /// On a touch screen 390 px wide, which is narrower than Chromium lets a window be.
    pub async fn blank_on_phone() -> Self {
        let screen = json!({"width": 390, "height": 844, "pixelRatio": 1, "touch": true});
        Self::start(json!({"mobileEmulation": {"deviceMetrics": screen}}), &[]).await
    }

    async fn until_live(self, url: &str) -> Self {
        self.browser.goto(url).await.unwrap();
        self.shows("connection", "live").await;
        self
    }

    async fn start(mut options: Value, flags: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let profile = directory.path();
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
            "--disable-quic",
            "--disable-sync",
            "--no-first-run",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=920,640",
        ];
        args.extend(flags);
        // Chromium refuses to start as root otherwise.
        args.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        options["args"] = json!(args);
        let options = [("goog:chromeOptions".to_owned(), options)];
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let builder = builder.capabilities(options.into_iter().collect());
        let browser = builder.connect(&format!("http://127.0.0.1:{port}")).await;
        Self {
            browser: browser.unwrap(),
            _driver: driver,
            _profile: directory,
        }
    }

    /// Waits until the page has it.
    pub async fn find(&self, xpath: &str) -> Element {
        let waiting = self.browser.wait().at_most(PATIENCE).every(LOOK_EVERY);
        (waiting.for_element(Locator::XPath(xpath)).await).expect(xpath)
    }

    pub async fn shows(&self, id: &str, text: &str) -> Element {
        self.find(&format!("//*[@id='{id}' and .=\"{text}\"]"))
            .await
    }

    /// Waits for the row that starts with `id`, and for `within` in it.
    pub async fn in_row(&self, id: &str, within: &str) -> Element {
        self.find(&format!("//tr[td[1]='{id}']//{within}")).await
    }

    pub async fn type_in(&self, name: &str, text: &str) {
        let field = self.find(&format!("//input[@name='{name}']")).await;
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    pub async fn point_at(&self, element: Element) {
        let action = PointerAction::MoveToElement {
            element,
            duration: None,
            x: 0.0,
            y: 0.0,
        };
        let mouse = MouseActions::new("mouse".to_owned()).then(action);
        self.browser.perform_actions(mouse).await.unwrap();
    }

    pub async fn point_at_corner(&self) {
        let action = PointerAction::MoveTo {
            duration: Some(Duration::ZERO),
            x: 0.0,
            y: 0.0,
        };
        let mouse = MouseActions::new("mouse".to_owned()).then(action);
        self.browser.perform_actions(mouse).await.unwrap();
    }

    /// Clicks whatever is under the pointer, once after each of `pauses_ms`.
    pub async fn click_in_place(&self, pauses_ms: &[u64]) {
        let (mut mouse, button) = (MouseActions::new("mouse".to_owned()), MOUSE_BUTTON_LEFT);
        for &pause in pauses_ms {
            mouse = (mouse.pause(Duration::from_millis(pause)))
                .then(PointerAction::Down { button })
                .then(PointerAction::Up { button });
        }
        self.browser.perform_actions(mouse).await.unwrap();
    }

    /// Runs a function's body, which finds `element` as `arguments[0]`.
    pub async fn run(&self, script: &str, element: &Element) -> Value {
        let arguments = vec![json!(element)];
        self.browser.execute(script, arguments).await.unwrap()
    }

    pub async fn is_in_view(&self, element: &Element) -> bool {
        let script =
            "const box = arguments[0].getBoundingClientRect(), page = document.documentElement;
            return box.width > 0 && box.left >= 0 && box.top >= 0
                && box.right <= page.clientWidth && box.bottom <= page.clientHeight";
        self.run(script, element).await == true
    }

    /// Saves `NAME.png` in the folder that `DUEWHEEL_SCREENSHOTS` names, if it is set.
    pub async fn screenshot(&self, name: &str) {
        if let Some(folder) = std::env::var_os("DUEWHEEL_SCREENSHOTS") {
            let file = Path::new(&folder).join(format!("{name}.png"));
            fs::write(file, self.browser.screenshot().await.unwrap()).unwrap();
        }
    }
}

pub async fn click(element: Element) {
    element.click().await.unwrap();
}
