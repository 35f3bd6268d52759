//! `rediss://`, with a private CA and client certificates.

use std::fs;

use duewheel::tasks::Store;
use duewheel_support::redis_server::Redis;
use duewheel_support::server::free_port;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::support::Sleeper;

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
            // A `+` in a URL's path parameter is not a space.
            directory: TempDir::with_prefix("a+b").unwrap(),
        }
    }

    /// Returns the file's path.
    fn save(&self, name: &str, pem: String) -> String {
        let path = self.directory.path().join(name);
        fs::write(&path, pem).unwrap();
        path.display().to_string()
    }

    /// Returns the paths of a new certificate for `name`, and of its key.
    fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        (
            self.save(&format!("{name}.pem"), certificate.pem()),
            self.save(&format!("{name}.key"), key.serialize_pem()),
        )
    }

    /// A server that speaks only TLS, with a certificate for `name`.
    fn start_redis(&self, name: &str) -> Redis {
        self.start_redis_with(name, "tls-auth-clients no")
    }

    fn start_redis_with(&self, name: &str, config: &str) -> Redis {
        let ((cert, key), port) = (self.issue(name), free_port());
        let config = format!(
            "port 0\ntls-port {port}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\n{config}"
        );
        Redis::start_with(port, &config, &[])
    }

    fn trusting_url(&self, redis: &Redis) -> String {
        let ca = self.save("ca.pem", self.issuer.pem());
        format!("rediss://127.0.0.1:{}?ca={ca}", redis.port)
    }
}

async fn assert_certificate_refused(url: &str) {
    let error = Store::open(url).await.unwrap_err();
    assert!(error.is_denied(), "{error}");
    assert!(
        error.to_string().contains("invalid peer certificate"),
        "{error}"
    );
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

#[tokio::test]
async fn tls_name_is_checked_in_place_of_the_address() {
    let authority = Authority::new();
    let redis = authority.start_redis("redis.invalid");
    let url = authority.trusting_url(&redis);
    Sleeper::start(&format!("{url}&tls_name=redis.invalid"), "quiet").await;
    assert_certificate_refused(&format!("{url}&tls_name=other.invalid")).await;
}

#[tokio::test]
async fn tls_insecure_accepts_any_certificate() {
    let authority = Authority::new();
    let redis = authority.start_redis("other.invalid");
    let url = |is_insecure| {
        format!(
            "valkeys://127.0.0.1:{}?tls_insecure={is_insecure}",
            redis.port
        )
    };
    Sleeper::start(&url(true), "quiet").await;
    assert_certificate_refused(&url(false)).await;
}

#[tokio::test]
async fn a_client_certificate_satisfies_a_server_that_demands_one() {
    let (authority, other) = (Authority::new(), Authority::new());
    let ca = authority.save("ca.pem", authority.issuer.pem());
    let redis = authority.start_redis_with("127.0.0.1", &format!("tls-ca-cert-file {ca:?}"));
    let anonymous = authority.trusting_url(&redis);
    let signed_by = |issuer: &Authority| {
        let (cert, key) = issuer.issue("shop.invalid");
        format!("{anonymous}&cert={cert}&key={key}")
    };
    for url in [anonymous.clone(), signed_by(&other)] {
        let error = Store::open(&url).await.unwrap_err();
        // With TLS 1.3 the server's refusal races with its closing of the connection.
        assert!(error.is_denied() || error.is_unavailable(), "{error}");
    }
    let mut sleeper = Sleeper::start(&signed_by(&authority), "quiet").await;
    sleeper.assert_woken_on_time().await;
}
