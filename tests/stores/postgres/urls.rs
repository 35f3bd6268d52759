//! The forms of a URL. Each names the test's own server: `settings.rs` tests the defaults.

use duewheel::tasks::{Error, State};
use duewheel_support::postgres_server::{Database, shared_server};

use super::support::*;

#[tokio::test]
async fn every_spelling_reaches_the_same_database() {
    let server = shared_server();
    server.sql(r#"create database "my shop=é""#);
    let (port, name) = (server.port, "my%20shop%3D%C3%A9");
    let sockets = server.directory.path().display().to_string();
    let plain = server.url_of(name);
    jobs(&plain).await.add(task("a")).await.unwrap();
    for url in [
        format!("postgresql://postgres@127.0.0.1:{port}/{name}"),
        format!(" PostgreSQL://postgres:@127.0.0.1:{port}/{name}?\r\n"),
        format!("postgres://?host=127.0.0.1&port={port}&user=postgres&dbname={name}"),
        format!("postgres://postgres@/{name}?hostaddr=127.0.0.1&port={port}"),
        format!("postgres://postgres@/{name}?host={sockets}&port={port}&sslmode=require"),
        format!(
            "postgres://postgres@{}:{port}/{name}",
            sockets.replace('/', "%2F")
        ),
        format!("postgres://postgres@/{name}?host={sockets}/none,{sockets}&port={port}"),
        format!("{plain}?target_session_attrs=read-write&connect_timeout=10&keepalives_idle=30&"),
        format!("{plain}?options=-c%20search_path%3Dshop&application_name=it's"),
        format!("{plain}?gssencmode=disable&client_encoding=LATIN1&keepalives_count=3&sslsni=0"),
        format!("{plain}?schema=public&pgbouncer=true&connection_limit=1&ssl=false"),
        format!(
            "{plain}?statement-cache-capacity=0&options[search_path]=a,%20b&options=-cjit%3Doff"
        ),
        format!("{plain}?sslmode=disable&sslrootcert={sockets}/none.pem"),
    ] {
        assert_eq!(
            state(&jobs(&url).await, "a").await,
            Some(State::Due),
            "{url}"
        );
    }
}

#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    let database = Database::create();
    let (host, name) = (
        format!("127.0.0.1:{}", shared_server().port),
        &database.name,
    );
    let good = format!("postgres://postgres:hunter2@{host}/{name}");
    let sockets = shared_server().directory.path().display();
    let addresses = [
        (
            format!("postgres:postgres:hunter2@{host}"),
            "postgres://USER",
        ),
        (
            format!("postgres://postgres:hunter2@127.0.0.1@{host}"),
            "percent-encode",
        ),
        (
            format!("postgres://postgres:hunter2?x@{host}"),
            "percent-encode",
        ),
        (
            "postgres://postgres:hunter2@127.0.0.1:99999".to_owned(),
            "PORT",
        ),
        (format!("{good}&password=hunter2"), "follow a ?"),
        (format!("{good};password=hunter2"), "follow a ?"),
        (format!("{good}_missing"), "no such database"),
    ];
    let queries = [
        ("hunter2", "NAME=VALUE"),
        ("pasword=hunter2", "the parameters are"),
        ("shema=public", "\"shema\" is unknown"),
        ("password=a&hunter2=b", "the parameters are"),
        ("gssencmode=require", "gssencmode"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("requirepeer=postgres", "requirepeer"),
        ("sslcrl=revoked.pem", "sslcrl"),
        ("sslcertmode=require", "sslcertmode"),
        ("ssl=true&sslmode=disable", "contradicts"),
        (
            "ssl_max_protocol_version=TLSv1.1",
            "ssl_max_protocol_version",
        ),
        (
            "ssl_min_protocol_version=TLSv1.3&ssl_max_protocol_version=TLSv1.2",
            "minimum",
        ),
        ("options[work_mem]=plenty", "options"),
        ("password=hunter2&password=hunter2", "twice"),
        ("port=hunter2", "port"),
        ("port=0", "port"),
        ("host=127.0.0.1,", "empty"),
        ("host=127.0.0.1,127.0.0.1&hostaddr=127.0.0.1", "differ"),
        ("hostaddr=hunter2", "hostaddr"),
        ("timeout_ms=1", "at least 10"),
        ("connect_timeout=5s", "connect_timeout"),
        ("channel_binding=hunter2", "channel_binding"),
        ("target_session_attrs=standby", "writable"),
        ("options=-c%20no_such_setting%3D1", "options"),
        ("options=-c%20work_mem%3Dplenty", "options"),
        ("sslmode=true", "verify-full"),
        ("sslmode=verify-ca", "sslrootcert"),
        ("sslmode=disable&sslrootcert=system", "would not check"),
        (&format!("sslrootcert={sockets}/none.pem"), "none.pem"),
        ("sslcert=client.pem", "together"),
        (&format!("listen_url=redis://:hunter2@{host}"), "listen_url"),
        (
            &format!("listen_url={good}%3Flisten_url={good}"),
            "listen_url",
        ),
    ]
    .map(|(query, naming)| (format!("{good}?{query}"), naming));
    for (url, naming) in addresses.into_iter().chain(queries) {
        assert_refused(&url, Error::is_invalid_input, naming).await;
    }
}
