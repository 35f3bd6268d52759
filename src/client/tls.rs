//! What a TLS connection needs: a choice of cryptography, and perhaps a private CA and a client
//! certificate.

use rustls::InconsistentKeys;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::parameters::Parameters;
use crate::error::{Error, Kind};

/// Installs ring unless the program has chosen. Otherwise rustls would panic in a program whose
/// dependencies enable two providers.
#[allow(
    deprecated,
    reason = "aws-lc would add minutes to every build; a program can install it"
)]
pub(crate) fn ensure_provider() {
    if CryptoProvider::get_default().is_none() {
        // Losing a race to install one is as good as winning it.
        let _ = ring::default_provider().install_default();
    }
}

/// Whether rustls refused a certificate for being X.509 v1. It has no variant of its own for that.
pub(crate) fn is_version_1(error: &rustls::Error) -> bool {
    error.to_string().contains("UnsupportedCertVersion")
}

/// The files that a URL's `ca=`, `cert=` and `key=` name.
pub(crate) struct TlsPaths {
    ca: Option<String>,
    cert_and_key: Option<(String, String)>,
    allows_version_1: bool,
}

/// The contents of those files, in PEM. Not `Debug`, since it may hold a private key.
pub(crate) struct TlsFiles {
    pub ca: Option<String>,
    pub identity: Option<Identity>,
}

/// A client certificate, followed by any intermediate ones, and its private key.
#[derive(Clone)]
pub(crate) struct Identity {
    pub cert: String,
    pub key: String,
}

impl TlsPaths {
    /// Takes the three parameters. `aliases` gives, in the same order, the other names that a
    /// server's own clients have for each.
    pub fn take(parameters: &mut Parameters, aliases: [&[&str]; 3]) -> Result<Self, Error> {
        let mut take = |name: &str, aliases: &[&str]| {
            let names = [&[name][..], aliases].concat();
            match parameters.take_any(&names)? {
                // Later errors quote a path, and pasted PEM may include a private key.
                Some(value) if value.contains("-----BEGIN") => {
                    Err(parameters.invalid(format_args!("`{name}` takes the path of a file")))
                }
                path => Ok(path),
            }
        };
        let ca = take("ca", aliases[0])?;
        let cert_and_key = match (take("cert", aliases[1])?, take("key", aliases[2])?) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => return Err(parameters.invalid("`cert` and `key` must be given together")),
        };
        Ok(Self {
            ca,
            cert_and_key,
            allows_version_1: false,
        })
    }

    /// For a client that can present an X.509 v1 certificate, although rustls cannot read one.
    #[cfg(feature = "postgres")]
    pub fn allowing_version_1(self) -> Self {
        Self {
            allows_version_1: true,
            ..self
        }
    }

    #[cfg(any(feature = "redis", feature = "rabbitmq"))]
    pub fn is_empty(&self) -> bool {
        self.ca.is_none() && self.cert_and_key.is_none()
    }

    /// Reads and checks the files, so that a bad one is not later mistaken for an outage.
    pub async fn read(self) -> Result<TlsFiles, Error> {
        let ca = match self.ca {
            Some(path) => Some(read_certificates("CA", &path).await?.0),
            None => None,
        };
        let identity = match self.cert_and_key {
            Some((cert, key)) => Some(read_identity(&cert, &key, self.allows_version_1).await?),
            None => None,
        };
        Ok(TlsFiles { ca, identity })
    }
}

async fn read_certificates(
    role: &str,
    path: &str,
) -> Result<(String, Vec<CertificateDer<'static>>), Error> {
    let file = format!("the {role} file {path}");
    let pem = tokio::fs::read_to_string(path).await;
    let pem = pem.map_err(|error| Kind::InvalidInput.because(&file, error))?;
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok((pem, certificates)),
        _ => {
            Err(Kind::InvalidInput
                .error(format!("{file} has no PEM certificate, or a damaged one")))
        }
    }
}

/// No error quotes `key_path`, in case a secret was given in its place.
async fn read_identity(
    cert_path: &str,
    key_path: &str,
    allows_version_1: bool,
) -> Result<Identity, Error> {
    let (cert, chain) = read_certificates("certificate", cert_path).await?;
    let key = tokio::fs::read_to_string(key_path).await;
    let key = key.map_err(|error| Kind::InvalidInput.because("the key file", error))?;
    let Ok(der) = PrivateKeyDer::from_pem_slice(key.as_bytes()) else {
        return Err(Kind::InvalidInput.error("the key file has no unencrypted PEM private key"));
    };
    ensure_provider();
    let provider = CryptoProvider::get_default().expect("a provider has just been installed");
    let signer = provider.key_provider.load_private_key(der);
    match signer.and_then(|signer| CertifiedKey::new(chain, signer).keys_match()) {
        // Some providers cannot compare keys.
        Ok(()) | Err(rustls::Error::InconsistentKeys(InconsistentKeys::Unknown)) => {
            Ok(Identity { cert, key })
        }
        Err(error) if is_version_1(&error) => match allows_version_1 {
            true => Ok(Identity { cert, key }),
            false => Err(Kind::InvalidInput.error(format!(
                "the certificate {cert_path} is X.509 v1, and rustls needs v3"
            ))),
        },
        Err(error) => Err(Kind::InvalidInput.because(
            format_args!("the key file cannot be used with the certificate {cert_path}"),
            error,
        )),
    }
}
