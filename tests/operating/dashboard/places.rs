//! The address holds the reader's place.

use duewheel_support::browser::Page;
use duewheel_support::wait::until;

use super::site::{Site, WAITING, bury, order, task};
use super::steps::*;

#[tokio::test]
async fn the_address_holds_the_place() {
    let page = Page::blank().await;
    reload_and_back_keep_the_page_and_the_task(&page).await;
    old_links_and_dead_links_lead_somewhere(&page).await;
    an_id_is_found_in_any_queue_and_only_typed_text_is_trimmed(&page).await;
    text_stays_text_and_the_keyboard_is_enough(&page).await;
}

async fn reload_and_back_keep_the_page_and_the_task(page: &Page) {
    let site = Site::start().await;
    site.queue.add_all((4..=140).map(order)).await.unwrap();
    site.visit(page, WAITING).await;
    for first in ["order-51", "order-101"] {
        press(page, "Next").await;
        page.in_row(first, "a").await;
    }
    page.browser.refresh().await.unwrap();
    page.shows("page", "Page 3").await;
    press(page, "order-130").await;
    page.shows("title", "order-130").await;
    page.browser.refresh().await.unwrap();
    fact(page, "Payload", "items").await;

    page.browser.back().await.unwrap();
    page.shows("page", "Page 3").await;
    let row = page.in_row("order-130", "a").await;
    until(async || page.is_in_view(&row).await).await;
    press(page, "Previous").await;
    page.in_row("order-51", "a").await;
}

async fn old_links_and_dead_links_lead_somewhere(page: &Page) {
    let site = Site::start().await;
    bury(&site.queue, task("x"), "declined").await;
    site.visit(page, "/#queue=orders").await;
    rows(page, &["x"]).await;
    site.visit(page, "/#queue=orders&state=waiting&after=nonsense")
        .await;
    says(page, "caption", "The list could not be read").await;

    site.store.delete_queue("orders").await.unwrap();
    says(page, "summary", "There is no queue “orders”").await;
    assert!(
        !page
            .find("//*[@id='pause']")
            .await
            .is_displayed()
            .await
            .unwrap()
    );
    site.visit(page, "/#queue=orders&task=x").await;
    says(page, "summary", "There is no task “x” in “orders”").await;
    page.shows("connection", "live").await;
}

async fn an_id_is_found_in_any_queue_and_only_typed_text_is_trimmed(page: &Page) {
    let site = Site::start().await;
    site.open("emails").await.add(order(2)).await.unwrap();
    site.queue.add(task("order-1 ")).await.unwrap();
    site.visit(page, "#queue=orders&state=due").await;
    // The pointer keeps the row after its task has gone.
    page.point_at(control(page, "order-1 ").await).await;
    site.queue.remove("order-1 ").await.unwrap();
    page.in_row("order-1 ", "td[.='off the page']").await;
    page.click_in_place(&[0]).await;
    says(page, "summary", "There is no task “order-1 ”").await;

    page.type_in("task", &format!(" order-1 {ENTER}")).await;
    page.shows("task-state", "waiting").await;
    page.shows("title", "order-1").await;
    page.type_in("task", &format!("order-2{ENTER}")).await;
    rows(page, &["emails", "orders"]).await;
    press(page, "emails").await;
    page.shows("back", "emails").await;
    page.type_in("task", &format!("order-9{ENTER}")).await;
    says(page, "summary", "No queue has a task with this id").await;
}

async fn text_stays_text_and_the_keyboard_is_enough(page: &Page) {
    const TEXT: &str = "<img src=x>&amp; #?=+/";
    let site = Site::start().await;
    let odd = task(TEXT).group(TEXT).header(TEXT, TEXT).version(u64::MAX);
    bury(&site.open(TEXT).await, odd, TEXT).await;
    let read_only = format!("{}/api/look", site.url);
    page.browser.goto(&read_only).await.unwrap();
    let tab_to_the_link_and_follow_it = async || {
        page.in_row(TEXT, "a").await;
        let is_there = "return document.activeElement.matches('td.name a')";
        until(async || {
            type_keys(page, TAB).await;
            script(page, is_there).await == true
        })
        .await;
        type_keys(page, ENTER).await;
    };
    tab_to_the_link_and_follow_it().await;
    page.in_row(TEXT, &format!("td[@class='error' and .='{TEXT}']"))
        .await;
    let offered = "return [...document.querySelectorAll('main button')]
        .filter((button) => button.checkVisibility()).map((button) => button.textContent).join()";
    assert_eq!(script(page, offered).await, "Filter");
    tab_to_the_link_and_follow_it().await;
    fact(page, "Headers", &format!("{TEXT}: {TEXT}")).await;
    fact(page, "Group", TEXT).await;
    fact(page, "Version", &u64::MAX.to_string()).await;
    assert_eq!(script(page, "return document.images.length").await, 0);
    assert_eq!(script(page, offered).await, "");

    page.browser.back().await.unwrap();
    let focused = "return document.activeElement.matches('#tasks td.name a')";
    until(async || script(page, focused).await == true).await;
}
