//! Each command, on each store and through an admin.

use duewheel::admin::{Admin, Login};
use duewheel::tasks::Store;
use duewheel_support::postgres_server::Database;
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use rusqlite::Connection;
use serde_json::json;

use crate::program::*;

async fn try_every_command(url: &str) {
    assert_eq!(json(url, &["queues"]).await, json!(["jobs"]));
    let stats = json(url, &["stats", "jobs"]).await;
    assert_eq!(
        stats["counts"],
        json!({"waiting": 1, "due": 1, "leased": 1, "done": 1, "dead": 1})
    );
    let table = run(url, &["stats"]).await.out;
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row[..7], ["jobs", "active", "1", "1", "1", "1", "1"]);
    assert_eq!(
        json(url, &["list", "jobs"]).await.as_array().unwrap().len(),
        5
    );
    assert_eq!(
        json(url, &["list", "jobs", "--state", "DEAD"]).await[0]["id"],
        "Dead"
    );

    let payload = r#"{"big":123456789012345678901234567890}"#;
    let add = [
        "add",
        "jobs",
        "a/b?c&d",
        payload,
        "--after",
        "1h 30m",
        "--task-header",
        "trace=x=y",
    ];
    assert_eq!(json(url, &add).await["outcome"], "new");
    assert_eq!(json(url, &add).await["outcome"], "duplicate");
    let added = json(url, &["show", "jobs", "a/b?c&d"]).await;
    assert_eq!(
        (&added["payload"], &added["headers"]),
        (&json!(payload), &json!({"trace": "x=y"}))
    );
    assert!((5_300_000..=5_400_001).contains(&added["remaining_ms"].as_u64().unwrap()));
    json(url, &["postpone", "jobs", "a/b?c&d", "30m"]).await;
    let due_ms = json(url, &["show", "jobs", "a/b?c&d"]).await["due_ms"].as_u64();
    assert_eq!(due_ms, added["due_ms"].as_u64().map(|ms| ms + 1_800_000));
    assert_eq!(
        json(url, &["cancel", "jobs", "a/b?c&d"]).await["payload"],
        payload
    );

    run(url, &["cancel", "jobs", "a/b?c&d"])
        .await
        .assert_fails(3, "has no task");
    run(url, &["cancel", "jobs", "Due"])
        .await
        .assert_fails(4, "too late");
    run(url, &["revive", "jobs", "Done"])
        .await
        .assert_fails(4, "is done");
    run(url, &["stats", "job"])
        .await
        .assert_fails(3, "the store has \"jobs\"");
    run(url, &["add", "job", "a", "1"])
        .await
        .assert_fails(3, "--create");
    run(url, &["purge", "jobs", "--state", "due"])
        .await
        .assert_fails(2, "1 due task");

    assert_eq!(json(url, &["revive", "jobs", "--all"]).await["count"], 1);
    assert_eq!(
        json(url, &["purge", "jobs", "--state", "due", "--yes"]).await["count"],
        2
    );
    assert_eq!(
        json(url, &["remove", "jobs", "Leased"]).await["task"]["state"],
        "leased"
    );
    for (command, is_paused) in [("pause", true), ("resume", false)] {
        json(url, &[command, "jobs"]).await;
        assert_eq!(json(url, &["stats"]).await[0]["paused"], is_paused);
    }
    json(url, &["add", "new", "a", "1", "--create"]).await;
    assert_eq!(run(url, &["queues"]).await.out, "jobs\nnew\n");
    run(url, &["delete-queue", "new"])
        .await
        .assert_fails(2, "--yes");
    json(url, &["delete-queue", "new", "--yes"]).await;
    assert_eq!(json(url, &["queues"]).await, json!(["jobs"]));
}

#[tokio::test]
async fn every_command_works_on_every_durable_store() {
    for kind in [Kind::Sqlite, Kind::Redis, Kind::Postgres] {
        try_every_command(&filled(kind).await.url).await;
    }
}

#[tokio::test]
async fn a_live_sqlite_store_is_reached_and_backed_up_through_its_admin() {
    let fixture = Fixture::open(Kind::Sqlite).await;
    put_in_every_state(&fixture.jobs().await).await;
    let url = mount(&fixture.store).await;
    try_every_command(&url).await;

    let directory = tempfile::tempdir().unwrap();
    let file = format!("{}/copy.db", directory.path().display());
    json(&url, &["backup", &file]).await;
    run(&url, &["backup", &file])
        .await
        .assert_fails(2, "exists");
    let copy = Store::open_existing(&format!("sqlite:{file}"))
        .await
        .unwrap();
    let copied = everything(&copy.queue("jobs", lasting()).await.unwrap()).await;
    assert_eq!(copied, everything(&fixture.jobs().await).await);
}

#[tokio::test]
async fn the_applications_own_tables_are_backed_up_from_the_file_but_not_through_an_admin() {
    let fixture = filled(Kind::Sqlite).await;
    let application = Connection::open(fixture.url.strip_prefix("sqlite:").unwrap()).unwrap();
    let orders = "CREATE TABLE orders AS SELECT 'A1' AS id";
    application.execute_batch(orders).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let file = format!("{}/copy.db", directory.path().display());

    run(&mount(&fixture.store).await, &["backup", &file])
        .await
        .assert_fails(2, "the application's own tables");
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);

    json(&fixture.url, &["backup", &file]).await;
    let copy = Connection::open(&file).unwrap();
    let order = copy.query_row("SELECT id FROM orders", [], |row| row.get::<_, String>(0));
    assert_eq!(order.unwrap(), "A1");
    let tasks = json(&format!("sqlite:{file}"), &["list", "jobs"]).await;
    assert_eq!(tasks.as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn a_task_is_added_to_a_group_and_shown_with_it() {
    let fixture = filled(Kind::Sqlite).await;
    let url = &fixture.url;
    json(url, &["add", "jobs", "a", "1", "--group", "shop 7"]).await;
    let added = status(&fixture.jobs().await, "a").await;
    assert_eq!(added.group.as_deref(), Some("shop 7"));

    let shown = run(url, &["show", "jobs", "a"]).await.out;
    assert!(shown.contains("\nGroup       shop 7\n"), "{shown}");
    assert!(
        !run(url, &["show", "jobs", "Due"])
            .await
            .out
            .contains("Group")
    );
    let list = ["list", "jobs", "--state", "due"];
    let table = run(url, &list).await.out;
    let row = table.lines().find(|row| row.starts_with("a ")).unwrap();
    assert_eq!(row.find("shop 7"), Some(table.find("GROUP").unwrap()));
    let listed = json(url, &list).await;
    let groups = [&listed[0]["group"], &listed[1]["group"]];
    assert!(groups.contains(&&json!("shop 7")) && groups.contains(&&json!(null)));
    run(url, &["add", "jobs", "b", "1", "--group", ""])
        .await
        .assert_fails(2, "a group's name");
}

#[tokio::test]
async fn supersede_adds_a_task_whatever_state_its_id_is_in() {
    let fixture = filled(Kind::Sqlite).await;
    let queue = fixture.jobs().await;
    for (id, outcome) in [
        ("Waiting", "replaced"),
        ("Leased", "new"),
        ("Done", "new"),
        ("Dead", "new"),
    ] {
        let next = status(&queue, id).await.version + 1;
        let add = ["add", "jobs", id, "77", "--on-duplicate", "supersede"];
        assert_eq!(json(&fixture.url, &add).await["outcome"], outcome, "{id}");
        let task = status(&queue, id).await;
        let latest = task.successor.as_deref().unwrap_or(&task);
        assert_eq!(
            (latest.version, latest.payload.as_deref()),
            (next, Some("77"))
        );
    }
}

#[tokio::test]
async fn a_list_pages_through_everything_and_stops_at_its_limit() {
    let fixture = Fixture::open(Kind::Memory).await;
    fixture.jobs().await.add_all(numbered(600)).await.unwrap();
    let url = mount(&fixture.store).await;
    assert_eq!(run(&url, &["list", "jobs"]).await.out.lines().count(), 601);
    let listed = json(&url, &["list", "jobs", "--limit", "260"]).await;
    assert_eq!(listed.as_array().unwrap().len(), 260);
    assert_eq!(
        json(&url, &["list", "jobs", "--state", "dead"]).await,
        json!([])
    );
}

#[tokio::test]
async fn a_login_is_passed_by_header_and_a_read_only_admin_refuses_changes() {
    use axum::{extract::Request, http::StatusCode, middleware::Next};

    let fixture = Fixture::open(Kind::Memory).await;
    add(&fixture.jobs().await, task("a")).await;
    let login = |request: Request, next: Next| async {
        match request
            .headers()
            .get("x-key")
            .is_some_and(|key| key == "open")
        {
            true => Ok(next.run(request).await),
            false => Err(StatusCode::UNAUTHORIZED),
        }
    };
    let app = axum::Router::new().nest_service(
        "/admin",
        Admin::new(fixture.store.clone(), Login::external()),
    );
    let url = serve(app.layer(axum::middleware::from_fn(login))).await;
    let admin = format!("{url}/admin/#queue=jobs");
    run(&admin, &["queues"]).await.assert_fails(6, "--header");
    assert_eq!(
        json(&admin, &["--header", "X-Key: open", "queues"]).await,
        json!(["jobs"])
    );
    run(&admin, &["--header", "X-Key: open", "pause", "jobs"])
        .await
        .assert_fails(6, "read-only");
    run(&url, &["--header", "X-Key: open", "queues"])
        .await
        .assert_fails(2, "mounted");
}

#[tokio::test]
async fn it_creates_and_upgrades_no_store_by_accident() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("shop.db");
    let url = format!("sqlite:{}", file.display());
    run(&url, &["add", "jobs", "a", "1"])
        .await
        .assert_fails(2, "shop.db");
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);

    let format_1 = include_bytes!("../fixtures/format-1.db");
    std::fs::write(&file, format_1).unwrap();
    run(&url, &["--create", "queues"])
        .await
        .assert_fails(7, "Store::open");
    assert_eq!(std::fs::read(&file).unwrap(), format_1);
}

#[tokio::test]
async fn schema_prints_sql_that_installs_a_store() {
    let database = Database::create();
    run(&database.url(), &["queues"])
        .await
        .assert_fails(2, "no schema");
    database.sql(&run("", &["schema"]).await.out);
    assert_eq!(json(&database.url(), &["queues"]).await, json!([]));
}

#[tokio::test]
async fn it_gives_up_on_an_admin_that_does_not_answer() {
    let url = serve(axum::Router::new().fallback(std::future::pending::<()>)).await;
    run(&url, &["stats", "--timeout", "100ms"])
        .await
        .assert_fails(5, "no answer");
}

#[tokio::test]
async fn schedules_are_listed_run_and_removed() {
    let fixture = Fixture::open(Kind::Postgres).await;
    let (queue, url) = (fixture.jobs().await, &fixture.url);
    let leap = duewheel::tasks::Schedule::cron("0 2 29 feb *", "asia/shanghai").unwrap();
    queue.schedule("leap", leap, 7).await.unwrap();
    assert!(
        run(url, &["schedules"])
            .await
            .out
            .contains("leap  0 2 29 FEB * in Asia/Shanghai")
    );
    let before = json(url, &["schedules", "jobs"]).await;

    let id = json(url, &["run-schedule", "jobs", "leap"]).await["id"].take();
    let (lease, after) = (claim(&queue).await, json(url, &["schedules"]).await);
    assert_eq!((json!(lease.id()), *lease.payload()), (id.clone(), 7));
    assert_eq!(format!("leap@{}", after[0]["last_ms"]), id);
    assert_eq!(
        (&after[0]["queue"], &after[0]["next_ms"]),
        (&json!("jobs"), &before[0]["next_ms"])
    );

    let often = duewheel::tasks::Schedule::every(millis(10));
    queue.schedule("overdue", often, 0).await.unwrap();
    tokio::time::sleep(millis(10)).await;
    let id = json(url, &["run-schedule", "jobs", "overdue"]).await["id"].take();
    assert!(id.as_str().unwrap().ends_with('0'), "{id} is an extra run");

    json(url, &["unschedule", "jobs", "leap"]).await;
    run(url, &["run-schedule", "jobs", "leap"])
        .await
        .assert_fails(3, "no schedule");
}

/// The program stands for any service here, since a test cannot hide this machine's zones from itself.
#[tokio::test]
async fn a_cron_schedule_needs_no_time_zone_files() {
    let (fixture, directory) = (
        Fixture::open(Kind::Redis).await,
        tempfile::tempdir().unwrap(),
    );
    let queue = fixture.jobs().await;
    let secondly = duewheel::tasks::Schedule::cron("* * * * * *", "Asia/Shanghai").unwrap();
    queue.schedule("tick", secondly, 0).await.unwrap();
    fixture.pass(secs(1)).await;
    // A directory with one zone, since an empty one would be passed over for the system's.
    std::fs::write(directory.path().join("Other"), "TZif").unwrap();
    let mut run_now = command(&fixture.url, &["run-schedule", "jobs", "tick"]);
    let output = run_now.env("TZDIR", directory.path()).output().unwrap();
    assert!(output.status.success());
    // Only a program that knows the zone adds the overdue run, and not an extra one.
    let last = queue.schedules().await.unwrap()[0].last;
    assert_eq!(Some(claim(&queue).await.due()), last);
}
