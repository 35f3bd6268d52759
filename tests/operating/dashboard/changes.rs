//! Each change is made once, to what was asked about.

use duewheel::tasks::{Schedule, State};
use duewheel_support::browser::{Page, click};
use serde_json::json;

use super::site::{HOUR, Site, WAITING, bury, order, task};
use super::steps::*;

#[tokio::test]
async fn changes_are_made_once_and_to_what_was_asked_about() {
    let page = Page::blank().await;
    a_task_is_run_cancelled_removed_and_revived(&page).await;
    a_double_click_acts_once(&page).await;
    a_purge_takes_no_more_than_it_asked_about(&page).await;
    schedules_are_run_paused_and_removed(&page).await;
}

async fn a_task_is_run_cancelled_removed_and_revived(page: &Page) {
    let site = Site::start().await;
    bury(&site.queue, task("x"), "declined").await;
    site.visit(page, "#queue=orders&task=order-1").await;
    press(page, "Remove").await;
    answer(page, "order-1", "Go back").await;
    press(page, "Remove").await;
    type_keys(page, ESCAPE).await;
    for (id, button, shown, state) in [
        ("order-1", "Run now", "due", Some(State::Due)),
        ("order-2", "Cancel task", "gone", None),
        ("order-3", "Remove", "gone", None),
        ("x", "Revive", "due", Some(State::Due)),
    ] {
        site.visit(page, &format!("#queue=orders&task={id}")).await;
        page.shows("title", id).await;
        press(page, button).await;
        answer(page, id, button).await;
        page.shows("task-state", shown).await;
        assert_eq!(site.state(id).await, state);
    }
    assert_eq!(site.gateway.count("api/remove"), 1);
}

async fn a_double_click_acts_once(page: &Page) {
    let site = Site::start().await;
    // The shared answer is from before the pause, and must not seem to undo it.
    site.gateway.use_cache();
    site.visit(page, WAITING).await;
    page.point_at(control(page, "Pause").await).await;
    page.click_in_place(&[0, 120]).await;
    control(page, "Resume").await;
    assert!(site.queue.stats().await.unwrap().paused);
    assert_eq!(site.gateway.count("api/pause"), 1);
    press(page, "Resume").await;
    page.shows("queue-state", "active").await;
    assert_eq!(site.gateway.count("api/resume"), 1);

    let due = site.due("order-1").await;
    press(page, "order-1").await;
    page.point_at(control(page, "Postpone").await).await;
    page.click_in_place(&[0, 120]).await;
    notice(page, "order-1", "Postponed by 10m 0s.").await;
    control(page, "Postpone").await;
    for (amount, message) in [("1e12", "at most 100 years"), ("0", "above zero")] {
        page.type_in("amount", &format!("{amount}{ENTER}")).await;
        notice(page, "order-1", message).await;
    }
    assert_eq!(site.due("order-1").await, due + HOUR / 6);
}

async fn a_purge_takes_no_more_than_it_asked_about(page: &Page) {
    let site = Site::start().await;
    site.visit(page, WAITING).await;
    press(page, "Purge waiting").await;
    says(page, "question", "Purge 3 waiting tasks of “orders”?").await;
    site.queue.add_all((4..=5).map(order)).await.unwrap();
    answer(page, "Purge 3", "Purge").await;
    notice(page, "waiting tasks of “orders”", "Purged 3 tasks.").await;
    rows(page, &["order-4", "order-5"]).await;
}

async fn schedules_are_run_paused_and_removed(page: &Page) {
    let site = Site::start().await;
    let nightly = Schedule::cron("0 2 1 1 *", "Asia/Shanghai").unwrap();
    for (name, schedule) in [
        ("books", nightly),
        ("<b>sync</b>", Schedule::every(HOUR * 2400)),
    ] {
        site.queue.schedule(name, schedule, json!(1)).await.unwrap();
    }
    site.visit(page, "#queue=orders&state=schedules").await;
    page.in_row("books", "td[.='0 2 1 1 * in Asia/Shanghai']")
        .await;
    page.in_row("<b>sync</b>", "td[.='every 100d']").await;
    let press_in = async |name, text| {
        let button = format!("button[.='{text}' and @aria-disabled='false']");
        let button = page.in_row(name, &button).await;
        page.run("arguments[0].scrollIntoView()", &button).await;
        click(button).await;
    };

    press_in("<b>sync</b>", "Pause").await;
    page.in_row("<b>sync</b>", "td[.='paused']").await;
    assert!(site.queue.schedules().await.unwrap()[0].paused);
    press_in("<b>sync</b>", "Resume").await;
    notice(page, "sync", "Resumed.").await;
    assert!(!site.queue.schedules().await.unwrap()[0].paused);
    press_in("<b>sync</b>", "Remove").await;
    answer(page, "sync", "Remove").await;
    rows(page, &["books"]).await;

    press_in("books", "Run now").await;
    answer(page, "books", "Run now").await;
    let last_run = page.in_row("books", "td[@data-label='last run']/a").await;
    let run = page.find("//*[@id='notices']//span/a").await;
    assert_eq!(
        last_run.attr("href").await.unwrap(),
        run.attr("href").await.unwrap()
    );
    click(run).await;
    says(page, "title", "books@").await;
    page.shows("task-state", "due").await;
}
