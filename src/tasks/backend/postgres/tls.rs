//! libpq's TLS parameters: whether a connection uses TLS, and how much of the certificate is checked.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::dialects::strict_mode;
use super::verifier::{Check, Verifier};
use crate::client::parameters::Parameters;
use crate::client::tls::{TlsPaths, ensure_provider};
use crate::error::{Error, Kind};

/// The mode to try first, and the one to try if the server turns that away.
pub(super) type Modes = (SslMode, Option<SslMode>);

/// Takes the TLS parameters.
pub(super) async fn take(
    parameters: &mut Parameters,
    binding: ChannelBinding,
) -> Result<(Modes, MakeRustlsConnect), Error> {
    let (modes, check) = take_mode(parameters, binding)?;
    let versions = take_versions(parameters)?;
    let sends_name = parameters.take("sslsni")?.as_deref() != Some("0");
    let unused: &[&str] = match (modes, parameters.take("sslcertmode")?.as_deref()) {
        ((SslMode::Disable, None), None | Some("allow" | "disable")) => {
            &["sslrootcert", "sslcert", "sslkey"]
        }
        (_, Some("disable")) => &["sslcert", "sslkey"],
        (_, None | Some("allow")) => &[],
        _ => return Err(parameters.invalid("duewheel's sslcertmode is allow or disable")),
    };
    for name in unused {
        parameters.take_all(name);
    }
    let paths = TlsPaths::take(parameters, [&["sslrootcert"], &["sslcert"], &["sslkey"]])?;
    let files = paths.allowing_version_1().read().await?;
    let trusted = match &files.ca {
        _ if check < Check::Issuer => Vec::new(),
        Some(pem) => certificates(pem),
        None => {
            let loaded = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
            loaded.map(|loaded| loaded.certs).unwrap_or_default()
        }
    };

    ensure_provider();
    let provider = CryptoProvider::get_default().expect("a provider has just been installed");
    let verifier = Verifier::new(check, trusted, provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)
        .map_err(|error| Kind::InvalidInput.because("rustls's provider", error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match files.identity {
        Some(identity) => {
            let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).ok();
            let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok());
            let key = key.expect("the key was checked when it was read");
            // `with_client_auth_cert` would refuse an X.509 v1 certificate, which only the server reads.
            let identity = CertifiedKey::new(certificates(&identity.cert), key);
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = sends_name;
    // `sslnegotiation=direct` needs this.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((modes, MakeRustlsConnect::new(config)))
}

fn take_mode(
    parameters: &mut Parameters,
    binding: ChannelBinding,
) -> Result<(Modes, Check), Error> {
    let mut mode = parameters.take("sslmode")?.map(|mode| mode.to_lowercase());
    if parameters.take_if("sslrootcert", "system") {
        mode = Some(strict_mode(parameters, mode)?);
    }
    let least = match (parameters.contains("sslrootcert"), binding) {
        (true, _) => Check::Issuer,
        (false, ChannelBinding::Require) => Check::Key,
        (false, _) => Check::Nothing,
    };
    Ok(match mode.as_deref().unwrap_or("prefer") {
        "disable" => ((SslMode::Disable, None), Check::Nothing),
        // Channel binding needs TLS, so there is nothing else to try.
        "allow" | "prefer" if binding == ChannelBinding::Require => {
            ((SslMode::Prefer, None), least)
        }
        "allow" => ((SslMode::Disable, Some(SslMode::Prefer)), least),
        "prefer" => ((SslMode::Prefer, Some(SslMode::Disable)), least),
        "require" => ((SslMode::Require, None), least),
        "verify-ca" if least == Check::Issuer => ((SslMode::Require, None), least),
        "verify-ca" => return Err(parameters.invalid("verify-ca needs the path of sslrootcert")),
        "verify-full" => ((SslMode::Require, None), Check::IssuerAndName),
        _ => {
            let known =
                "sslmode is one of disable, allow, prefer, require, verify-ca and verify-full";
            return Err(parameters.invalid(known));
        }
    })
}

fn take_versions(
    parameters: &mut Parameters,
) -> Result<Vec<&'static SupportedProtocolVersion>, Error> {
    let mut minor =
        |name, default| match parameters.take(name)?.map(|v| v.to_lowercase()).as_deref() {
            None | Some("") => Ok(default),
            Some("tlsv1" | "tlsv1.1") => Ok(1),
            Some("tlsv1.2") => Ok(2),
            Some("tlsv1.3") => Ok(3),
            Some(_) => Err(parameters.invalid(format_args!("write {name} as TLSv1.2 or TLSv1.3"))),
        };
    let allowed = minor("ssl_min_protocol_version", 2)?..=minor("ssl_max_protocol_version", 3)?;
    let versions = [(3, &TLS13), (2, &TLS12)].into_iter();
    let versions = Vec::from_iter(
        versions.filter_map(|(minor, version)| allowed.contains(&minor).then_some(version)),
    );
    match versions.is_empty() {
        true => {
            Err(parameters
                .invalid("ssl_max_protocol_version is below TLSv1.2, or below the minimum"))
        }
        false => Ok(versions),
    }
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .collect()
}
