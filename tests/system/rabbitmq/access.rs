//! Credentials, vhosts, permissions and TLS.

use std::path::Path;

use duewheel::rabbitmq::{Error, RabbitQueue, remove_topology};

use super::support::{
    SHARED, Site, TLS_PORT, assert_fails, ms, next, soon, take, write_certificates,
};

async fn open(url: &str) -> Result<RabbitQueue<u32>, Error> {
    soon(RabbitQueue::open(url, "never-declared")).await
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

fn tls_url(host: &str, ca_directory: &Path) -> String {
    let ca = ca_directory.join("ca.pem");
    format!("amqps://{host}:{}/?cacertfile={}", *TLS_PORT, ca.display())
}

#[tokio::test]
async fn messages_go_over_tls_with_a_private_ca() {
    let mut site = Site::new().await;
    site.url = tls_url("127.0.0.1", SHARED.directory.path());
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
        assert_fails(open(&url).await, Error::is_unavailable, words);
    }
}
