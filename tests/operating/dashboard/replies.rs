//! Replies that are slow, lost or never given.

use duewheel_support::browser::Page;
use serde_json::json;

use super::site::{DEAD, Site, WAITING, bury, order, task};
use super::steps::*;

#[tokio::test]
async fn slow_and_lost_replies_mislead_nobody() {
    let page = Page::blank().await;
    a_late_result_is_shown_with_its_subject(&page).await;
    an_unanswered_change_waits_and_times_out(&page).await;
    an_older_answer_is_not_shown_and_a_stale_one_is_dated(&page).await;
    what_is_in_view_is_current_or_dated(&page).await;
}

async fn a_late_result_is_shown_with_its_subject(page: &Page) {
    let site = Site::start().await;
    let (cancel, postpone) = (
        site.gateway.hold("api/cancel"),
        site.gateway.hold("api/postpone"),
    );
    site.visit(page, "#queue=orders&task=order-1").await;
    press(page, "Cancel task").await;
    answer(page, "order-1", "Cancel task").await;
    site.visit(page, "#queue=orders&task=order-2").await;
    page.shows("title", "order-2").await;
    press(page, "Postpone").await;
    site.visit(page, "#queue=orders&task=order-3").await;
    page.shows("title", "order-3").await;
    cancel.await.release();
    postpone.await.lose();
    notice(page, "order-1", "Cancelled.").await;
    notice(page, "order-2", "The change may have been made").await;
    page.shows("task-state", "waiting").await;

    // Until a queue's own state is known, there is no button to send the wrong call.
    site.open("emails").await.pause().await.unwrap();
    site.visit(page, WAITING).await;
    control(page, "Pause").await;
    let stats = site.gateway.hold("stats?queue=emails");
    site.visit(page, "#queue=emails").await;
    let stats = stats.await;
    page.find("//*[@id='pause' and @hidden]").await;
    stats.release();
    press(page, "Resume").await;
    notice(page, "emails", "Resumed.").await;
    assert_eq!(site.gateway.count("api/pause"), 0);
}

async fn an_unanswered_change_waits_and_times_out(page: &Page) {
    let site = Site::start().await;
    site.open("emails").await.add(order(1)).await.unwrap();
    let never = site.gateway.hold("api/pause");
    site.visit(page, WAITING).await;
    press(page, "Pause").await;
    let _never = never.await;
    notice(page, "orders", "waiting for the server").await;

    site.visit(page, "#queue=emails").await;
    page.shows("title", "emails").await;
    press(page, "Pause").await;
    notice(page, "emails", "Paused.").await;
    site.visit(page, WAITING).await;
    page.find("//*[h1='orders']/*[@id='pause' and @aria-disabled='true' and not(@hidden)]")
        .await;
    script(page, "expire(15_000)").await;
    notice(page, "orders", "did not answer in 15 seconds").await;
    control(page, "Resume").await;
}

async fn an_older_answer_is_not_shown_and_a_stale_one_is_dated(page: &Page) {
    let site = Site::start().await;
    site.visit(page, "").await;
    rows(page, &["orders"]).await;
    // As from another instance's cache.
    let older = site.gateway.hold("api/stats").await;
    let following = site.gateway.hold("api/stats");
    script(
        page,
        "const now = Date.now; Date.now = () => now() + 11_000",
    )
    .await;
    older.replace(json!({"now_ms": 1, "queues": []}));
    let following = following.await;
    says(page, "connection", "as of").await;
    rows(page, &["orders"]).await;
    following.release();
    page.shows("connection", "live").await;
}

async fn what_is_in_view_is_current_or_dated(page: &Page) {
    let site = Site::start().await;
    site.visit(page, DEAD).await;
    says(page, "caption", "No dead tasks, as of").await;
    bury(&site.queue, task("x"), "declined").await;
    press(page, "x").await;
    page.shows("task-state", "dead").await;
    site.queue.revive("x").await.unwrap();
    page.shows("task-state", "due").await;

    site.gateway.set_down(true);
    says(page, "outage", "What is shown may be as old as").await;
    site.visit(page, WAITING).await;
    says(page, "caption", "The list could not be read").await;
    page.shows("connection", "server lost").await;
    site.gateway.set_down(false);
    says(page, "caption", "3 waiting tasks, as of").await;
    page.shows("connection", "live").await;

    // The counts still come, but the list does not.
    let _never = site.gateway.hold("api/tasks").await;
    script(
        page,
        "const now = Date.now; Date.now = () => now() + 60_000",
    )
    .await;
    page.shows("connection", "waiting").await;
    says(page, "outage", "What is shown may be as old as").await;
    site.queue.remove("order-2").await.unwrap();
    script(page, "expire(10_000)").await;
    rows(page, &["order-1", "order-3"]).await;
    page.shows("connection", "live").await;
    assert!(site.gateway.count("stats?queue=orders&cached=true") > 0);
}
