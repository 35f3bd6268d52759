//! Why a task failed, who holds it, whether a worker is alive, and which tasks a filter chooses.

use std::future::pending;
use std::time::Duration;

use duewheel::tasks::{Error, State};
use duewheel_support::browser::{Page, click};
use serde_json::json;

use super::site::{DEAD, Site, bury, now_ms, task};
use super::steps::*;

#[tokio::test]
async fn someone_on_call_finds_the_answers() {
    let page = Page::blank().await;
    a_stuck_task_is_traced_from_its_queue(&page).await;
    a_revival_and_a_purge_apply_to_the_filter(&page).await;
    a_long_search_shows_progress_and_stops(&page).await;
    a_long_revival_shows_progress_and_stops(&page).await;
}

async fn a_stuck_task_is_traced_from_its_queue(page: &Page) {
    let site = Site::start().await;
    site.queue.add(task("a").group("small")).await.unwrap();
    for error in ["no route", "bad TLS"] {
        let lease = site.queue.claim().await.unwrap().unwrap();
        lease.fail_after(Duration::ZERO, error).await.unwrap();
    }
    let large = ["b", "c"].map(|id| task(id).group("large"));
    site.queue.add_all(large).await.unwrap();
    site.visit(page, "#queue=orders").await;
    says(page, "summary", "3 tasks are due, and no worker is running").await;
    page.find("//*[@id='groups'][li[1]='large2 due' and li[2]='small1 due']")
        .await;

    let mut unknown = serde_json::to_value(site.queue.stats().await.unwrap()).unwrap();
    (unknown["name"], unknown["workers"]) = (json!("orders"), json!(null));
    let stats = site.gateway.hold("api/stats").await;
    let following = site.gateway.hold("api/stats");
    stats.replace(json!({"now_ms": now_ms(), "queues": [unknown]}));
    page.shows("queue-state", "active").await;
    following.await.release();

    press(page, "large").await;
    rows(page, &["b", "c"]).await;
    let worker = tokio::spawn(site.queue.worker().run(|_| pending::<Result<(), Error>>()));
    page.find("//*[@id='workers']/li[span='web-1' and contains(., 'of 16 busy')]")
        .await;
    site.visit(page, "#queue=orders&task=a").await;
    fact(page, "Held by", "web-1").await;
    fact(page, "Attempt began", ":").await;
    fact(page, "Group", "small").await;
    rows(page, &["1", "2"]).await;
    page.find("//tr[td[1]='2' and td[3]='web-1' and td[4]='bad TLS']")
        .await;
    worker.abort();
}

async fn a_revival_and_a_purge_apply_to_the_filter(page: &Page) {
    let site = Site::start().await;
    for (id, group, error) in [
        ("a1", "m7", "bad TLS"),
        ("a2", "m7", "declined"),
        ("b1", "m7", "bad TLS"),
        ("a3", "m8", "bad TLS"),
    ] {
        bury(&site.queue, task(id).group(group), error).await;
    }
    site.visit(page, DEAD).await;
    rows(page, &["a3", "b1", "a2", "a1"]).await;
    page.type_in("group", " m7 ").await;
    page.type_in("error_contains", &format!("TLS{ENTER}")).await;
    rows(page, &["b1", "a1"]).await;
    press(page, "Revive matching").await;
    let question = "2 dead tasks of “orders” in the group “m7”, whose error contains “TLS”?";
    answer(page, question, "Revive").await;
    notice(page, "m7", "Revived 2 tasks.").await;

    press(page, "Clear").await;
    rows(page, &["a3", "a2"]).await;
    page.type_in("id_prefix", &format!("a3{ENTER}")).await;
    press(page, "Purge matching").await;
    answer(page, "1 dead task", "Purge").await;
    notice(page, "a3", "Purged 1 task.").await;
    assert_eq!(site.state("a2").await, Some(State::Dead));
}

async fn a_long_search_shows_progress_and_stops(page: &Page) {
    let site = Site::start().await;
    let [first, second, third] =
        ["api/tasks", "cursor=one", "cursor=two"].map(|part| site.gateway.hold(part));
    site.visit(page, &format!("{DEAD}&error_contains=TLS"))
        .await;
    let found = site.queue.status("order-1").await.unwrap();
    first
        .await
        .replace(json!({"tasks": [], "next": "one", "scanned": 200_000}));
    second
        .await
        .replace(json!({"tasks": [found], "next": "two", "scanned": 200_000}));
    // A lost reply costs none of the progress.
    let third_again = site.gateway.hold("cursor=two");
    third.await.lose();
    let _never = third_again.await;
    says(page, "caption", "Searching").await;
    press(page, "Stop").await;
    says(page, "caption", "with 1 found in 400,000 tasks").await;
    press(page, "Pause").await;
    notice(page, "orders", "Paused.").await;
    rows(page, &["order-1"]).await;
    page.find("//*[@id='next' and contains(@href, 'after=two')]")
        .await;
    // Two polls of the counts show that the search has had time to go on.
    for _ in 0..2 {
        site.gateway.hold("api/stats").await.release();
    }
    assert_eq!(site.gateway.count("api/tasks"), 4);
    // Not a click, which so soon after the last could be half of a double one.
    control(page, "Search again")
        .await
        .send_keys(ENTER)
        .await
        .unwrap();
    says(page, "caption", "No dead tasks for this filter").await;
}

async fn a_long_revival_shows_progress_and_stops(page: &Page) {
    let site = Site::start().await;
    let [count, rest, first, second] = ["api/count", "cursor=more", "revive-all", "revive-all"]
        .map(|part| site.gateway.hold(part));
    let step = |next: Option<&str>| json!({"count": 500, "scanned": 9000, "next": next, "as_counted": "c"});
    site.visit(page, DEAD).await;
    press(page, "Revive all").await;
    count.await.replace(step(Some("more")));
    notice(page, "dead tasks", "Counting: 500 found in 9,000 tasks").await;
    rest.await
        .replace(json!({"count": 1000, "scanned": 1000, "next": null, "as_counted": "c"}));
    answer(page, "1,500 dead tasks", "Revive").await;
    first.await.replace(step(Some("more")));
    notice(page, "dead tasks", "Reviving: 500 of 1,500").await;
    click(page.find("//footer//button[.='Stop']").await).await;
    second.await.replace(step(Some("more")));
    notice(page, "dead tasks", "Stopped. Revived 1,000 of 1,500").await;
    assert_eq!(site.gateway.count("revive-all"), 2);
}
