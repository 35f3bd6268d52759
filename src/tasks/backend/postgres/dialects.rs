//! The parameters of other clients, so that one `DATABASE_URL` serves them and us.
//!
//! Each is translated, dropped if it means nothing here, or refused if dropping it would weaken security.

use crate::client::parameters::Parameters;
use crate::error::Error;

/// Another spelling, and the one that the rest of the code reads.
const SPELLINGS: [(&str, &str); 9] = [
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("cert", "sslcert"),
    ("ssl-key", "sslkey"),
    ("key", "sslkey"),
    ("keepalives_count", "keepalives_retries"),
    ("ApplicationName", "application_name"),
];

/// They tune another client's pool, cache or session, or a feature that is never used here.
const IGNORED: [&str; 5] = [
    // libpq. An encrypted key, which `sslpassword` is for, is refused when it is read.
    "client_encoding load_balance_hosts sslcompression sslpassword sslkeylogfile krbsrvname gsslib \
     gssdelegation max_protocol_version",
    // sqlx
    "statement-cache-capacity",
    // Prisma
    "schema pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size \
     max_connection_lifetime max_idle_connection_lifetime",
    // pgx
    "pool_max_conns pool_min_conns pool_max_conn_lifetime pool_max_conn_idle_time \
     pool_health_check_period default_query_exec_mode statement_cache_capacity \
     description_cache_capacity search_path timezone TimeZone",
    // JDBC, Rails, node-postgres and Supabase
    "currentSchema prepareThreshold pool encoding uselibpqcompat supa",
];

/// Demands that the driver cannot meet, each with the values that demand nothing.
const UNSUPPORTED: [(&str, &[&str]); 13] = [
    ("gssencmode", &["disable", "prefer"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("sslcrl", &[]),
    ("sslcrldir", &[]),
    ("sslidentity", &[]),
    ("replication", &["0", "false", "off", "no"]),
    ("min_protocol_version", &["3.0"]),
    ("oauth_issuer", &[]),
    ("oauth_client_id", &[]),
    ("oauth_client_secret", &[]),
    ("scram_client_key", &[]),
    ("scram_server_key", &[]),
];

/// The spelling of a parameter that the rest of the code reads.
pub(super) fn spelling(name: &str) -> &str {
    let found = SPELLINGS.iter().find(|(other, _)| *other == name);
    found.map_or(name, |(_, ours)| ours)
}

/// Rewrites a URL's parameters in libpq's terms. It comes before any defaults, which must not
/// override what the URL says in other words.
pub(super) fn translate(parameters: &mut Parameters) -> Result<(), Error> {
    for (other, ours) in SPELLINGS {
        if let Some(value) = parameters.take_any(&[other, ours])? {
            parameters.fill(ours, value);
        }
    }
    translate_tls(parameters)?;
    // sqlx joins repeated `options`, and has `options[NAME]=VALUE` for one setting.
    let mut options = parameters.take_all("options");
    for (name, value) in parameters.take_indexed("options") {
        let setting = format!("{name}={value}").replace('\\', r"\\");
        options.push(format!("-c {}", setting.replace(' ', r"\ ")));
    }
    if !options.is_empty() {
        parameters.fill("options", options.join(" "));
    }
    Ok(())
}

fn translate_tls(parameters: &mut Parameters) -> Result<(), Error> {
    let mut mode = parameters.take("sslmode")?.map(|mode| mode.to_lowercase());
    for name in ["sslaccept", "ssl", "requiressl"] {
        let is_weak = matches!(mode.as_deref(), Some("disable" | "allow" | "prefer"));
        match (name, parameters.take(name)?.as_deref()) {
            (_, None) | ("sslaccept", Some("accept_invalid_certs")) | ("requiressl", Some("0")) => {
            }
            ("sslaccept", Some("strict")) if mode.as_deref() != Some("disable") => {
                mode = Some("verify-full".to_owned());
            }
            ("ssl" | "requiressl", Some("true" | "1")) if !is_weak => {
                mode.get_or_insert_with(|| "require".to_owned());
            }
            ("ssl", Some("false" | "0")) => _ = mode.get_or_insert_with(|| "disable".to_owned()),
            _ => {
                let why = format_args!("{name} has an unknown value, or contradicts sslmode");
                return Err(parameters.invalid(why));
            }
        }
    }
    // `ca=` means the same on every store: use TLS, and check everything.
    let is_strict = parameters.contains("ca");
    if let Some(path) = parameters.take_any(&["ca", "sslrootcert"])? {
        if is_strict || path == "system" {
            mode = Some(strict_mode(parameters, mode)?);
        }
        parameters.fill("sslrootcert", path);
    }
    if let Some(mode) = mode {
        parameters.fill("sslmode", mode);
    }
    Ok(())
}

/// The `sslmode` that goes with `ca=PATH` or `sslrootcert=system`.
pub(super) fn strict_mode(parameters: &Parameters, mode: Option<String>) -> Result<String, Error> {
    match mode.as_deref() {
        None | Some("require" | "verify-full") => Ok("verify-full".to_owned()),
        Some(mode @ "verify-ca") => Ok(mode.to_owned()),
        _ => Err(parameters.invalid("this sslmode would not check the certificate")),
    }
}

/// Takes the parameters that nothing else reads. It comes after the defaults, which can make the
/// same demands.
pub(super) fn take_unused(parameters: &mut Parameters) -> Result<(), Error> {
    for name in IGNORED.iter().flat_map(|names| names.split(' ')) {
        parameters.take_all(name);
    }
    for (name, harmless) in UNSUPPORTED {
        let value = parameters.take(name)?.filter(|value| !value.is_empty());
        if value.is_some_and(|value| !harmless.contains(&&*value)) {
            let why = format_args!("duewheel cannot do what {name} asks, and will not ignore it");
            return Err(parameters.invalid(why));
        }
    }
    Ok(())
}
