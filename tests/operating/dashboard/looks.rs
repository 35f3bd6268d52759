//! Every view can be read: in both themes, at three widths, and when things go wrong.

use duewheel::tasks::Schedule;
use duewheel_support::browser::Page;
use serde_json::json;

use super::site::{HOUR, Site, bury, late, order, task};
use super::steps::*;

const QUEUE: &str = "merchant-webhook-deliveries-eu-west-1";
const ID: &str = "invoice.paid:3f2b8c1e-7a54-4d0b-9c6e-52e1f0a7b9d4";

#[tokio::test]
async fn it_can_be_read_on_a_phone() {
    check_every_view(&Page::blank_on_phone().await, "phone", &[None]).await;
}

#[tokio::test]
async fn it_can_be_read_in_the_dark_theme_in_narrow_and_wide_windows() {
    let page = Page::blank_dark().await;
    let is_dark = "return matchMedia('(prefers-color-scheme: dark)').matches";
    assert_eq!(script(&page, is_dark).await, true);
    check_every_view(&page, "dark", &[Some(820), Some(1280)]).await;
}

async fn check_every_view(page: &Page, name: &str, widths: &[Option<u32>]) {
    let site = Site::start().await;
    let queue = site.open(QUEUE).await;
    let error = "the partner answered 503 Service Unavailable. ".repeat(4);
    bury(&queue, task(ID).group("merchant-northwind-traders"), &error).await;
    queue
        .add(late("late", HOUR * 3).group("merchant-northwind-traders"))
        .await
        .unwrap();
    let schedule = Schedule::cron("0 2 1 1 *", "America/Argentina/Buenos_Aires").unwrap();
    queue
        .schedule("reconcile-settlement-reports", schedule, json!(1))
        .await
        .unwrap();
    site.open(&"long".repeat(30)).await.pause().await.unwrap();
    site.queue.add_all((4..=51).map(order)).await.unwrap();
    let check = async |view: &str| {
        for width in widths {
            if let Some(width) = width {
                page.browser.set_window_size(*width, 900).await.unwrap();
            }
            let label = format!("dashboard-{name}-{view}-{}", width.unwrap_or(390));
            page.screenshot(&label).await;
            let faults = script(page, include_str!("unreadable.js")).await;
            assert_eq!(faults, json!([]), "{label}");
        }
    };

    site.visit(page, "").await;
    page.in_row(QUEUE, "a").await;
    check("overview").await;
    site.visit(page, &format!("#queue={QUEUE}&state=schedules"))
        .await;
    control(page, "Run now").await;
    says(page, "summary", "no worker").await;
    check("schedules").await;
    site.visit(page, &format!("#queue={QUEUE}&state=dead"))
        .await;
    page.in_row(ID, "a").await;
    check("queue").await;
    site.visit(page, "#queue=orders&state=waiting").await;
    page.find("//table/following-sibling::nav/a[.='Next' and @href]")
        .await;

    site.visit(page, &format!("#queue={QUEUE}&task={ID}")).await;
    press(page, "Revive").await;
    check("task").await;
    site.gateway.set_down(true);
    answer(page, ID, "Revive").await;
    notice(page, ID, "status 502").await;
    says(page, "outage", "status 502").await;
    check("outage").await;
    site.gateway.set_down(false);
    site.visit(page, "#find=unknown").await;
    says(page, "summary", "No queue has").await;
    check("unknown").await;
}
