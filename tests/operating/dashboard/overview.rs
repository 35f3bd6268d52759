//! The table of every queue.

use std::time::Duration;

use duewheel_support::browser::Page;
use duewheel_support::redis_server::cluster;

use super::site::{HOUR, Site, bury, late, order, task};
use super::steps::*;

#[tokio::test]
async fn the_overview_shows_what_needs_a_look() {
    let page = Page::blank().await;
    trouble_comes_first_and_the_table_sorts(&page).await;
    no_row_moves_from_under_the_pointer(&page).await;
    a_shard_that_is_down_is_named_and_hides_no_other_queue(&page).await;
}

async fn trouble_comes_first_and_the_table_sorts(page: &Page) {
    let site = Site::start().await;
    for number in 1..=44 {
        let queue = site.open(&format!("calm-{number}")).await;
        queue.add(order(1)).await.unwrap();
    }
    let behind = site.open("x-behind").await;
    behind.add(late("a", HOUR * 3)).await.unwrap();
    site.open("x-paused").await.pause().await.unwrap();
    bury(&site.open("x-dead").await, task("a"), "declined").await;
    site.visit(page, "").await;
    says(page, "summary", "48 queues, 3 to look at").await;
    page.find("//tbody/tr[1][@data-condition='bad' and td[1]='x-behind' and td[2]='no worker' and td[3]='3h 0m']").await;

    let more = (1..1200).map(|n| late(n.to_string(), Duration::ZERO));
    behind.add_all(more).await.unwrap();
    page.in_row("x-behind", "td[@data-label='due' and .='1,200']")
        .await;
    behind.claim().await.unwrap().unwrap().ack().await.unwrap();
    page.find("//*[@id='backlog-chart'][.//b='1,199' and contains(., 'peak 1,200')]")
        .await;

    press(page, "Waiting").await;
    page.find("//table[.//th[@aria-sort='descending']='Waiting']/tbody/tr[1][td[1]='orders']")
        .await;
    page.find("//*[@id='filter']")
        .await
        .send_keys("X-")
        .await
        .unwrap();
    press(page, "Queue").await;
    rows(page, &["x-behind", "x-dead", "x-paused"]).await;
    press(page, "Queue").await;
    page.browser.refresh().await.unwrap();
    rows(page, &["x-paused", "x-dead", "x-behind"]).await;
}

async fn no_row_moves_from_under_the_pointer(page: &Page) {
    let site = Site::start().await;
    site.open("deleted").await.pause().await.unwrap();
    site.visit(page, "").await;
    let link = control(page, "orders").await;
    page.point_at(link.clone()).await;
    let before = link.rectangle().await.unwrap();
    site.store.delete_queue("deleted").await.unwrap();
    for name in ["a", "b"] {
        site.open(name).await.pause().await.unwrap();
    }
    says(page, "summary", "3 queues").await;
    says(page, "caption", "hold still").await;
    page.in_row("deleted", "td[2][.='deleted']").await;
    site.gateway.set_down(true);
    page.shows("connection", "server lost").await;
    assert_eq!(link.rectangle().await.unwrap(), before);

    site.gateway.set_down(false);
    look_away(page).await;
    rows(page, &["a", "b", "orders"]).await;
}

async fn a_shard_that_is_down_is_named_and_hides_no_other_queue(page: &Page) {
    let mut nodes = cluster("cluster-require-full-coverage no");
    let site = Site::on(&format!("{}?timeout_ms=2000", nodes[0].url())).await;
    // Their slots are on the third node and the first.
    let (lost, kept) = (site.open("a").await, site.open("b").await);
    lost.pause().await.unwrap();
    site.visit(page, "").await;
    page.in_row("a", "td[.='paused']").await;

    nodes[2].kill();
    kept.pause().await.unwrap();
    let shard = format!("127.0.0.1:{}", nodes[2].port);
    page.in_row("a", "td[.='unavailable']").await;
    page.in_row("b", "td[.='paused']").await;
    page.shows("connection", "shard unavailable").await;
    says(page, "outage", &shard).await;
    press(page, "a").await;
    page.shows("connection", "store unavailable").await;
    says(page, "outage", &shard).await;
}
