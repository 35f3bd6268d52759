//! `duewheel serve`: whom it answers, and how it stops.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use duewheel_support::wait::PATIENCE;
use futures::StreamExt;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::time::timeout;

use crate::program::*;

const TOKEN: &str = "0123456789abcdef";

struct Served {
    process: std::process::Child,
    url: String,
}

impl Served {
    fn start(store: &str, flags: &[&str]) -> Self {
        let mut command = command(
            store,
            &[&["serve", "--listen", "localhost:0"], flags].concat(),
        );
        let mut process = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next();
        let url = line.unwrap().unwrap().replace("Listening on ", "");
        Self { process, url }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
async fn it_is_read_only_answers_only_its_own_names_and_stops_on_a_signal() {
    let fixture = filled(Kind::Sqlite).await;
    let names =
        ["ops.test", "port.test:8080", "https://url.test/"].map(|name| ["--allow-host", name]);
    let mut served = Served::start(&fixture.url, names.as_flattened());
    run(&served.url, &["pause", "jobs"])
        .await
        .assert_fails(6, "read-only");
    for host in [
        "Host: localhost:7470",
        "Host: [::1]",
        "Host: OPS.test",
        "Host: port.test:8080",
        "Host: url.test",
    ] {
        assert_eq!(
            json(&served.url, &["--header", host, "queues"]).await,
            json!(["jobs"])
        );
    }
    for host in ["Host: other.test", "Host: localhost.other.test"] {
        run(&served.url, &["--header", host, "queues"])
            .await
            .assert_fails(6, "localhost");
    }
    kill(
        Pid::from_raw(served.process.id().cast_signed()),
        Signal::SIGTERM,
    )
    .unwrap();
    assert!(served.process.wait().unwrap().success());
}

#[tokio::test]
async fn it_and_the_program_share_a_sqlite_file_with_a_running_service() {
    let fixture = Fixture::open(Kind::Sqlite).await;
    let queue = fixture.jobs().await;
    add(&queue, task("service").after(FAR)).await;
    let served = Served::start(&fixture.url, &["--allow-changes"]);
    let mut leases = queue.consumer();
    for (id, url) in [("program", &fixture.url), ("serve", &served.url)] {
        let shown = json(url, &["show", "jobs", "service"]).await;
        assert_eq!(shown["state"], "waiting");
        let add = ["add", "jobs", id, "1"];
        let (lease, _) = tokio::join!(timeout(PATIENCE, leases.next()), json(url, &add));
        lease.unwrap().unwrap().unwrap().ack().await.unwrap();
        assert_eq!(json(url, &["show", "jobs", id]).await["state"], "done");
    }
}

#[tokio::test]
async fn with_no_token_it_answers_only_whoever_has_the_url_that_it_printed() {
    let fixture = filled(Kind::Redis).await;
    let [first, second] = [(); 2].map(|()| Served::start(&fixture.url, &[]));
    assert_eq!(json(&first.url, &["queues"]).await, json!(["jobs"]));
    let (_, address) = first.url.split_once('@').unwrap();
    let (other_login, _) = second.url.split_once('@').unwrap();
    for url in [
        format!("http://{address}"),
        format!("{other_login}@{address}"),
    ] {
        run(&url, &["queues"]).await.assert_fails(6, "password");
    }
}

#[tokio::test]
async fn behind_a_proxy_it_can_do_without_a_login() {
    let fixture = filled(Kind::Sqlite).await;
    let served = Served::start(&fixture.url, &["--no-login"]);
    assert!(served.url.starts_with("http://127.0.0.1:"));
    assert_eq!(json(&served.url, &["queues"]).await, json!(["jobs"]));
    run(&served.url, &["--header", "Host: other.test", "queues"])
        .await
        .assert_fails(6, "localhost");
}

#[tokio::test]
async fn a_token_is_required_once_it_is_set() {
    let fixture = filled(Kind::Redis).await;
    let served = Served::start(&fixture.url, &["--allow-changes", "--token", TOKEN]);
    assert!(!served.url.contains(TOKEN));
    run(&served.url, &["queues"]).await.assert_fails(6, "token");
    run(
        &served.url,
        &["--header", "Authorization: Bearer 0123", "queues"],
    )
    .await
    .assert_fails(6, "token");
    json(
        &served.url,
        &[
            "--header",
            &format!("Authorization: Bearer {TOKEN}"),
            "pause",
            "jobs",
        ],
    )
    .await;
    json(
        &served.url.replace("://", &format!("://any:{TOKEN}@")),
        &["resume", "jobs"],
    )
    .await;
}

/// The store is missing, so nothing would listen even if a check were.
#[tokio::test]
async fn it_needs_a_long_token_to_listen_off_loopback() {
    let serve = ["serve", "--listen", "0.0.0.0:0", "--token", "short"];
    run("sqlite:/missing/shop.db", &serve[..3])
        .await
        .assert_fails(2, "needs a token");
    run(
        "sqlite:/missing/shop.db",
        &[&serve[..3], &["--no-login"]].concat(),
    )
    .await
    .assert_fails(2, "needs a token");
    run("sqlite:/missing/shop.db", &serve)
        .await
        .assert_fails(2, "at least 16");
}
