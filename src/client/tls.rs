//! What a TLS connection needs: a choice of cryptography, and perhaps a private CA.

use rustls::crypto::{CryptoProvider, ring};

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

pub(crate) async fn read_ca(path: &str) -> Result<String, Error> {
    let pem = tokio::fs::read_to_string(path).await;
    match pem
        .map_err(|error| Kind::InvalidInput.because(format_args!("the CA file {path}"), error))?
    {
        pem if pem.contains("BEGIN CERTIFICATE") => Ok(pem),
        _ => Err(Kind::InvalidInput.error(format!("the CA file {path} has no PEM certificate"))),
    }
}
