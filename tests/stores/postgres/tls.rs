//! `sslmode`, `sslrootcert` and client certificates.

use duewheel::tasks::{Error, Store};
use duewheel_support::postgres_server::shared_server;

use super::secure_server::*;
use super::support::*;

/// Whether the server sees a store's connections as encrypted.
async fn is_encrypted(server: &SecureServer, url: &str) -> bool {
    let name = format!("tls-{}", fastrand::u64(..));
    let store = Store::open(&format!("{url}&application_name={name}")).await;
    let store = store.unwrap_or_else(|error| panic!("{url}: {error}"));
    store.now().await.unwrap();
    let sql = format!(
        "select bool_and(ssl) from pg_stat_ssl join pg_stat_activity using (pid) where application_name = '{name}'"
    );
    let answer = server.postgres.sql(&sql);
    assert!(!answer.is_empty(), "{url} has no connection");
    answer == "t"
}

/// The server, by a name that is not in its certificate. `hostaddr` spares the look-up.
fn misnamed(server: &SecureServer) -> String {
    format!(
        "{}?host=other.invalid&hostaddr=127.0.0.1",
        server.postgres.url()
    )
}

#[tokio::test]
async fn every_sslmode_from_prefer_up_encrypts() {
    let server = secure_server();
    let (url, ca) = (server.postgres.url(), server.ca_path());
    assert!(!is_encrypted(server, &format!("{url}?sslmode=disable")).await);
    for url in [
        format!("{url}?"),
        format!("{url}?sslmode=prefer"),
        format!("{url}?sslmode=require"),
        format!("{url}?sslmode=verify-full&sslrootcert={ca}"),
        format!("{url}?ca={ca}"),
        format!("{url}?ssl-mode=VERIFY-FULL&ssl-ca={ca}"),
        format!("{}&sslmode=require&sslrootcert={ca}", misnamed(server)),
        format!("{}&sslmode=verify-ca&sslrootcert={ca}", misnamed(server)),
    ] {
        assert!(is_encrypted(server, &url).await, "{url}");
    }
}

#[tokio::test]
async fn a_certificate_from_another_issuer_or_for_another_name_is_refused() {
    let server = secure_server();
    let (url, ca) = (server.postgres.url(), server.ca_path());
    let other = server.save("other.pem", &authority(certificate_for("ca.invalid")).pem());
    for url in [
        format!("{url}?sslmode=require&sslrootcert={other}"),
        format!("{url}?sslmode=verify-ca&sslrootcert={other}"),
        format!("{url}?sslmode=verify-full&sslrootcert={other}"),
        format!("{url}?sslmode=verify-full"),
        format!("{url}?sslrootcert=system"),
        format!("{url}?sslmode=prefer&sslrootcert={other}"),
        format!("{url}?sslmode=require&sslaccept=strict"),
        format!("{url}?ssl=true&ssl-mode=verify-full"),
        format!("{}&sslmode=verify-full&sslrootcert={ca}", misnamed(server)),
        format!("{}&ca={ca}", misnamed(server)),
    ] {
        assert_refused(&url, Error::is_denied, "invalid peer certificate").await;
    }
}

#[tokio::test]
async fn a_mode_that_demands_tls_never_falls_back_to_plain_text() {
    let (url, ca) = (shared_server().url(), secure_server().ca_path());
    for query in [
        "sslmode=require",
        "sslmode=verify-full",
        "ssl=true",
        "requiressl=1",
        &format!("ca={ca}"),
    ] {
        assert_refused(&format!("{url}?{query}"), Error::is_denied, "TLS").await;
    }
}

#[tokio::test]
async fn a_self_signed_certificate_is_its_own_root_until_it_expires() {
    let server = SecureServer::start_without_tls();
    let serve_until = |year: i32| {
        let mut params = certificate_for("127.0.0.1");
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let own = authority(params);
        let cert = server.save(&format!("{year}.pem"), &own.pem());
        let key = server.save(&format!("{year}.key"), &own.key().serialize_pem());
        server.use_certificate(&cert, &key);
        format!("sslmode=verify-full&sslrootcert={cert}")
    };
    let (url, query) = (server.postgres.url(), serve_until(2200));
    assert!(is_encrypted(&server, &format!("{url}?{query}")).await);
    for url in [
        format!("{}&{query}", misnamed(&server)),
        format!("{url}?ca={}", server.ca_path()),
    ] {
        assert_refused(&url, Error::is_denied, "invalid peer certificate").await;
    }
    assert_refused(
        &format!("{url}?{}", serve_until(2020)),
        Error::is_denied,
        "expired",
    )
    .await;
}

#[tokio::test]
async fn a_client_certificate_logs_in_and_carries_calls_and_wake_ups() {
    let server = secure_server();
    let anonymous = format!("{}?ca={}", server.url_as("machine"), server.ca_path());
    let presenting = |issuer: &Authority, name| {
        let (cert, key) = server.issue(issuer, name);
        format!("{anonymous}&sslcert={cert}&sslkey={key}")
    };
    assert_refused(&anonymous, Error::is_denied, "certificate").await;
    assert_refused(
        &presenting(&server.authority, "shop"),
        Error::is_denied,
        "certificate",
    )
    .await;
    // The server hangs up as it refuses this one, so its reason may be lost.
    let stranger = authority(certificate_for("stranger.invalid"));
    Store::open(&presenting(&stranger, "machine"))
        .await
        .unwrap_err();

    let queue = jobs(&presenting(&server.authority, "machine")).await;
    assert_works(&queue, "a").await;
    assert_announced(&queue, &queue).await;
}

#[tokio::test]
async fn prefer_and_allow_try_the_other_way_if_the_server_has_no_rule_for_the_first() {
    let server = secure_server();
    for (user, mode, encrypts) in [
        ("plain", "prefer", false),
        ("private", "allow", true),
        ("postgres", "allow", false),
    ] {
        let url = format!("{}?sslmode={mode}", server.url_as(user));
        assert_eq!(is_encrypted(server, &url).await, encrypts, "{url}");
    }
    for (user, mode) in [("plain", "require"), ("private", "disable")] {
        let url = format!("{}?sslmode={mode}", server.url_as(user));
        assert_refused(&url, Error::is_denied, "pg_hba.conf").await;
    }
}

#[tokio::test]
async fn a_certificate_that_rustls_cannot_verify_serves_only_where_nothing_is_checked() {
    let server = SecureServer::start_without_tls();
    let (url, ca) = (server.url_as(&format!("shop:{PASSWORD}")), server.ca_path());
    let names = Some("subjectAltName=IP:127.0.0.1");
    let old_tls = format!("{url}?ssl_max_protocol_version=TLSv1.2");
    for (key, extensions, naming) in [
        ("rsa:2048", None, "X.509 v1"),
        ("rsa-pss", names, "RSA-PSS"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", names, "P-521"),
    ] {
        let (cert, key) = server.issue_with_openssl("127.0.0.1", key, extensions);
        server.use_certificate(&cert, &key);
        for query in ["sslmode=require", ""] {
            assert!(
                is_encrypted(&server, &format!("{url}?{query}")).await,
                "{naming}"
            );
        }
        for query in [
            &format!("ca={ca}"),
            &format!("sslrootcert={ca}"),
            "channel_binding=require",
        ] {
            assert_refused(&format!("{url}?{query}"), Error::is_denied, naming).await;
        }
    }
    // Under TLS 1.2 a P-521 key fails the handshake itself.
    assert!(!is_encrypted(&server, &old_tls).await);
    assert_refused(
        &format!("{old_tls}&sslmode=require"),
        Error::is_denied,
        "P-521",
    )
    .await;
}

#[tokio::test]
async fn a_client_certificate_from_the_postgresql_manuals_recipe_logs_in() {
    let server = secure_server();
    let (cert, key) = server.issue_with_openssl("machine", "rsa:2048", None);
    let url = format!("{}?sslcert={cert}&sslkey={key}", server.url_as("machine"));
    assert!(is_encrypted(server, &url).await);
    assert_refused(
        &format!("{url}&sslcertmode=disable"),
        Error::is_denied,
        "certificate",
    )
    .await;
}
