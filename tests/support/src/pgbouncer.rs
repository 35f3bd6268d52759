//! A private PgBouncer in transaction mode.

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

use crate::postgres_server::{as_server, give_to_server};
use crate::server::{Process, free_port};

/// Its one user is `postgres`, whose password is `secret`.
pub struct PgBouncer {
    pub port: u16,
    _process: Process,
    _directory: TempDir,
}

impl PgBouncer {
    /// `config` is lines of its `[pgbouncer]` section. By default it has fewer connections to the
    /// server than one store opens.
    pub fn start(server_port: u16, config: &str) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let root = directory.path();
        give_to_server(root);
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={server_port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = md5\nauth_file = users\n\
             pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n{config}\n"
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

    pub fn url(&self, database: &str) -> String {
        format!(
            "postgres://postgres@127.0.0.1:{}/{database}?password=secret",
            self.port
        )
    }
}
