//! What a customer does with the shop's page.

use std::time::Instant;

use duewheel_support::browser::{Page, click};
use duewheel_support::example::PATIENCE;

pub trait Customer {
    async fn seconds_left(&self, id: &str) -> u32;
    async fn wait_for_seconds_left(&self, id: &str, is_right: impl Fn(u32) -> bool);
    async fn place(&self, id: &str, quantity: &str, seconds: &str, has_coupon: bool);
    async fn pay(&self, id: &str);
}

impl Customer for Page {
    async fn seconds_left(&self, id: &str) -> u32 {
        let text = self.in_row(id, "td[5]").await.text().await.unwrap();
        (text.split(':')).fold(0, |sum, part| sum * 60 + part.parse::<u32>().unwrap())
    }

    async fn wait_for_seconds_left(&self, id: &str, is_right: impl Fn(u32) -> bool) {
        let started = Instant::now();
        while !is_right(self.seconds_left(id).await) {
            assert!(started.elapsed() < PATIENCE, "the countdown of {id}");
        }
    }

    async fn place(&self, id: &str, quantity: &str, seconds: &str, has_coupon: bool) {
        for (name, text) in [("order", id), ("quantity", quantity), ("seconds", seconds)] {
            self.type_in(name, text).await;
        }
        let coupon = self.find("//input[@name='coupon']").await;
        if coupon.is_selected().await.unwrap() != has_coupon {
            click(coupon).await;
        }
        click(self.find("//button[.='Place order']").await).await;
    }

    async fn pay(&self, id: &str) {
        click(self.in_row(id, "button[.='Pay']").await).await;
        self.in_row(id, "td[.='paid']").await;
    }
}
