//! A backup is consistent, whole or absent, and runs beside other calls.

use std::cell::Cell;
use std::fs;
use std::pin::pin;

use duewheel_support::child::{Role, say};
use duewheel_support::wait::{PATIENCE, until_within};
use futures::FutureExt;
use futures::future::{join, join_all};

use super::support::{HOUR, Site, contents, contents_of, fill, number, open, task, url};

#[tokio::test]
async fn a_backup_is_one_file_that_opens_whole() {
    let (site, vault) = (Site::new(), Site::new());
    let (store, queue) = open(&site.url()).await;
    let tasks = (0..500).map(|n| task(&n.to_string()).after(HOUR * (n % 2)));
    queue.add_all(tasks).await.unwrap();
    queue.claim().await.unwrap().unwrap().ack().await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    queue.add(task(lease.id()).version(1)).await.unwrap();
    let before = contents(&queue).await;

    store.backup(vault.file()).await.unwrap();
    lease.ack().await.unwrap();
    assert_eq!(vault.names(), ["shop.db"]);
    assert_eq!(contents_of(&vault.url()).await, before);

    let files = vault.files();
    let error = store.backup(vault.file()).await.unwrap_err();
    assert!(error.to_string().contains("already exists"), "{error}");
    assert!(vault.files() == files);
}

#[tokio::test]
async fn a_backup_has_the_applications_tables_and_does_not_wait_for_its_transaction() {
    let (site, vault) = (Site::new(), Site::new());
    let (store, _) = open(&site.url()).await;
    let own = site.connect();
    own.execute_batch("CREATE TABLE orders AS SELECT 17; BEGIN; DELETE FROM orders")
        .unwrap();
    store.backup(vault.file()).await.unwrap();
    assert_eq!(number(&vault.connect(), "SELECT * FROM orders"), 17);
}

#[tokio::test]
async fn a_backup_under_changes_is_the_store_at_one_moment() {
    const TASKS: usize = 2_000;
    let (site, vault) = (Site::new(), Site::new());
    let (store, queue) = open(&site.url()).await;
    fill(&queue, TASKS, 10_000).await;
    let before = contents(&queue).await;

    let old_id = |step: usize| (step * 777 % TASKS).to_string();
    let has_ended = Cell::new(false);
    let change = async {
        for step in (0..TASKS).take_while(|_| !has_ended.get()) {
            queue
                .add(task(&format!("new-{step}")).after(HOUR))
                .await
                .unwrap();
            queue.remove(&old_id(step)).await.unwrap().unwrap();
        }
    };
    let backup = async {
        until_within(PATIENCE, async || {
            queue.status("new-2").await.unwrap().is_some()
        })
        .await;
        store.backup(vault.file()).await.unwrap();
        has_ended.set(true);
    };
    join(backup, change).await;

    let copy = contents_of(&vault.url()).await;
    let (old, new): (Vec<_>, Vec<_>) = copy.keys().partition(|id| before.contains_key(*id));
    let removed = TASKS - old.len();
    assert!(
        [removed, removed + 1].contains(&new.len()),
        "{removed} {new:?}"
    );
    assert!((0..new.len()).all(|step| copy.contains_key(&format!("new-{step}"))));
    assert!((0..removed).all(|step| !copy.contains_key(&old_id(step))));
    assert!(old.into_iter().all(|id| copy[id] == before[id]));
}

#[tokio::test]
async fn close_finishes_the_backups_and_no_backup_replaces_another() {
    let (site, vault) = (Site::new(), Site::new());
    let (store, queue) = open(&site.url()).await;
    fill(&queue, 200, 10_000).await;
    let mut backups = pin!(join_all([(); 3].map(|()| store.backup(vault.file()))));
    assert!(backups.as_mut().now_or_never().is_none());
    store.close().await.unwrap();

    assert_eq!(vault.names(), ["shop.db"]);
    assert_eq!(contents_of(&vault.url()).await.len(), 200);
    let errors: Vec<_> = backups.await.into_iter().filter_map(Result::err).collect();
    assert_eq!(errors.len(), 2);
    assert!(
        errors.iter().all(|error| error.is_invalid_input()),
        "{errors:?}"
    );
}

#[tokio::test]
async fn a_backup_is_not_put_beside_a_leftover_log() {
    let (site, vault) = (Site::new(), Site::new());
    let (store, _) = open(&site.url()).await;
    fs::write(vault.directory().join("shop.db-wal"), "old").unwrap();
    let error = store.backup(vault.file()).await.unwrap_err();
    assert!(error.to_string().contains("-wal already exists"), "{error}");
}

#[tokio::test]
async fn a_crash_leaves_a_backup_whole_or_absent() {
    let copier = Role::declare("copier", async |argument| {
        let (url, vault) = argument.split_once(' ').unwrap();
        let (store, _) = open(url).await;
        say("copying");
        for n in 0.. {
            store.backup(format!("{vault}/{n}.db")).await.unwrap();
        }
    });
    let copier = copier.await;
    let site = Site::new();
    let (store, queue) = open(&site.url()).await;
    fill(&queue, 160, 100_000).await;
    store.close().await.unwrap();

    for _ in 0..20 {
        let vault = Site::new();
        let mut child = copier.spawn(&format!("{} {}", site.url(), vault.directory().display()));
        assert_eq!(child.line(), "copying");
        let paths = || {
            fs::read_dir(vault.directory())
                .unwrap()
                .map(|entry| entry.unwrap().path())
        };
        until_within(PATIENCE, async || paths().count() > 1).await;
        child.kill();
        let (named, partial): (Vec<_>, Vec<_>) =
            paths().partition(|path| path.extension().unwrap() == "db");
        for path in named {
            assert_eq!(contents_of(&url(&path)).await.len(), 160);
        }
        if !partial.is_empty() {
            return;
        }
    }
    panic!("no kill landed in a backup");
}

#[cfg(unix)]
#[tokio::test]
async fn a_backup_has_the_permissions_of_its_store() {
    use std::os::unix::fs::PermissionsExt;

    let site = Site::new();
    let (store, _) = open(&site.url()).await;
    for mode in [0o600, 0o640, 0o666] {
        let vault = Site::new();
        fs::set_permissions(site.file(), fs::Permissions::from_mode(mode)).unwrap();
        store.backup(vault.file()).await.unwrap();
        let permissions = fs::metadata(vault.file()).unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, mode);
    }
}
