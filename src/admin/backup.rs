//! Sends a backup of a SQLite store. The client names no path, so it can write nowhere on the server.

use std::io;

use bytes::Bytes;
use futures_util::stream;
use http::Response;
use http::header::CONTENT_LENGTH;
use tempfile::TempDir;
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;

use super::Admin;
use super::body::{self, Body};
use super::failure::{Failure, Kind, Result};

const CHUNK_BYTES: usize = 256 << 10;

pub(super) async fn download(admin: &Admin) -> Result<Response<Body>> {
    // One at a time, so that backups cannot fill the disk.
    let lock = (admin.backup_lock.clone().try_lock_owned())
        .map_err(|_| Kind::Unavailable.failure("another backup is under way"))?;
    let directory = Directory::create(lock).await.map_err(no_file)?;
    let path = directory.path.join("backup.db");
    admin.queues.store.back_up_only_tasks(&path).await?;
    let file = File::open(path).await.map_err(no_file)?;
    let length = file.metadata().await.map_err(no_file)?.len();
    let chunks = stream::try_unfold((file, directory), |(mut file, directory)| async {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let is_end = file.read_buf(&mut chunk).await? == 0;
        Ok((!is_end).then(|| (Bytes::from(chunk), (file, directory))))
    });
    let mut response = body::streamed("application/vnd.sqlite3", chunks);
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    Ok(response)
}

fn no_file(error: io::Error) -> Failure {
    Kind::Unavailable.failure(format_args!(
        "cannot keep the backup in the temporary directory: {error}"
    ))
}

/// A temporary directory that only this user can read.
struct Directory {
    path: std::path::PathBuf,
    owner: Option<TempDir>,
    _lock: OwnedMutexGuard<()>,
}

impl Directory {
    async fn create(lock: OwnedMutexGuard<()>) -> io::Result<Self> {
        let create = || {
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
            builder.prefix("duewheel-").tempdir()
        };
        let owner = spawn_blocking(create).await??;
        Ok(Self {
            path: owner.path().to_owned(),
            owner: Some(owner),
            _lock: lock,
        })
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Deleting a large file would block the runtime.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let owner = self.owner.take();
            runtime.spawn_blocking(|| drop(owner));
        }
    }
}
