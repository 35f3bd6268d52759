//! Checks as much of a server's certificate as its `sslmode` asks, and names what rustls cannot check.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    AlertDescription, CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::client::tls::is_version_1;

/// Keys that libpq takes and a provider may not. We offer them all the same, since a server that has
/// one would otherwise hang up without saying why.
const OTHER_KEYS: [(u16, &str); 5] = [
    (0x0603, "P-521"),
    (0x0808, "Ed448"),
    (0x0809, "RSA-PSS"),
    (0x080a, "RSA-PSS"),
    (0x080b, "RSA-PSS"),
];

/// Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    /// The connection is encrypted, but to anyone.
    Nothing,
    /// The server has the key of its certificate. Channel binding proves nothing without this.
    Key,
    Issuer,
    IssuerAndName,
}

/// Whether it is the verifier that refused the server.
pub(super) fn is_own_refusal(error: &rustls::Error) -> bool {
    matches!(
        error,
        rustls::Error::InvalidCertificate(_) | rustls::Error::General(_)
    )
}

/// What is wrong with the server, where rustls's own words would not say.
pub(super) fn explain(error: &rustls::Error) -> Option<&'static str> {
    match error {
        _ if is_version_1(error) => Some(
            "has an X.509 v1 certificate, which rustls cannot verify: reissue it with a subjectAltName",
        ),
        rustls::Error::InvalidCertificate(cause)
            if format!("{cause:?}").starts_with("UnsupportedSignature") =>
        {
            Some(
                "has a certificate whose signature rustls cannot verify, such as one by a P-521 key or with SHA-1",
            )
        }
        rustls::Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            Some("shares no cipher or curve with rustls, as with a P-521 key under TLS 1.2")
        }
        _ => None,
    }
}

#[derive(Debug)]
pub(super) struct Verifier {
    check: Check,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        check: Check,
        trusted: Vec<CertificateDer<'static>>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Self {
            check,
            trusted,
            roots,
            algorithms,
        }
    }

    fn other_keys(&self) -> impl Iterator<Item = (SignatureScheme, &'static str)> {
        let supported = self.algorithms.supported_schemes();
        let keys = OTHER_KEYS.map(|(code, name)| (SignatureScheme::from(code), name));
        keys.into_iter()
            .filter(move |(scheme, _)| !supported.contains(scheme))
    }

    fn check_key(
        &self,
        signature: &DigitallySignedStruct,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // Where any certificate will do, an impostor could as well sign with its own.
        if self.check == Check::Nothing {
            return Ok(HandshakeSignatureValid::assertion());
        }
        match self
            .other_keys()
            .find(|(scheme, _)| *scheme == signature.scheme)
        {
            Some((_, name)) => Err(rustls::Error::General(format!(
                "rustls's provider cannot verify the server's {name} key"
            ))),
            None => verify(),
        }
    }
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
        if self.check < Check::Issuer {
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
        self.check_key(signature, || {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check_key(signature, || {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        schemes.extend(self.other_keys().map(|(scheme, _)| scheme));
        schemes
    }
}
