//! Runs the program, and gives it stores and admins to talk to.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use duewheel::admin::{Admin, Login};
use duewheel::tasks::Store;
use duewheel_support::example::build_program;
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::put_in_every_state;
use serde_json::Value;
use tokio::net::TcpListener;

pub static PROGRAM: LazyLock<PathBuf> = LazyLock::new(build_program);

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn command(url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(&*PROGRAM);
    command
        .env_clear()
        .env("DUEWHEEL_URL", url)
        .args(arguments)
        .stdin(Stdio::null());
    command
}

pub async fn run(url: &str, arguments: &[&str]) -> Ran {
    let output = tokio::process::Command::from(command(url, arguments)).output();
    let output = output.await.unwrap();
    Ran {
        code: output.status.code().unwrap(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

/// What a command that succeeds prints with `--json`.
pub async fn json(url: &str, arguments: &[&str]) -> Value {
    let ran = run(url, &[&["--json"], arguments].concat()).await;
    assert_eq!((ran.code, &*ran.err), (0, ""), "{arguments:?}");
    serde_json::from_str(&ran.out).unwrap()
}

impl Ran {
    #[track_caller]
    pub fn assert_fails(&self, code: i32, naming: &str) {
        assert!(self.code == code && self.err.contains(naming), "{self:?}");
    }
}

/// A store whose queue `jobs` has a task in each state, named after it.
pub async fn filled(kind: Kind) -> Fixture {
    let fixture = Fixture::open(kind).await;
    put_in_every_state(&fixture.jobs().await).await;
    fixture
}

/// Serves until the test ends, and gives the URL of its root.
pub async fn serve(app: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

/// The URL of an admin that allows changes.
pub async fn mount(store: &Store) -> String {
    let admin = Admin::new(store.clone(), Login::external()).allow_changes();
    serve(axum::Router::new().nest_service("/admin", admin)).await + "/admin"
}
