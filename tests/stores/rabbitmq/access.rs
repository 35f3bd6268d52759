//! Credentials, vhosts, permissions and TLS.

use std::fs;
use std::path::Path;

use duewheel::rabbitmq::{Error, Options, RabbitQueue, remove_topology};
use duewheel_support::wait::{PATIENCE, within};
use futures::StreamExt;

use super::support::{
    HOUR, MAX_MESSAGE_SIZE, NOW, SHARED, Site, TLS_PORT, assert_fails, ms, next, take,
    write_certificates,
};

async fn open(url: &str) -> Result<RabbitQueue<u32>, Error> {
    within(PATIENCE, RabbitQueue::open(url, "never-declared")).await
}

#[tokio::test]
async fn bad_credentials_or_an_unknown_vhost_are_denied_without_showing_the_password() {
    let at = format!("127.0.0.1:{}", SHARED.port);
    let refused = open(&format!("amqp://guest:hunter2@{at}")).await;
    assert!(!format!("{refused:?}").contains("hunter2"), "{refused:?}");
    assert_fails(refused, Error::is_denied, "password");
    let refused = open(&format!("amqp://{at}/absent")).await;
    assert_fails(refused, Error::is_denied, "vhost");
}

#[tokio::test]
async fn awkward_names_work_with_only_the_documented_permissions() {
    let (user, password, vhost) = ("shop@é: +", "p/ss@:#?%2F +é", "eu/shop é+%");
    let url = format!(
        "amqp://shop%40%C3%A9%3A%20+:p%2Fss%40%3A%23%3F%252F%20+%C3%A9@127.0.0.1:{}/{}",
        SHARED.port, "eu%2Fshop%20%C3%A9+%25",
    );
    let permit = |pattern| {
        SHARED.control(&[
            "set_permissions",
            "-p",
            vhost,
            user,
            pattern,
            pattern,
            pattern,
        ]);
    };
    SHARED.control(&["add_vhost", vhost]);
    SHARED.control(&["add_user", user, password]);
    permit("^other");
    assert_fails(open(&url).await, Error::is_denied, "permission");

    permit(r"^duewheel\.");
    let name = format!("{:.<127}", "é #*/\"'");
    assert_eq!(name.len(), 128);
    let queue = RabbitQueue::open(&url, &name).await.unwrap();
    let mut due = queue.consumer();
    assert!(!format!("{queue:?} {due:?}").contains("p/ss"));
    queue.publish(&7_u32, ms(20)).await.unwrap();
    next(&mut due).await.retry_after(ms(20)).await.unwrap();
    next(&mut due).await.bury("no").await.unwrap();
    queue.close().await.unwrap();
    remove_topology(&url, &name).await.unwrap();
}

#[tokio::test]
async fn only_a_message_that_was_not_stored_is_denied() {
    let permit = |write| {
        SHARED.control(&[
            "set_permissions",
            "-p",
            "partly",
            "guest",
            ".*",
            write,
            ".*",
        ]);
    };
    SHARED.control(&["add_vhost", "partly"]);
    permit(".*");
    let site = Site::connect(format!("{}/partly", SHARED.url()), "partly").await;
    let queue = site.open().await;
    permit("ready$");
    let (allowed, refused) = tokio::join!(queue.publish(&1, NOW), queue.publish(&2, HOUR));
    assert_fails(refused, Error::is_denied, "level-10");
    assert!(allowed.err().is_none_or(|error| error.is_unavailable()));
}

#[tokio::test]
async fn a_vhost_at_its_limits_is_full_and_a_connection_is_waited_for() {
    SHARED.control(&["add_vhost", "small"]);
    SHARED.control(&["set_permissions", "-p", "small", "guest", ".*", ".*", ".*"]);
    let limit = |limits| SHARED.control(&["set_vhost_limits", "-p", "small", limits]);
    limit(r#"{"max-connections": 1, "max-queues": 2}"#);
    let url = format!("{}/small", SHARED.url());
    let other = lapin::Connection::connect(&url, Default::default());
    let other = other.await.unwrap();
    // The broker counts the connection before it answers this.
    other.create_channel().await.unwrap();

    let impatient = Options::default().timeout(ms(2000)).max_payload(8 << 20);
    let open_impatient = || RabbitQueue::<String>::open_with(&url, "limited", impatient.clone());
    assert_fails(
        open_impatient().await,
        Error::is_full,
        "connection limit (1)",
    );

    let leaving = async {
        tokio::time::sleep(ms(300)).await;
        other.close(200, "".into()).await.unwrap();
    };
    let (refused, ()) = tokio::join!(RabbitQueue::<u32>::open(&url, "limited"), leaving);
    for words in ["queue limit", "(2)", "needs 60 queues", "remove_topology"] {
        assert_fails(refused.clone(), Error::is_full, words);
    }

    limit(r#"{"max-queues": 60}"#);
    RabbitQueue::<u32>::open(&url, "limited").await.unwrap();
    let queue = open_impatient().await.unwrap();
    limit(r#"{"max-connections": 0}"#);
    // The broker answers an oversized message by closing the channel, so the next must reconnect.
    let oversized = queue.publish(&"x".repeat(MAX_MESSAGE_SIZE), NOW).await;
    assert_fails(oversized, Error::is_invalid_input, "too large");
    let (empty, mut due) = (String::new(), queue.consumer());
    let (published, consumed) = tokio::join!(queue.publish(&empty, NOW), due.next());
    assert_fails(published, Error::is_full, "connection limit (0)");
    assert_fails(consumed.unwrap(), Error::is_full, "connection limit (0)");
}

fn tls_url(host: &str, ca_directory: &Path) -> String {
    let ca = ca_directory.join("ca.pem");
    format!("amqps://{host}:{}/?cacertfile={}", *TLS_PORT, ca.display())
}

#[tokio::test]
async fn messages_go_over_tls_with_a_private_ca() {
    let mut site = Site::new().await;
    // A `+` in a path is not a space.
    let directory = tempfile::TempDir::with_prefix("a+b").unwrap();
    let ca = SHARED.directory.path().join("ca.pem");
    fs::copy(ca, directory.path().join("ca.pem")).unwrap();
    site.url = tls_url("127.0.0.1", directory.path());
    let queue = site.open().await;
    queue.publish(&7, ms(20)).await.unwrap();
    assert_eq!(take(&mut queue.consumer()).await, (7, 1));
    site.assert_drained(queue).await;
}

#[tokio::test]
async fn a_certificate_from_another_ca_or_for_another_name_is_refused() {
    let other = tempfile::tempdir().unwrap();
    write_certificates(other.path());
    for url in [
        format!("amqps://127.0.0.1:{}", *TLS_PORT),
        tls_url("127.0.0.1", other.path()),
        tls_url("localhost", SHARED.directory.path()),
    ] {
        let words = "invalid peer certificate";
        assert_fails(open(&url).await, Error::is_denied, words);
    }
}

/// The broker checks a client certificate if it is given one.
#[tokio::test]
async fn a_client_certificate_is_presented() {
    let (ours, other) = (SHARED.directory.path(), tempfile::tempdir().unwrap());
    write_certificates(other.path());
    let connect = async |[cert, key]: [&str; 2], directory: &Path| {
        let (port, ours, directory) = (*TLS_PORT, ours.display(), directory.display());
        let url = format!(
            "amqps://127.0.0.1:{port}?ca={ours}/ca.pem\
             &{cert}={directory}/client.pem&{key}={directory}/client.key"
        );
        within(PATIENCE, remove_topology(&url, "never-declared")).await
    };
    for names in [["cert", "key"], ["certfile", "keyfile"]] {
        connect(names, ours).await.unwrap();
        // The broker resets the connection, which now and then overtakes its reason.
        let mut refused = connect(names, other.path()).await;
        for _ in 0..20 {
            if refused.as_ref().is_err_and(Error::is_unavailable) {
                refused = connect(names, other.path()).await;
            }
        }
        assert_fails(refused, Error::is_denied, "TLS");
    }
}
