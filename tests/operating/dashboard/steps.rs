//! What a reader does on the page, and sees there.

use duewheel_support::browser::{Page, click};
use fantoccini::elements::Element;
use serde_json::Value;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

/// Waits until the button or link is ready.
pub async fn control(page: &Page, text: &str) -> Element {
    let ready = "not(@aria-disabled='true' or @hidden or ancestor::dialog or ancestor::footer)";
    let found = page
        .find(&format!(
            "//*[(self::a or self::button) and .='{text}' and {ready}]"
        ))
        .await;
    // The driver would otherwise click where the header or a notice covers it.
    page.run("arguments[0].scrollIntoView({block: 'center'})", &found)
        .await;
    found
}

/// Then takes the pointer away, since it would hold a list still.
pub async fn press(page: &Page, text: &str) {
    click(control(page, text).await).await;
    look_away(page).await;
}

pub async fn look_away(page: &Page) {
    page.point_at_corner().await;
}

pub async fn answer(page: &Page, question: &str, button: &str) {
    let dialog = format!("//dialog[@open][contains(p, '{question}')]");
    click(page.find(&format!("{dialog}//button[.='{button}']")).await).await;
    look_away(page).await;
}

pub async fn says(page: &Page, id: &str, part: &str) -> Element {
    page.find(&format!("//*[@id='{id}' and contains(., '{part}')]"))
        .await
}

/// Waits for the notice that has both.
pub async fn notice(page: &Page, subject: &str, result: &str) -> Element {
    let both = format!("contains(p/a, '{subject}') and contains(p/span, '{result}')");
    page.find(&format!("//*[@id='notices']/li[{both}]")).await
}

pub async fn fact(page: &Page, name: &str, part: &str) {
    page.find(&format!("//dl/div[dt='{name}' and contains(dd, '{part}')]"))
        .await;
}

/// Waits until the table has just these rows, in this order.
pub async fn rows(page: &Page, names: &[&str]) {
    let each = (1..)
        .zip(names)
        .map(|(n, name)| format!("[tr[{n}]/td[1]='{name}']"));
    let (count, each) = (names.len(), String::from_iter(each));
    page.find(&format!("//tbody[count(tr)={count}]{each}"))
        .await;
}

pub async fn type_keys(page: &Page, keys: &str) {
    let focused = page.browser.active_element().await.unwrap();
    focused.send_keys(keys).await.unwrap();
}

pub async fn script(page: &Page, body: &str) -> Value {
    page.browser.execute(body, vec![]).await.unwrap()
}
