//! PgBouncer in transaction mode, where LISTEN succeeds and then hears nothing.

use std::fs::{self, File};
use std::path::Path;

use duewheel::tasks::Error;
use duewheel_support::postgres_server::{Database, as_server, give_to_server, shared_server};
use duewheel_support::server::{Process, free_port};
use futures::future::join_all;
use tempfile::TempDir;

use super::support::*;

struct PgBouncer {
    port: u16,
    _process: Process,
    _directory: TempDir,
}

impl PgBouncer {
    /// It has fewer connections to the server than one store opens.
    fn start() -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let root = directory.path();
        give_to_server(root);
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = md5\nauth_file = users\n\
             pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n",
            shared_server().port
        );
        fs::write(root.join("config"), config).unwrap();
        fs::write(root.join("users"), "\"postgres\" \"secret\"\n").unwrap();
        // Debian's is not on an ordinary user's PATH.
        let debian = Some(Path::new("/usr/sbin/pgbouncer")).filter(|path| path.exists());
        let mut command = as_server(debian.unwrap_or(Path::new("pgbouncer")).into(), root);
        let log = root.join("log");
        command.arg("config").stderr(File::create(&log).unwrap());
        let mut process = Process::start(&mut command, root);
        process.wait_for_port(port, &log);
        Self {
            port,
            _process: process,
            _directory: directory,
        }
    }

    fn url(&self, database: &Database) -> String {
        format!("{}?password=secret", url_at(self.port, &database.name))
    }
}

#[tokio::test]
async fn instances_install_the_schema_and_work_through_a_pooler() {
    let (pooler, database) = (PgBouncer::start(), Database::create());
    // This makes each statement a transaction of three messages, which the pooler must keep together.
    let name = &database.name;
    database.sql(&format!(
        "alter database {name} set default_transaction_isolation = serializable"
    ));
    let url = pooler.url(&database);
    let queues = join_all([jobs(&url), jobs(&url), jobs(&url)]).await;
    join_all(queues.iter().enumerate().map(async |(instance, queue)| {
        for number in 0..20 {
            queue
                .add(task(&format!("{instance}-{number}")))
                .await
                .unwrap();
            queue.claim().await.unwrap().unwrap().ack().await.unwrap();
        }
    }))
    .await;
    assert_eq!(queues[0].counts().await.unwrap().done, 60);
}

#[tokio::test]
async fn a_consumer_behind_a_pooler_gets_its_tasks_and_warns_once() {
    let consumer = logging_consumer().await;
    let (pooler, database) = (PgBouncer::start(), Database::create());
    let producer = jobs(&database.url()).await;
    let mut child = consumer.spawn(&format!("{}&{HASTY}", pooler.url(&database)));
    let mut log = Vec::new();
    read_until(&mut child, &mut log, "set listen_url");
    for id in ["a", "b", "c"] {
        producer.add(task(id)).await.unwrap();
        read_until(&mut child, &mut log, &format!("done {id}"));
    }
    log.retain(|line| line.contains("listen_url"));
    assert!(log.len() == 1 && log[0].contains("WARN"), "{log:#?}");
}

#[tokio::test]
async fn listen_url_restores_wake_ups_behind_a_pooler() {
    let (pooler, database) = (PgBouncer::start(), Database::create());
    let url = pooler.url(&database);
    let queue = jobs(&format!("{url}&listen_url={}", database.url())).await;
    assert_announced(&queue, &jobs(&url).await).await;
}

#[tokio::test]
async fn a_password_that_the_pooler_refuses_is_not_an_outage() {
    let pooler = PgBouncer::start();
    let url = format!("{}?password=hunter2", url_at(pooler.port, "postgres"));
    assert_refused(&url, Error::is_denied, "authentication failed").await;
}
