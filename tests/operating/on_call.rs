//! The questions of someone on call, put to the program and to the API on each store.

use std::future::pending;

use duewheel::admin::{Admin, Login};
use duewheel::tasks::{Error, Schedule, State};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use serde_json::{Value, json};

use crate::admin::{get, post};
use crate::program::*;

const DURABLE: [Kind; 3] = [Kind::Sqlite, Kind::Redis, Kind::Postgres];

async fn bury(queue: &Queue, id: &str, group: &str, error: &str) {
    lease(queue, task(id).group(group))
        .await
        .bury(error)
        .await
        .unwrap();
}

async fn ids(url: &str, arguments: &[&str]) -> Vec<String> {
    let tasks: Vec<Value> = serde_json::from_value(json(url, arguments).await).unwrap();
    tasks
        .iter()
        .map(|task| task["id"].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test]
async fn a_filter_lists_counts_revives_and_purges() {
    for kind in DURABLE {
        let fixture = Fixture::open(kind).await;
        let (url, queue) = (&*fixture.url, fixture.jobs().await);
        for (id, group, error) in [
            ("a1", "m&7", "bad TLS"),
            ("a2", "m&7", "503"),
            ("b1", "m8", "TLS +"),
        ] {
            bury(&queue, id, group, error).await;
            fixture.pass(millis(1)).await;
        }
        assert_eq!(
            ids(url, &["list", "jobs", "--error", "TLS"]).await,
            ["b1", "a1"]
        );
        assert_eq!(
            ids(url, &["list", "jobs", "--error-contains", " +"]).await,
            ["b1"]
        );
        assert_eq!(
            ids(url, &["list", "jobs", "--group", "m&7", "--limit", "1"]).await,
            ["a2"]
        );

        let revive = ["revive", "jobs", "--group", "m&7", "--error", "TLS"];
        let dry = run(url, &[&revive[..], &["--dry-run"]].concat()).await;
        assert_eq!(dry.out, "Would revive 1 dead task.\n");
        let purge = ["purge", "jobs", "--state", "dead", "--id-prefix", "a"];
        assert_eq!(
            json(url, &[&purge[..], &["--dry-run", "--yes"]].concat()).await["count"],
            2
        );
        run(url, &purge).await.assert_fails(2, "2 dead tasks");
        run(url, &["revive", "jobs"])
            .await
            .assert_fails(2, "required");
        run(url, &["revive", "jobs", "a1", "--group", "g"])
            .await
            .assert_fails(2, "cannot be used");
        run(url, &["revive", "jobs", "--group", ""])
            .await
            .assert_fails(2, "1 to 512 bytes");
        assert_eq!(counts(&queue).await, [0, 0, 0, 0, 3]);

        assert_eq!(run(url, &revive).await.out, "Revived 1 task.\n");
        assert_eq!(
            json(url, &[&purge[..], &["--yes"]].concat()).await["count"],
            1
        );
        assert_eq!(counts(&queue).await, [0, 1, 0, 0, 1]);
        assert_eq!(
            json(url, &["backlogs", "jobs"]).await,
            json!([{"group": "m&7", "due": 1}])
        );
    }
}

#[tokio::test]
async fn a_stuck_task_is_found_with_its_holder_and_its_failures() {
    for kind in DURABLE {
        let fixture = Fixture::open(kind).await;
        let (url, queue) = (&*fixture.url, fixture.jobs().await);
        fixture.store.set_instance("web-1").unwrap();
        lease(&queue, task("a"))
            .await
            .fail_after(FAR, "no\u{1b}route")
            .await
            .unwrap();
        assert_eq!(run(url, &["workers"]).await.err, "No worker is running.\n");
        assert_eq!(json(url, &["stats", "jobs"]).await["workers"], 0);

        let running = tokio::spawn(queue.worker().run(|_| pending::<Result<(), Error>>()));
        assert_eq!(json(url, &["run-now", "jobs", "a"]).await["outcome"], "due");
        until(async || state(&queue, "a").await == Some(State::Leased)).await;
        let worker = &json(url, &["workers", "jobs"]).await[0];
        assert_eq!(
            (&worker["instance"], &worker["concurrency"]),
            (&json!("web-1"), &json!(16))
        );
        assert_eq!(json(url, &["stats"]).await[0]["workers"], 1);
        run(url, &["workers", "job"])
            .await
            .assert_fails(3, "no queue");

        let found = &json(url, &["find", "a"]).await[0];
        assert_eq!(
            (&found["queue"], &found["state"]),
            (&json!("jobs"), &json!("leased"))
        );
        run(url, &["find", "b"])
            .await
            .assert_fails(3, "no queue has");
        let shown = run(url, &["show", "jobs", "a"]).await.out;
        assert!(shown.contains("Held by     web-1\nStarted"), "{shown}");
        assert!(
            shown.contains("attempt 1 on web-1: no") && !shown.contains('\u{1b}'),
            "{shown}"
        );
        running.abort();
    }
}

#[tokio::test]
async fn a_schedule_is_paused_and_resumed() {
    let fixture = Fixture::open(Kind::Sqlite).await;
    let (url, queue) = (mount(&fixture.store).await, fixture.jobs().await);
    queue
        .schedule("daily", Schedule::every(FAR), 0)
        .await
        .unwrap();
    for (command, is_paused) in [("pause-schedule", true), ("resume-schedule", false)] {
        json(&url, &[command, "jobs", "daily"]).await;
        assert_eq!(queue.schedules().await.unwrap()[0].paused, is_paused);
        assert_eq!(
            run(&url, &["schedules"]).await.out.contains("paused"),
            is_paused
        );
        run(&url, &[command, "jobs", "hourly"])
            .await
            .assert_fails(3, "no schedule");
    }
}

#[tokio::test]
async fn a_purge_removes_no_more_than_was_counted() {
    for kind in [Kind::Memory].into_iter().chain(DURABLE) {
        let fixture = Fixture::open(kind).await;
        let queue = fixture.jobs().await;
        let admin = Admin::new(fixture.store.clone(), Login::external()).allow_changes();
        for (query, group) in [("", None), ("&group=g&cursor=", Some("g"))] {
            bury(&queue, "counted", "g", "broken").await;
            let counted = get(&admin, &format!("/api/count?queue=jobs&state=dead{query}"))
                .await
                .json();
            assert_eq!(
                (&counted["count"], &counted["next"]),
                (&json!(1), &Value::Null)
            );

            bury(&queue, "later", "g", "broken").await;
            let purge = |cursor: &Value| json!({"queue": "jobs", "state": "dead", "group": group, "cursor": cursor});
            assert_eq!(
                post(&admin, "purge", purge(&json!("x"))).await.status,
                400,
                "{kind:?}"
            );
            let purged = post(&admin, "purge", purge(&counted["as_counted"])).await;
            assert_eq!(purged.json()["count"], 1, "{kind:?}");
            assert!(queue.remove("later").await.unwrap().is_some());
        }
    }
}
