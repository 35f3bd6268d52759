//! A private RabbitMQ node. `DUEWHEEL_RABBITMQ_SBIN` names the `sbin` folder of another build,
//! whose Erlang must then be on the PATH.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::server::{Process, free_port};
use crate::wait::wait_until;

/// Debian's wrappers in /usr/sbin would switch to the system's user and node.
const DEBIAN_SBIN: &str = "/usr/lib/rabbitmq/bin";
const ON_LOOPBACK: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}";
/// Schedulers that spin while idle would starve everything else on a small machine.
const NO_SPINNING: &str = "+sbwt none +sbwtdcpu none +sbwtdio none";

pub struct Rabbit {
    pub port: u16,
    pub process: Option<Process>,
    _epmd: Process,
    epmd_port: u16,
    distribution_port: u16,
    pub directory: TempDir,
}

impl Rabbit {
    /// `config` is lines of `rabbitmq.conf`. It takes several seconds.
    pub fn start(config: &str) -> Self {
        Self::start_with(|_| config.to_owned())
    }

    /// As docs/rabbitmq.md advises. By default, what falls due during a restart can wait 6 minutes.
    pub fn start_with_quick_retries() -> Self {
        Self::start_with(|directory| {
            let config = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}].";
            fs::write(directory.join("advanced.config"), config).unwrap();
            String::new()
        })
    }

    /// `prepare` may write files such as `advanced.config` in the node's directory, and returns
    /// the lines of `rabbitmq.conf`.
    pub fn start_with(prepare: impl FnOnce(&Path) -> String) -> Self {
        let directory = TempDir::new().unwrap();
        let config = prepare(directory.path());
        let [port, epmd_port, distribution_port] = [(); 3].map(|()| free_port());
        let config = format!("listeners.tcp.1 = 127.0.0.1:{port}\n{config}\n");
        for (file, text) in [
            ("rabbitmq.conf", &*config),
            ("plugins", "[].\n"),
            ("env.conf", ""),
        ] {
            fs::write(directory.path().join(file), text).unwrap();
        }
        let mut epmd = Command::new("epmd");
        epmd.args(["-address", "127.0.0.1", "-port", &epmd_port.to_string()]);
        let mut rabbit = Self {
            port,
            process: None,
            _epmd: Process::start(&mut epmd, directory.path()),
            epmd_port,
            distribution_port,
            directory,
        };
        rabbit.restart();
        rabbit
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
        // The VM is not our own child, so only its port shows that it has gone.
        wait_until("RabbitMQ ends", || {
            TcpStream::connect(("127.0.0.1", self.port)).is_err()
        });
    }

    /// On the same ports and files. Returns once it accepts connections.
    pub fn restart(&mut self) {
        self.kill();
        let (directory, port) = (self.directory.path(), self.port);
        let log = File::create(directory.join("output")).unwrap();
        let mut command = self.program("rabbitmq-server");
        command.stderr(log.try_clone().unwrap()).stdout(log);
        let process = self.process.insert(Process::start(&mut command, directory));
        process.wait_for_port(port, &directory.join("output"));
    }

    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.port)
    }

    /// Runs `rabbitmqctl` on this node, which takes about a second.
    #[track_caller]
    pub fn control(&self, arguments: &[&str]) -> String {
        let output = self
            .program("rabbitmqctl")
            .arg("--silent")
            .args(arguments)
            .output();
        let output = output.unwrap();
        assert!(output.status.success(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn program(&self, name: &str) -> Command {
        let sbin = std::env::var_os("DUEWHEEL_RABBITMQ_SBIN").unwrap_or(DEBIAN_SBIN.into());
        let path = |file| self.directory.path().join(file);
        let erlang_arguments = format!("{ON_LOOPBACK} {NO_SPINNING}");
        let mut command = Command::new(PathBuf::from(sbin).join(name));
        command
            .current_dir(self.directory.path())
            .env("HOME", self.directory.path())
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", self.epmd_port.to_string())
            .env("RABBITMQ_NODENAME", format!("n{}@localhost", self.port))
            .env("RABBITMQ_DIST_PORT", self.distribution_port.to_string())
            .env("RABBITMQ_CONF_ENV_FILE", path("env.conf"))
            .env("RABBITMQ_CONFIG_FILE", path("rabbitmq.conf"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", path("advanced.config"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", path("plugins"))
            .env("RABBITMQ_MNESIA_BASE", path("data"))
            .env("RABBITMQ_LOG_BASE", path("log"))
            .env("RABBITMQ_PID_FILE", path("pid"))
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", &erlang_arguments)
            .env("RABBITMQ_CTL_ERL_ARGS", &erlang_arguments);
        command
    }
}
