//! libpq's `sslmode`: whether a connection uses TLS, and how much of the certificate is checked.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::client::parameters::Parameters;
use crate::client::tls::{TlsPaths, ensure_provider};
use crate::error::{Error, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Check {
    /// The connection is encrypted, but to anyone.
    Nothing,
    Issuer,
    IssuerAndName,
}

/// Takes the URL's TLS parameters.
pub(super) async fn take(
    parameters: &mut Parameters,
) -> Result<(SslMode, MakeRustlsConnect), Error> {
    let trusts_system = parameters.take_if("sslrootcert", "system");
    // `ca=` means the same on every store: use TLS, and check everything.
    let is_strict = trusts_system || parameters.contains("ca");
    let mode = parameters.take("sslmode")?;
    let paths = TlsPaths::take(parameters, [&["sslrootcert"], &["sslcert"], &["sslkey"]])?;
    let files = paths.read().await?;
    let if_given_ca = match files.ca {
        Some(_) => Check::Issuer,
        None => Check::Nothing,
    };
    let (mode, check) = match (mode.as_deref(), is_strict) {
        (Some("verify-full"), _) | (None | Some("require"), true) => {
            (SslMode::Require, Check::IssuerAndName)
        }
        (Some("verify-ca"), _) if files.ca.is_some() => (SslMode::Require, Check::Issuer),
        (Some("verify-ca"), _) => {
            return Err(parameters.invalid("verify-ca needs the path of sslrootcert"));
        }
        (Some("require"), false) => (SslMode::Require, if_given_ca),
        (None | Some("prefer" | "allow"), false) => (SslMode::Prefer, if_given_ca),
        (Some("disable"), false) => (SslMode::Disable, Check::Nothing),
        (_, true) => return Err(parameters.invalid("this sslmode would not check the certificate")),
        _ => {
            let known =
                "sslmode is one of disable, allow, prefer, require, verify-ca and verify-full";
            return Err(parameters.invalid(known));
        }
    };
    let trusted = match (&files.ca, check) {
        (_, Check::Nothing) => Vec::new(),
        (Some(pem), _) => certificates(pem),
        (None, _) => {
            let loaded = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
            loaded.map(|loaded| loaded.certs).unwrap_or_default()
        }
    };

    ensure_provider();
    let provider = CryptoProvider::get_default().expect("a provider has just been installed");
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|error| Kind::InvalidInput.because("rustls's provider", error))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let verifier = Arc::new(Verifier {
        check,
        trusted,
        roots,
        algorithms: provider.signature_verification_algorithms,
    });
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match files.identity {
        Some(identity) => {
            let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes());
            let key = key.expect("the key was checked when it was read");
            (builder.with_client_auth_cert(certificates(&identity.cert), key))
                .map_err(|error| Kind::InvalidInput.because("the client certificate", error))?
        }
        None => builder.with_no_client_auth(),
    };
    // `sslnegotiation=direct` needs this.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((mode, MakeRustlsConnect::new(config)))
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .collect()
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check == Check::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            // libpq accepts a self-signed CA certificate as the server's own, and rustls would not.
            // rustls gives that refusal as `Other`, once it has checked the dates.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.trusted.iter().any(|trusted| trusted == certificate) => {}
            verified => verified?,
        }
        if self.check == Check::IssuerAndName {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
