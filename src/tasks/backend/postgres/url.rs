//! Turns a `postgres://` URL into libpq's parameters, with none for what it leaves out.

use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::dialects;
use crate::client::parameters::{Parameters, bad_url};
use crate::error::Error;

pub(super) const SERVER: &str = "PostgreSQL";

/// Not `Debug`, since it holds a password.
pub(super) struct Url {
    pub parameters: Parameters,
    /// Apart, since it need not be UTF-8.
    pub password: Option<Vec<u8>>,
    /// False if a password with a bare `?` or `&` could have spilled into a parameter's name.
    pub may_quote_names: bool,
}

impl Url {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let url = url.trim();
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (address, has_port) = parse_address(address)?;
        let mut parameters = Parameters::parse(SERVER, query)?;
        let may_quote_names = !query.contains('@') && !query.contains("password");
        dialects::translate(&mut parameters)?;

        let hosts = address.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(directory) => directory.display().to_string(),
        });
        let ports = address.get_ports().iter().filter(|_| has_port);
        for (name, in_address) in [
            ("host", &*Vec::from_iter(hosts).join(",")),
            ("port", &Vec::from_iter(ports.map(u16::to_string)).join(",")),
            ("user", address.get_user().unwrap_or_default()),
            ("dbname", address.get_dbname().unwrap_or_default()),
        ] {
            // A parameter overrides the address, and an empty value is none.
            match parameters.take(name)?.filter(|value| !value.is_empty()) {
                Some(value) => _ = parameters.fill(name, value),
                None if in_address.chars().all(|c| c == ',') => {}
                None => _ = parameters.fill(name, in_address),
            }
        }
        let password = (parameters.take("password")?.map(String::into_bytes))
            .or(address.get_password().map(Vec::from))
            .filter(|password| !password.is_empty());
        Ok(Self {
            parameters,
            password,
            may_quote_names,
        })
    }
}

/// Reads the part of the URL before its parameters, and says whether it has a port: the driver fills
/// in 5432, which would hide `PGPORT`.
fn parse_address(address: &str) -> Result<(Config, bool), Error> {
    let form = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any @ or ? \
                in a password";
    let is_postgres = |scheme: &str| matches!(&*scheme.to_lowercase(), "postgres" | "postgresql");
    let (_, rest) = (address.split_once("://"))
        .filter(|(scheme, rest)| is_postgres(scheme) && rest.matches('@').count() <= 1)
        .ok_or_else(|| bad_url(SERVER, form))?;
    // A stray `password=` would become part of the host's or the database's name, which errors quote.
    let place = rest.split_once('@').map_or(rest, |(_, place)| place);
    if place.contains('=') {
        let form = "parameters follow a ?, and any = in a database's name is written %3D";
        return Err(bad_url(SERVER, form));
    }
    let config = format!("postgres://{rest}").parse();
    let hosts = place.split('/').next().unwrap_or_default();
    let has_port = hosts.split(',').any(|host| {
        let after_address = host.rsplit(']').next().unwrap_or_default();
        after_address
            .split_once(':')
            .is_some_and(|(_, port)| !port.is_empty())
    });
    Ok((config.map_err(|_| bad_url(SERVER, form))?, has_port))
}
