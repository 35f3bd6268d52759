//! What fills in the parameters that a URL leaves out, as in libpq: a service, then the `PG*` variables.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::dialects::spelling;
use crate::client::parameters::Parameters;
use crate::error::{Error, Kind};

const VARIABLES: [(&str, &str); 28] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGSSLMODE", "sslmode"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLSNI", "sslsni"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGMINPROTOCOLVERSION", "min_protocol_version"),
];

/// Not `Debug`, since it may hold a password.
#[derive(Default)]
pub(super) struct Environment {
    variables: HashMap<OsString, OsString>,
    /// Where libpq looks for the user's own files.
    directory: Option<PathBuf>,
}

impl Environment {
    pub fn of_process() -> Self {
        let is_set = |(name, value): &(OsString, OsString)| {
            name.as_encoded_bytes().starts_with(b"PG") && !value.is_empty()
        };
        Self {
            variables: std::env::vars_os().filter(is_set).collect(),
            directory: match cfg!(windows) {
                true => {
                    std::env::var_os("APPDATA").map(|data| PathBuf::from(data).join("postgresql"))
                }
                false => std::env::home_dir(),
            },
        }
    }

    fn get(&self, name: &str) -> Result<Option<String>, Error> {
        let value = self.variables.get(std::ffi::OsStr::new(name)).cloned();
        (value.map(OsString::into_string).transpose())
            .map_err(|_| Kind::InvalidInput.error(format!("{name} is not UTF-8")))
    }

    pub fn default_passfile(&self) -> Option<PathBuf> {
        let name = if cfg!(windows) {
            "pgpass.conf"
        } else {
            ".pgpass"
        };
        Some(self.directory.as_ref()?.join(name))
    }

    /// Gives the names of the variables that it used, for errors.
    pub async fn fill(&self, parameters: &mut Parameters) -> Result<Vec<&'static str>, Error> {
        let mut used = Vec::new();
        if let Some(service) = self.get("PGSERVICE")?
            && parameters.fill("service", service)
        {
            used.push("PGSERVICE");
        }
        if let Some(service) = parameters.take("service")? {
            for (name, value) in self.service(&service).await? {
                parameters.fill(spelling(&name), value);
            }
        }
        for (variable, name) in VARIABLES {
            if !parameters.contains(name)
                && let Some(value) = self.get(variable)?
            {
                parameters.fill(name, value);
                used.push(variable);
            }
        }
        // The older way to say it, which gives way to any `sslmode`.
        if parameters.take("requiressl")?.as_deref() == Some("1") {
            parameters.fill("sslmode", "require");
        }
        Ok(used)
    }

    /// The `NAME=VALUE` lines under `[service]`, in the first file that has that heading.
    async fn service(&self, service: &str) -> Result<Vec<(String, String)>, Error> {
        let own = (self.get("PGSERVICEFILE")?.map(PathBuf::from))
            .or_else(|| Some(self.directory.as_ref()?.join(".pg_service.conf")));
        let shared = self.get("PGSYSCONFDIR")?;
        let shared = shared.map(|directory| PathBuf::from(directory).join("pg_service.conf"));
        let heading = format!("[{service}]");
        for path in [own, shared].into_iter().flatten() {
            let file = format!("the service file {}", path.display());
            let text = match tokio::fs::read_to_string(&path).await {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                text => text.map_err(|error| Kind::InvalidInput.because(&file, error))?,
            };
            let mut lines = (text.lines().map(str::trim))
                .filter(|line| !line.is_empty() && !line.starts_with('#'));
            if lines.any(|line| line == heading) {
                let pair = |line: &str| match line.split_once('=') {
                    Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
                    None => Err(Kind::InvalidInput.error(format!("{file} has a line with no ="))),
                };
                let section = lines.take_while(|line| !line.starts_with('['));
                return section.map(pair).collect();
            }
        }
        let why = "no service file defines the service that `service` or PGSERVICE names";
        Err(Kind::InvalidInput.error(why))
    }
}
