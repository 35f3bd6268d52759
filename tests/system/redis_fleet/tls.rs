//! `rediss://`, with a private CA.

use std::fs;

use duewheel::tasks::Store;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::support::Sleeper;
use crate::redis_server::Redis;
use crate::server::free_port;

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test CA");
        Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            directory: TempDir::new().unwrap(),
        }
    }

    /// Returns the file's path.
    fn save(&self, name: &str, pem: String) -> String {
        let path = self.directory.path().join(name);
        fs::write(&path, pem).unwrap();
        path.display().to_string()
    }

    /// A server that speaks only TLS, with a certificate for `name`.
    fn start_redis(&self, name: &str) -> Redis {
        let (key, port) = (KeyPair::generate().unwrap(), free_port());
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        let config = format!(
            "port 0\ntls-port {port}\ntls-auth-clients no\ntls-cert-file {:?}\ntls-key-file {:?}",
            self.save("server.pem", certificate.pem()),
            self.save("server.key", key.serialize_pem()),
        );
        Redis::start_with(port, &config, &[])
    }

    fn trusting_url(&self, redis: &Redis) -> String {
        let ca = self.save("ca.pem", self.issuer.pem());
        format!("rediss://127.0.0.1:{}?ca={ca}", redis.port)
    }
}

async fn assert_certificate_refused(url: &str) {
    let message = Store::open(url).await.unwrap_err().to_string();
    println!("{message}");
    assert!(message.contains("invalid peer certificate"), "{message}");
}

#[tokio::test]
async fn calls_and_hints_go_over_tls_and_survive_a_restart() {
    let authority = Authority::new();
    let mut redis = authority.start_redis("127.0.0.1");
    let mut sleeper = Sleeper::start(&authority.trusting_url(&redis), "quiet").await;
    redis.restart();
    sleeper.assert_woken_on_time().await;
}

#[tokio::test]
async fn a_server_is_refused_without_its_ca() {
    let authority = Authority::new();
    let redis = authority.start_redis("127.0.0.1");
    assert_certificate_refused(&format!("rediss://127.0.0.1:{}", redis.port)).await;
    assert_certificate_refused(&Authority::new().trusting_url(&redis)).await;
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let authority = Authority::new();
    let redis = authority.start_redis("other.invalid");
    assert_certificate_refused(&authority.trusting_url(&redis)).await;
}
