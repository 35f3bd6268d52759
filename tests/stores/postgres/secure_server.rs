//! A server with TLS and real logins.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::LazyLock;

use duewheel_support::postgres_server::{Postgres, give_to_server};
use duewheel_support::wait::wait_until;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// The password of `shop`, percent-encoded.
pub const PASSWORD: &str = "hunter2%40%3A%2F%3F%23%25%26+%20%27%5C%C3%A9";
pub const PLAIN_PASSWORD: &str = r"hunter2@:/?#%&+ '\é";

/// `plain` may not use TLS, and `private` must. `shop` and `expiring` log in by password,
/// `machine` by certificate, and `postgres` with neither.
const ACCESS: &str = "local all all trust\nhost all postgres 127.0.0.1/32 trust\n\
    host all shop,expiring 127.0.0.1/32 scram-sha-256\nhostssl all machine 127.0.0.1/32 cert\n\
    hostnossl all plain 127.0.0.1/32 trust\nhostssl all private 127.0.0.1/32 trust\n";

pub type Authority = CertifiedIssuer<'static, KeyPair>;

pub struct SecureServer {
    pub postgres: Postgres,
    pub authority: Authority,
}

/// Its certificate is for 127.0.0.1.
pub fn secure_server() -> &'static SecureServer {
    static SERVER: LazyLock<SecureServer> = LazyLock::new(SecureServer::start);
    &SERVER
}

pub fn certificate_for(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub fn authority(mut params: CertificateParams) -> Authority {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

impl SecureServer {
    fn start() -> Self {
        let server = Self::start_without_tls();
        let (cert, key) = server.issue(&server.authority, "127.0.0.1");
        server.use_certificate(&cert, &key);
        server
    }

    pub fn start_without_tls() -> Self {
        let postgres = Postgres::start("password_encryption = scram-sha-256");
        postgres.sql(duewheel::postgres::SCHEMA_SQL);
        postgres.sql(
            r"create role shop login superuser password 'hunter2@:/?#%&+ ''\é';
              create role machine login superuser;
              create role plain login superuser;
              create role private login superuser",
        );
        let authority = authority(certificate_for("ca.invalid"));
        let server = Self {
            postgres,
            authority,
        };
        server.save("data/pg_hba.conf", ACCESS);
        server
    }

    /// Returns once new connections get it.
    pub fn use_certificate(&self, cert: &str, key: &str) {
        let ca = self.save("ca.pem", &self.authority.pem());
        let config = format!(
            "ssl = on\nssl_ca_file = '{ca}'\nssl_cert_file = '{cert}'\nssl_key_file = '{key}'"
        );
        self.save("data/postgresql.auto.conf", &config);
        self.postgres.sql("select pg_reload_conf()");
        wait_until("it has reloaded", || {
            self.postgres.sql("show ssl_cert_file") == cert
        });
    }

    /// Gives the file's path.
    pub fn save(&self, name: &str, contents: &str) -> String {
        let path = self.postgres.directory.path().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        give_to_server(&path);
        path.display().to_string()
    }

    /// Gives the paths of a new certificate and of its key.
    pub fn issue(&self, authority: &Authority, name: &str) -> (String, String) {
        let (key, file) = (KeyPair::generate().unwrap(), fastrand::u64(..));
        let certificate = certificate_for(name).signed_by(&key, authority).unwrap();
        (
            self.save(&format!("{file}.pem"), &certificate.pem()),
            self.save(&format!("{file}.key"), &key.serialize_pem()),
        )
    }

    /// As `issue`, by the recipe in PostgreSQL's manual. With no extensions, OpenSSL before 3.2 makes
    /// that X.509 v1. `key` is the kind of key, as the arguments of `-newkey`.
    pub fn issue_with_openssl(
        &self,
        name: &str,
        key: &str,
        extensions: Option<&str>,
    ) -> (String, String) {
        let file = fastrand::u64(..);
        let [cert, key_file, request] =
            ["pem", "key", "csr"].map(|end| self.save(&format!("{file}.{end}"), ""));
        let ca = self.save(
            &format!("{file}.ca"),
            &(self.authority.pem() + &self.authority.key().serialize_pem()),
        );
        let openssl = |arguments: &str| {
            let output = Command::new("openssl")
                .args(arguments.split_whitespace())
                .output();
            output.is_ok_and(|output| output.status.success())
        };
        assert!(openssl(&format!(
            "req -new -nodes -newkey {key} -keyout {key_file} -out {request} -subj /CN={name}"
        )));
        let sign = format!("-in {request} -days 365 -CA {ca} -CAkey {ca} -out {cert}");
        assert!(match extensions {
            Some(text) => openssl(&format!(
                "x509 -req {sign} -extfile {}",
                self.save("extensions", text)
            )),
            None =>
                openssl(&format!("req -x509v1 {sign}")) || openssl(&format!("x509 -req {sign}")),
        });
        (cert, key_file)
    }

    pub fn ca_path(&self) -> String {
        self.postgres
            .directory
            .path()
            .join("ca.pem")
            .display()
            .to_string()
    }

    pub fn url_as(&self, login: &str) -> String {
        format!(
            "postgres://{login}@127.0.0.1:{}/postgres",
            self.postgres.port
        )
    }
}
