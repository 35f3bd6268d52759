//! What the dashboard promises. It needs Chromium and `chromedriver`, which `scripts/test`
//! installs. `DUEWHEEL_SCREENSHOTS=DIR` saves pictures, of which `dashboard.png`
//! is the README's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use duewheel::admin::{Admin, Login};
use duewheel::tasks::{Options, State, Store, Task, TaskQueue};
use duewheel_support::browser::{Page, click};
use duewheel_support::redis_server::cluster;
use fantoccini::Locator;
use serde_json::{Value, json};
use tokio::net::TcpListener;

const HOUR: Duration = Duration::from_secs(3600);
const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";
const ESCAPE: &str = "\u{e00c}";

struct Site {
    store: Store,
    /// `unpaid-orders`.
    queue: TaskQueue<Value>,
    /// The admin is at `/admin`, and a read-only one at `/api/look`.
    url: String,
    is_down: Arc<AtomicBool>,
}

impl Site {
    async fn start() -> Self {
        Self::on("memory:").await
    }

    async fn on(store_url: &str) -> Self {
        let (store, is_down) = (
            Store::open(store_url).await.unwrap(),
            Arc::new(AtomicBool::new(false)),
        );
        let switch = is_down.clone();
        let gateway = from_fn(move |request, next: Next| {
            let is_down = switch.load(Ordering::Relaxed);
            async move {
                match is_down {
                    true => Err(StatusCode::BAD_GATEWAY),
                    false => Ok(next.run(request).await),
                }
            }
        });
        let app = axum::Router::new()
            .nest_service(
                "/admin",
                Admin::new(store.clone(), Login::external()).allow_changes(),
            )
            .nest_service("/api/look", Admin::new(store.clone(), Login::external()))
            .layer(gateway);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        let queue = open(&store, "unpaid-orders").await;
        let order = |n| Task::new(format!("order-{n}"), json!({"items": n})).after(HOUR);
        queue.add_all((1..=60).map(order)).await.unwrap();
        Self {
            store,
            queue,
            url,
            is_down,
        }
    }

    fn at(&self, place: &str) -> String {
        format!("{}/admin{place}", self.url)
    }

    async fn state(&self, id: &str) -> Option<State> {
        Some(self.queue.status(id).await.unwrap()?.state)
    }
}

async fn open(store: &Store, name: &str) -> TaskQueue<Value> {
    store
        .queue(name, Options::default().lease(HOUR))
        .await
        .unwrap()
}

async fn bury(queue: &TaskQueue<Value>, task: Task<Value>, reason: &str) {
    queue.add(task.priority(9)).await.unwrap();
    queue
        .claim()
        .await
        .unwrap()
        .unwrap()
        .bury(reason)
        .await
        .unwrap();
}

async fn press(page: &Page, text: &str) {
    let button = page
        .find(&format!("//button[.='{text}' and not(@id='confirm-yes')]"))
        .await;
    // The driver would otherwise click where the header covers it.
    page.run("arguments[0].scrollIntoView({block: 'nearest'})", &button)
        .await;
    click(button).await;
}

async fn confirm(page: &Page, naming: &str) {
    page.find(&format!("//dialog[@open]/p[contains(., '{naming}')]"))
        .await;
    click(page.find("//*[@id='confirm-yes']").await).await;
}

async fn open_task(page: &Page, id: &str) {
    press(page, id).await;
    page.find(&format!("//dialog[@open]//h2[.='{id}']")).await;
}

async fn type_keys(page: &Page, keys: &str) {
    page.browser
        .active_element()
        .await
        .unwrap()
        .send_keys(keys)
        .await
        .unwrap();
}

#[tokio::test]
async fn it_shows_counts_lag_and_pauses_as_they_change() {
    let site = Site::start().await;
    let (emails, webhooks) = (
        open(&site.store, "emails").await,
        open(&site.store, "webhooks").await,
    );
    let late =
        |n: u32| Task::new(n.to_string(), json!(n)).at(SystemTime::now() - Duration::from_secs(95));
    bury(&webhooks, late(0), "503 from the partner").await;
    webhooks.pause().await.unwrap();
    let page = Page::open(&site.at("")).await;
    page.in_row("unpaid-orders", "td[@data-label='waiting' and .='60']")
        .await;
    page.browser.set_window_size(920, 680).await.unwrap();
    page.in_row("webhooks", "td[.='paused']").await;
    for (batch, shown) in [(1..=300, "300"), (301..=900, "900"), (901..=1200, "1,200")] {
        emails.add_all(batch.map(late)).await.unwrap();
        page.in_row("emails", &format!("td[@data-label='due' and .='{shown}']"))
            .await;
    }
    for _ in 0..400 {
        emails.claim().await.unwrap().unwrap().ack().await.unwrap();
    }
    page.find("//*[@id='backlog-chart'][.//b='800' and contains(., 'peak 1,200')]")
        .await;
    page.in_row("emails", "td[@data-label='lag' and contains(., 'm ')]")
        .await;
    let line = page
        .find("//*[@id='backlog-chart']//*[name()='polyline']")
        .await;
    assert!(
        line.attr("points")
            .await
            .unwrap()
            .unwrap()
            .split(' ')
            .count()
            > 4
    );
    page.screenshot("dashboard").await;

    site.is_down.store(true, Ordering::Relaxed);
    page.shows("connection", "server lost").await;
    page.screenshot("dashboard-lost").await;
    site.is_down.store(false, Ordering::Relaxed);
    page.shows("connection", "live").await;
}

#[tokio::test]
async fn someone_on_call_pages_through_tasks_and_changes_them() {
    let site = Site::start().await;
    let page = Page::open(&site.at("/")).await;
    click(page.in_row("unpaid-orders", "a").await).await;
    page.shows("page", "Page 1").await;
    press(&page, "Next").await;
    page.in_row("order-60", "td[.='waiting']").await;
    press(&page, "Previous").await;

    let due = site.queue.status("order-1").await.unwrap().unwrap().due;
    open_task(&page, "order-1").await;
    press(&page, "Postpone").await;
    page.shows("task-result", "Postponed by 10m 0s.").await;
    assert_eq!(
        site.queue.status("order-1").await.unwrap().unwrap().due,
        due + HOUR / 6
    );
    press(&page, "Remove").await;
    press(&page, "Go back").await;
    assert_eq!(site.state("order-1").await, Some(State::Waiting));
    press(&page, "Close").await;

    for (id, button, shown, state) in [
        ("order-1", "Run now", "due", Some(State::Due)),
        ("order-2", "Cancel task", "gone", None),
        ("order-3", "Remove", "gone", None),
    ] {
        open_task(&page, id).await;
        press(&page, button).await;
        confirm(&page, id).await;
        page.in_row(id, &format!("td[.='{shown}']")).await;
        assert_eq!(site.state(id).await, state);
        press(&page, "Close").await;
    }

    for id in ["x", "y", "z"] {
        bury(
            &site.queue,
            Task::new(id, json!({"items": 2})).header("traceparent", "00-4bf9"),
            "card declined",
        )
        .await;
    }
    click(page.find("//nav/a[.='dead3']").await).await;
    open_task(&page, "x").await;
    page.find("//dl[dd='card declined' and dd='traceparent: 00-4bf9' and dd='{\"items\":2}']")
        .await;
    page.screenshot("dashboard-task").await;
    press(&page, "Revive").await;
    confirm(&page, "x").await;
    page.find("//nav/a[.='dead2']").await;
    press(&page, "Close").await;
    page.screenshot("dashboard-queue").await;
    press(&page, "Revive all").await;
    confirm(&page, "2 dead tasks").await;
    page.shows("notice", "Revived 2 tasks.").await;

    press(&page, "Pause").await;
    page.shows("queue-state", "paused").await;
    assert!(site.queue.claim().await.unwrap().is_none());
    click(page.find("//nav/a[.='due4']").await).await;
    press(&page, "Purge due").await;
    confirm(&page, "4 due tasks").await;
    page.shows("notice", "Purged 4 tasks.").await;
    assert_eq!(site.queue.counts().await.unwrap().waiting, 57);
}

#[tokio::test]
async fn text_stays_text_the_keyboard_is_enough_and_a_read_only_page_offers_no_change() {
    const TEXT: &str = "<img src=x>&amp; #?=+/";
    let site = Site::start().await;
    let task = Task::new(TEXT, json!(TEXT))
        .header(TEXT, TEXT)
        .version(u64::MAX);
    bury(&open(&site.store, TEXT).await, task, TEXT).await;
    let page = Page::open(&format!("{}/api/look", site.url)).await;
    type_keys(&page, TAB).await;
    type_keys(&page, "IMG").await;
    type_keys(&page, TAB).await;
    type_keys(&page, ENTER).await;
    page.shows("title", TEXT).await;
    page.in_row(TEXT, &format!("td[@class='error' and .='{TEXT}']"))
        .await;
    for _ in 0..7 {
        type_keys(&page, TAB).await;
    }
    type_keys(&page, &format!("{TEXT} {ENTER}")).await;
    page.find(&format!(
        "//dialog[@open]//dl[dd='{TEXT}: {TEXT}' and dd='{}']",
        u64::MAX
    ))
    .await;
    assert!(
        page.browser
            .find_all(Locator::Css("img"))
            .await
            .unwrap()
            .is_empty()
    );
    for control in page
        .browser
        .find_all(Locator::Css(".changes"))
        .await
        .unwrap()
    {
        assert!(!control.is_displayed().await.unwrap());
    }
    type_keys(&page, ESCAPE).await;
    type_keys(&page, &format!("x{ENTER}")).await;
    page.find("//*[@id='notice' and contains(., 'has no task')]")
        .await;
}

#[tokio::test]
async fn errors_can_be_read_in_both_themes() {
    for theme in ["light", "dark"] {
        let site = Site::start().await;
        let url = site.at("#queue=unpaid-orders&state=waiting");
        let page = match theme {
            "dark" => Page::open_dark(&url).await,
            _ => Page::open(&url).await,
        };
        let has_theme = format!("return matchMedia('(prefers-color-scheme: {theme})').matches");
        assert_eq!(
            page.browser.execute(&has_theme, vec![]).await.unwrap(),
            true
        );
        let assert_readable = async |id: &str, text: &str| {
            let error = page
                .find(&format!("//*[@id='{id}' and contains(., '{text}')]"))
                .await;
            page.screenshot(&format!("dashboard-{id}-{theme}")).await;
            let contrast = page.contrast(&error).await;
            assert!(contrast >= 4.5, "{id}, {theme}: {contrast}");
        };

        open_task(&page, "order-1").await;
        site.queue.remove("order-1").await.unwrap();
        press(&page, "Postpone").await;
        assert_readable("task-result", "has no task").await;
        press(&page, "Close").await;
        page.type_in("task", &format!("unknown{ENTER}")).await;
        assert_readable("notice", "has no task").await;
        site.is_down.store(true, Ordering::Relaxed);
        assert_readable("outage", "status 502").await;
    }
}

#[tokio::test]
async fn a_shard_that_is_down_is_named_and_hides_no_other_queue() {
    let mut nodes = cluster("cluster-require-full-coverage no");
    let site = Site::on(&format!("{}?timeout_ms=2000", nodes[0].url())).await;
    // Their slots are on the third node and the first.
    let (lost, kept) = (open(&site.store, "a").await, open(&site.store, "b").await);
    lost.pause().await.unwrap();
    let page = Page::open(&site.at("")).await;
    page.in_row("a", "td[.='paused']").await;

    nodes[2].kill();
    kept.pause().await.unwrap();
    let shard = format!(
        "//*[@id='outage' and contains(., '127.0.0.1:{}')]",
        nodes[2].port
    );
    page.in_row("a", "td[.='unavailable']").await;
    page.in_row("b", "td[.='paused']").await;
    page.shows("connection", "shard unavailable").await;
    page.find(&shard).await;
    page.screenshot("dashboard-shard").await;
    click(page.in_row("a", "a").await).await;
    page.shows("connection", "store unavailable").await;
    page.find(&shard).await;
}

#[tokio::test]
async fn no_row_moves_from_under_the_pointer() {
    let site = Site::start().await;
    open(&site.store, "deleted").await.pause().await.unwrap();
    let page = Page::open(&site.at("")).await;
    let link = page.in_row("unpaid-orders", "a").await;
    page.point_at(link.clone()).await;
    let before = link.rectangle().await.unwrap();
    site.store.delete_queue("deleted").await.unwrap();
    for name in ["a", "b"] {
        open(&site.store, name).await.pause().await.unwrap();
    }
    page.in_row("b", "a").await;
    site.is_down.store(true, Ordering::Relaxed);
    page.shows("connection", "server lost").await;
    assert_eq!(link.rectangle().await.unwrap(), before);

    site.is_down.store(false, Ordering::Relaxed);
    page.point_at(page.find("//h1").await).await;
    page.find("//*[@id='queues']/tbody[count(tr)=3]/tr[1][td[1]='a']")
        .await;
}

#[tokio::test]
async fn it_fits_a_phone() {
    let site = Site::start().await;
    let long = "long".repeat(30);
    bury(&site.queue, Task::new(&long, json!(long)), &long).await;
    open(&site.store, &long).await.pause().await.unwrap();
    let page = Page::open_on_phone(&site.at("")).await;
    let fits = async |name| {
        let width = page
            .browser
            .execute("return document.documentElement.scrollWidth", vec![]);
        assert!(width.await.unwrap().as_u64() <= Some(390));
        page.screenshot(name).await;
    };
    assert!(
        page.is_in_view(&page.in_row("unpaid-orders", "td[@data-label='dead']").await)
            .await
    );
    fits("dashboard-phone").await;
    click(page.in_row("unpaid-orders", "a").await).await;
    page.in_row(&long, "button").await;
    fits("dashboard-phone-queue").await;
    open_task(&page, &long).await;
    for button in ["Close", "Revive", "Postpone"] {
        assert!(
            page.is_in_view(&page.find(&format!("//button[.='{button}']")).await)
                .await
        );
    }
    fits("dashboard-phone-task").await;
}

#[tokio::test]
async fn schedules_are_listed_run_and_removed() {
    use duewheel::tasks::Schedule;

    let site = Site::start().await;
    let nightly = Schedule::cron("0 2 * * *", "Asia/Shanghai").unwrap();
    site.queue
        .schedule("close-books", nightly, json!(1))
        .await
        .unwrap();
    site.queue
        .schedule("<b>sync</b>", Schedule::every(HOUR / 40), json!(2))
        .await
        .unwrap();
    let page = Page::open(&site.at("#queue=unpaid-orders")).await;
    click(page.find("//*[@id='schedules-link']").await).await;
    page.in_row("close-books", "td[.='0 2 * * * in Asia/Shanghai']")
        .await;
    page.in_row("<b>sync</b>", "td[.='every 90s']").await;

    click(page.in_row("close-books", "button[.='Run now']").await).await;
    confirm(&page, "close-books").await;
    page.in_row("close-books", "td[@data-label='last run' and .!='not yet']")
        .await;
    page.screenshot("dashboard-schedules").await;
    assert_eq!(site.queue.counts().await.unwrap().due, 1);
    click(page.in_row("<b>sync</b>", "button[.='Remove']").await).await;
    confirm(&page, "sync").await;
    page.in_row("<b>sync</b>", "td[.='removed']").await;
    assert_eq!(site.queue.schedules().await.unwrap().len(), 1);
}
