//! `PG*` variables, password files and services. Each case names the test's own server, by its URL or
//! its variables, and runs in a child process.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use duewheel::tasks::Store;
use duewheel_support::child::{Role, say};

use super::secure_server::{PASSWORD, PLAIN_PASSWORD, secure_server};

/// Says who the server takes it for, or why it could not open the store.
async fn opener() -> Role {
    Role::declare("opener", async |url| match Store::open(&url).await {
        Ok(store) => {
            store.now().await.unwrap();
            say("open");
            std::future::pending().await
        }
        Err(error) => say(format!("{:?}: {error}", error.kind())),
    })
    .await
}

/// `USER|DATABASE|IS_ENCRYPTED` as the server sees them, or the error.
fn open(opener: &Role, url: &str, variables: &[(&str, &str)]) -> String {
    let (server, name) = (&secure_server().postgres, fastrand::u64(..).to_string());
    let home = server.directory.path().to_str().unwrap();
    let variables = [&[("PGAPPNAME", &*name), ("HOME", home)], variables].concat();
    let mut child = opener.spawn_with_environment(url, &variables);
    match child.line() {
        line if line == "open" => server.sql(&format!(
            "select distinct usename, datname, ssl from pg_stat_ssl join pg_stat_activity using (pid)
             where application_name = '{name}'"
        )),
        error => {
            assert!(!error.contains("hunter2"), "{error}");
            error
        }
    }
}

#[tokio::test]
async fn variables_fill_in_what_the_url_leaves_out_and_override_nothing() {
    let (opener, server) = (opener().await, secure_server());
    server.postgres.sql("create database chosen");
    let (port, ca) = (server.postgres.port.to_string(), server.ca_path());
    let all = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port),
        ("PGUSER", "shop"),
        ("PGPASSWORD", PLAIN_PASSWORD),
        ("PGDATABASE", "chosen"),
        ("PGSSLMODE", "disable"),
    ];
    for (url, expected) in [
        ("postgres://", "shop|chosen|f"),
        ("postgres://127.0.0.1", "shop|chosen|f"),
        (
            "postgres://postgres@/postgres?ssl=true",
            "postgres|postgres|t",
        ),
        (&format!("postgres://?ca={ca}"), "shop|chosen|t"),
    ] {
        assert_eq!(open(&opener, url, &all), expected, "{url}");
    }
    let url = server.url_as(&format!("shop:{PASSWORD}"));
    let wrong = [("PGPASSWORD", "wrong"), ("PGPORT", "0"), ("PGSSLMODE", "")];
    assert_eq!(open(&opener, &url, &wrong), "shop|postgres|t");
}

#[tokio::test]
async fn a_variable_that_demands_security_is_honoured_or_refused_by_name() {
    let (opener, server) = (opener().await, secure_server());
    let (url, ca) = (server.postgres.url(), server.ca_path());
    let checking = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", &ca)];
    assert_eq!(open(&opener, &url, &checking), "postgres|postgres|t");
    for (variable, value, kind, naming) in [
        (
            "PGSSLMODE",
            "verify-full",
            "Denied",
            "invalid peer certificate",
        ),
        ("PGCHANNELBINDING", "require", "Denied", "channel binding"),
        ("PGSSLMODE", "hunter2", "InvalidInput", "PGSSLMODE"),
        ("PGGSSENCMODE", "require", "InvalidInput", "PGGSSENCMODE"),
        ("PGREQUIREAUTH", "md5", "InvalidInput", "PGREQUIREAUTH"),
        ("PGSERVICE", "unknown", "InvalidInput", "PGSERVICE"),
    ] {
        let error = open(&opener, &url, &[(variable, value)]);
        assert!(error.starts_with(kind) && error.contains(naming), "{error}");
    }
}

#[tokio::test]
async fn a_private_password_file_gives_the_first_line_that_matches() {
    let (opener, server) = (opener().await, secure_server());
    let (url, port) = (server.url_as("shop"), server.postgres.port);
    let password = PLAIN_PASSWORD.replace('\\', r"\\").replace(':', r"\:");
    let lines = format!(
        "# A comment\nother:*:*:*:wrong\n*:1:*:*:wrong\n*:*:other:*:wrong\n*:*:*:\\*:wrong\n*:*:*:shop\n\
         127.0.0.1:{port}:*:shop:{password}\r\n*:*:*:*:wrong\n"
    );
    let home = server.postgres.directory.path().join("home");
    fs::create_dir(&home).unwrap();
    let file = server.save("home/.pgpass", &lines);
    for variable in [("HOME", home.to_str().unwrap()), ("PGPASSFILE", &file)] {
        assert_eq!(open(&opener, &url, &[variable]), "shop|postgres|t");
    }
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    let error = open(&opener, &url, &[("PGPASSFILE", &file)]);
    assert!(error.contains("password missing"), "{error}");
}

#[tokio::test]
async fn a_service_comes_after_the_url_and_before_the_variables() {
    let (opener, server) = (opener().await, secure_server());
    let services = format!(
        "[other]\nsslmode=require\n[shop]\n# A comment\nuser=shop\npassword={PLAIN_PASSWORD}\n\
         dbname=missing\nkeepalives_count=3\n[last]\nsslmode=require\n"
    );
    let variables = [
        ("PGSERVICEFILE", &*server.save("services", &services)),
        ("PGSERVICE", "shop"),
        ("PGUSER", "postgres"),
        ("PGSSLMODE", "disable"),
    ];
    assert_eq!(
        open(&opener, &server.url_as(""), &variables),
        "shop|postgres|f"
    );
}
