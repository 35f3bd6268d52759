//! What a URL names, and opening a store without creating or upgrading it by accident.

use duewheel::tasks::Store;

use crate::arguments::Source;
use crate::failure::{Kind, Result};

fn has_scheme(url: &str, scheme: &str) -> bool {
    (url.trim().split_once(':')).is_some_and(|(found, _)| found.eq_ignore_ascii_case(scheme))
}

pub fn is_admin(url: &str) -> bool {
    has_scheme(url, "http") || has_scheme(url, "https")
}

impl Source {
    pub fn url(&self) -> Result<&str> {
        let url = self.url.as_deref().filter(|url| !url.trim().is_empty());
        url.ok_or_else(|| Kind::InvalidInput.failure("give a URL, with --url or in DUEWHEEL_URL"))
    }

    /// The URL, for work that needs the store itself.
    pub fn store_url(&self) -> Result<&str> {
        let url = self.url()?;
        if is_admin(url) {
            let message = "this command needs a store's URL, not an admin's";
            return Err(Kind::InvalidInput.failure(message));
        }
        // Ignored, it would be lost without a word by someone who meant it for a task.
        if !self.headers.is_empty() {
            return Err(Kind::InvalidInput.failure(
                "--header is for an admin's login, and this URL is a store's. \
                 For a task's header, use --task-header",
            ));
        }
        Ok(url)
    }
}

pub async fn open_store(url: &str, may_create: bool) -> Result<Store> {
    match Store::open_existing(url).await {
        // An older format is `is_incompatible`, so it never reaches `open`, which would upgrade it.
        Err(error) if error.is_invalid_input() && may_create => Ok(Store::open(url).await?),
        opened => Ok(opened?),
    }
}

/// Closes the store whatever came of the work, so that SQLite leaves no `-wal` file behind.
pub async fn close_after<T>(store: &Store, outcome: Result<T>) -> Result<T> {
    let closed = store.close().await;
    let value = outcome?;
    closed?;
    Ok(value)
}
