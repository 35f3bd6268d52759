//! `backup`: from the file itself, or as a download from an admin.

use std::io::{self, Write};
use std::path::Path;

use axum::body::Body;
use http::Method;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use serde_json::json;
use tokio::task::block_in_place;

use crate::client::{Client, cut_short};
use crate::failure::{Kind, Result};
use crate::output::{Output, progress};

pub async fn run(client: &Client, file: &Path, output: &mut Output) -> Result {
    match client {
        Client::Local { store, .. } => {
            let _progress = progress::start(progress::WAITING, "Backing up");
            store.backup(file).await?;
        }
        Client::Remote(_) => download(client, file).await?,
    }
    let file = file.to_string_lossy();
    output.report(&json!({ "file": file }), &format!("Wrote {file}."))
}

/// The file gets its name only once it is whole.
async fn download(client: &Client, file: &Path) -> Result {
    let cannot_write = |error: io::Error| {
        Kind::Other.failure(format_args!("cannot write {}: {error}", file.display()))
    };
    // SQLite would apply a log that was left there to the new file.
    let log = format!("{}-wal", file.display());
    if let Some(taken) = [file, log.as_ref()].into_iter().find(|path| path.exists()) {
        return Err(Kind::InvalidInput.failure(format_args!("{} exists already", taken.display())));
    }
    let directory = file.parent().unwrap_or(file);
    let mut partial = (tempfile::Builder::new().prefix("duewheel-").suffix(".tmp"))
        .tempfile_in(directory)
        .map_err(cannot_write)?;
    let progress = progress::start(progress::BYTES, "Backing up");
    let response = client
        .send(Method::POST, "backup", Body::from("{}"))
        .await?;
    if response
        .headers()
        .get(CONTENT_TYPE)
        .is_none_or(|found| found != "application/vnd.sqlite3")
    {
        return Err(Kind::Other.failure("the answer is not a backup: check the URL and the login"));
    }
    let mut body = response.into_body();
    while let Some(frame) = body.frame().await {
        let chunk = frame.map_err(cut_short)?.into_data().unwrap_or_default();
        block_in_place(|| partial.write_all(&chunk)).map_err(cannot_write)?;
        progress.inc(chunk.len() as u64);
    }
    block_in_place(|| {
        partial.as_file().sync_all()?;
        Ok(partial.persist_noclobber(file).map(drop)?)
    })
    .map_err(cannot_write)
}
