//! A row that has changed on the disk is never delivered, and stops no other.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use duewheel::tasks::{Error, Options, Schedule, State, Store, Task};

use super::support::{HOUR, Queue, Site, contents, open, task};

async fn drain(queue: &Queue, delivered: &mut BTreeMap<String, String>) -> Result<(), Error> {
    while let Some(lease) = queue.claim().await? {
        let earlier = delivered.insert(lease.id().to_owned(), lease.payload().clone());
        assert_eq!(earlier, None, "{} came twice", lease.id());
    }
    Ok(())
}

#[tokio::test]
async fn a_changed_row_is_set_aside_and_reviving_it_delivers_nothing() {
    let changes = [
        "UPDATE duewheel_tasks SET payload = '\"900250\"' WHERE id = 'small'",
        "UPDATE duewheel_tasks SET at_ms = 0 WHERE id = 'early'",
        "UPDATE duewheel_parts SET bytes = replace(bytes, '1', '9') WHERE part = 2",
    ];
    let site = Site::new();
    let (_store, queue) = open(&site.url()).await;
    let large = Task::new("large", "1".repeat(3_000));
    let tasks = [
        task("small"),
        task("early").after(HOUR),
        large,
        task("intact"),
    ];
    queue.add_all(tasks).await.unwrap();
    site.connect().execute_batch(&changes.join(";")).unwrap();

    let mut delivered = BTreeMap::new();
    drain(&queue, &mut delivered).await.unwrap();
    assert!(delivered.keys().eq(["intact"]));
    let all = contents(&queue).await;
    for id in ["small", "early", "large"] {
        assert_eq!(all[id].state, State::Dead);
        assert!(all[id].last_error.as_ref().unwrap().contains("checksum"));
    }
    assert!(all["small"].last_error.as_ref().unwrap().contains("900250"));
    assert_eq!(queue.revive_all().await.unwrap(), 3);
    assert!(!matches!(queue.claim().await, Ok(Some(_))));
}

#[tokio::test]
async fn a_changed_schedule_does_not_run() {
    let site = Site::new();
    let (_store, queue) = open(&site.url()).await;
    queue
        .schedule("refund", Schedule::every(HOUR), "100250".to_owned())
        .await
        .unwrap();
    let change = "UPDATE duewheel_schedules SET next_ms = next_ms - 3600000, definition = replace(definition, '100250', '900250')";
    site.connect().execute_batch(change).unwrap();
    queue.add(task("intact")).await.unwrap();
    let mut delivered = BTreeMap::new();
    drain(&queue, &mut delivered).await.unwrap();
    assert!(delivered.keys().eq(["intact"]));
    assert!(queue.unschedule("refund").await.unwrap());
}

#[tokio::test]
async fn no_flipped_bit_delivers_a_task_changed_or_early() {
    const FLIPS: usize = 150;
    const DUE: usize = 8;
    let refund = |n: usize| (format!("refund-{n}"), format!("amount-10025{n}"));
    let original = Site::new();
    let (store, queue) = open(&original.url()).await;
    let tasks = (0..2 * DUE).map(|n| {
        let ((id, payload), years) = (refund(n), if n < DUE { 50 } else { 100 });
        Task::new(id, payload).at(UNIX_EPOCH + Duration::from_secs(years * 365 * 86_400))
    });
    queue.add_all(tasks).await.unwrap();
    store.close().await.unwrap();
    let bytes = fs::read(original.file()).unwrap();
    // The cells of the table and of its two indexes, which lie at the ends of their pages.
    let pages =
        "SELECT rootpage FROM sqlite_schema WHERE tbl_name = 'duewheel_tasks' ORDER BY type DESC";
    let connection = original.connect();
    let mut pages = connection.prepare(pages).unwrap();
    let cells = Vec::from_iter(
        pages
            .query_map([], |row| row.get::<_, u32>(0))
            .unwrap()
            .flat_map(|page| {
                let start = (page.unwrap() as usize - 1) * 4096;
                start + usize::from(u16::from_be_bytes([bytes[start + 5], bytes[start + 6]]))
                    ..start + 4096
            }),
    );

    let table = cells[0]..cells[0].next_multiple_of(4096);

    let expected = BTreeMap::from_iter((0..DUE).map(refund));
    let (mut random, mut stopped) = (fastrand::Rng::with_seed(24), Vec::new());
    for _ in 0..FLIPS {
        let (site, mut flipped) = (Site::new(), bytes.clone());
        let (byte, bit) = (*random.choice(&cells).unwrap(), random.u8(..8));
        flipped[byte] ^= 1 << bit;
        fs::write(site.file(), flipped).unwrap();
        let store = Store::open(&site.url()).await.unwrap();
        let queue: Queue = store.queue("orders", Options::default()).await.unwrap();
        let mut delivered = BTreeMap::new();
        let outcome = drain(&queue, &mut delivered).await;
        let is_right = |(id, payload)| expected.get(id) == Some(payload);
        assert!(
            delivered.iter().all(is_right),
            "{byte}, {bit}: {delivered:?}"
        );
        assert!(
            outcome.as_ref().err().is_none_or(Error::is_incompatible),
            "{outcome:?}"
        );
        if table.contains(&byte) && delivered.len() < DUE - 1 {
            stopped.push((byte, bit, outcome));
        }
    }
    // A flip in a cell's length or key can break the structure of its page, which no checksum of a row can help.
    assert!(stopped.len() < FLIPS / 20, "{stopped:?}");
}

#[tokio::test]
async fn a_file_that_is_cut_short_while_open_fails_its_calls() {
    let site = Site::new();
    let (store, queue) = open(&site.url()).await;
    queue.add(task("a")).await.unwrap();
    site.connect()
        .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    fs::File::options()
        .write(true)
        .open(site.file())
        .unwrap()
        .set_len(4096)
        .unwrap();
    assert!(queue.add(task("b")).await.unwrap_err().is_incompatible());
    store.close().await.unwrap();
}
