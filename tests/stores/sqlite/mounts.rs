//! A disk that is really full or may not be written. Each test runs again in namespaces of its
//! own, where it may mount a small file system.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use duewheel::tasks::{Error, Store, Task};

use super::support::{HOUR, Queue, Site, contents, contents_of, open, run_again, task, url};
use super::upgrade::{assert_upgraded, old_file};

const DISK: &str = "DUEWHEEL_TEST_DISK";

/// Gives a directory on a disk of 1 MB, or `None` once the test has passed in a child that had one.
fn small_disk() -> Option<PathBuf> {
    if let Some(disk) = env::var_os(DISK).map(PathBuf::from) {
        mount(&disk, "size=1m,nr_inodes=32");
        return Some(disk);
    }
    let site = Site::new();
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--mount"])
        .env(DISK, site.directory());
    run_again(command.arg(env::current_exe().unwrap()));
    None
}

fn mount(disk: &Path, options: &str) {
    let mut command = Command::new("mount");
    command
        .args(["-t", "tmpfs", "-o", options, "tmpfs"])
        .arg(disk);
    assert!(command.status().unwrap().success(), "{command:?}");
}

#[track_caller]
fn assert_full<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    let error = outcome.unwrap_err();
    assert!(error.is_full(), "{error:?}");
}

/// Gives the number of tasks that were acknowledged.
async fn fill_disk(queue: &Queue, disk: &Path) -> usize {
    queue.add(task("small").after(HOUR)).await.unwrap();
    for count in 0.. {
        let added = queue
            .add(Task::new(count.to_string(), "x".repeat(20_000)))
            .await;
        if added.is_err() {
            assert_full(added);
            // Smaller commits would still fit in what the failed one left of the log.
            while queue.set_priority("small", fastrand::u8(..)).await.is_ok() {}
            fs::write(disk.join("filler"), vec![0; 1 << 20]).unwrap_err();
            return count + 1;
        }
    }
    unreachable!()
}

#[tokio::test]
async fn a_full_disk_says_so_and_works_again_with_room() {
    let Some(disk) = small_disk() else { return };
    fs::write(disk.join("ballast"), vec![0; 300_000]).unwrap();
    let (store, queue) = open(&url(&disk.join("shop.db"))).await;
    let count = fill_disk(&queue, &disk).await;
    assert_full(queue.claim().await);
    assert_full(queue.remove("1").await);
    assert_full(store.backup(disk.join("copy.db")).await);
    assert_full(Store::open(&url(&disk.join("new.db"))).await);
    assert_eq!(contents(&queue).await.len(), count);

    fs::remove_file(disk.join("ballast")).unwrap();
    queue.claim().await.unwrap().unwrap().ack().await.unwrap();
    queue.remove("1").await.unwrap().unwrap();
}

#[tokio::test]
async fn a_full_store_reopens_and_can_be_backed_up_to_another_disk() {
    let Some(disk) = small_disk() else { return };
    let (address, vault) = (url(&disk.join("shop.db")), Site::new());
    let (store, queue) = open(&address).await;
    let count = fill_disk(&queue, &disk).await;
    store.close().await.unwrap();

    let (store, _) = open(&address).await;
    store.backup(vault.file()).await.unwrap();
    assert_eq!(contents_of(&vault.url()).await.len(), count);
}

#[tokio::test]
async fn an_upgrade_without_room_leaves_the_old_file_whole() {
    let Some(disk) = small_disk() else { return };
    let (old, file) = (old_file(4_000, 64), disk.join("shop.db"));
    fs::copy(old.file(), &file).unwrap();
    assert_full(Store::open(&url(&file)).await);

    mount(&disk, "remount,size=8m");
    assert_upgraded(&Store::open(&url(&file)).await.unwrap(), 4_000).await;
}

#[tokio::test]
async fn a_disk_without_inodes_is_full() {
    let Some(disk) = small_disk() else { return };
    assert!((0..100).any(|n| fs::write(disk.join(n.to_string()), "").is_err()));
    assert_full(Store::open(&url(&disk.join("shop.db"))).await);
}

async fn create_store(directory: &Path) {
    let (store, queue) = open(&url(&directory.join("shop.db"))).await;
    queue.add(task("a")).await.unwrap();
    store.close().await.unwrap();
}

async fn assert_denied(path: &Path) {
    let error = Store::open(&url(path)).await.unwrap_err();
    assert!(error.is_denied(), "{}: {error:?}", path.display());
}

#[tokio::test]
async fn a_read_only_disk_is_denied() {
    let Some(disk) = small_disk() else { return };
    create_store(&disk).await;
    mount(&disk, "remount,ro");
    assert_denied(&disk.join("shop.db")).await;
    assert_denied(&disk.join("new.db")).await;
}

#[tokio::test]
async fn a_missing_permission_is_denied() {
    const UNPRIVILEGED: &str = "DUEWHEEL_TEST_UNPRIVILEGED";
    if env::var_os(UNPRIVILEGED).is_none() {
        // Permissions bind even root in a user namespace in which it is someone else.
        let mut command = Command::new("unshare");
        command
            .args(["--map-user=1000", "--map-group=1000"])
            .env(UNPRIVILEGED, "");
        return run_again(command.arg(env::current_exe().unwrap()));
    }
    let chmod = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode));
    let (site, elsewhere) = (Site::new(), Site::new());
    let (other, _) = open(&elsewhere.url()).await;
    create_store(site.directory()).await;
    for mode in [0o500, 0o000] {
        chmod(site.directory(), mode).unwrap();
        assert_denied(&site.file()).await;
        assert_denied(&site.directory().join("new.db")).await;
        let backup = other.backup(site.directory().join("copy.db")).await;
        assert!(backup.unwrap_err().is_denied());
    }
    assert_denied(&site.directory().join("inner/new.db")).await;
    chmod(site.directory(), 0o700).unwrap();
    for mode in [0o400, 0o000] {
        chmod(&site.file(), mode).unwrap();
        assert_denied(&site.file()).await;
    }
    chmod(&site.file(), 0o600).unwrap();
    assert!(contents_of(&site.url()).await.keys().eq(["a"]));
}
