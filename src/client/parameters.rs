//! The `NAME=VALUE` pairs after the `?` of a URL.
//!
//! A client takes the parameters that it knows, and `finish` refuses any that are left. No error
//! here quotes a name or a value from the URL, since a misplaced password could end up in either.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Kind};

/// Not `Debug`, since it may hold passwords.
pub(crate) struct Parameters {
    server: &'static str,
    pairs: Vec<(String, String)>,
}

/// `message` must not quote the URL, or any part of it that a misplaced password could end up in.
pub(crate) fn bad_url(server: &str, message: impl fmt::Display) -> Error {
    Kind::InvalidInput.error(format!("bad {server} URL: {message}"))
}

/// Percent-decodes any part of a URL. A `+` stays a `+`: only HTML forms use it for a space, and
/// passwords and paths contain it.
pub(crate) fn decode(server: &str, part: &str) -> Result<String, Error> {
    match percent_decode_str(part).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(error) => Err(bad_url(server, error)),
    }
}

impl Parameters {
    /// `query` is the text after the `?`. Errors call the URL that of `server`, such as "Redis".
    pub fn parse(server: &'static str, query: &str) -> Result<Self, Error> {
        let mut pairs = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let Some((name, value)) = pair.split_once('=').filter(|_| !pair.contains('?')) else {
                let form = "write parameters as ?NAME=VALUE&NAME=VALUE, and any other `?` as %3F";
                return Err(bad_url(server, form));
            };
            pairs.push((decode(server, name)?, decode(server, value)?));
        }
        Ok(Self { server, pairs })
    }

    pub fn invalid(&self, message: impl fmt::Display) -> Error {
        bad_url(self.server, message)
    }

    /// Removes a parameter that may be repeated, and returns its values in order.
    pub fn take_all(&mut self, name: &str) -> Vec<String> {
        let taken = self.pairs.extract_if(.., |pair| pair.0 == name);
        taken.map(|(_, value)| value).collect()
    }

    /// Removes a parameter that may be given only once.
    pub fn take(&mut self, name: &str) -> Result<Option<String>, Error> {
        self.take_any(&[name])
    }

    /// Removes a parameter if it has this value, and says whether it did.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn take_if(&mut self, name: &str, value: &str) -> bool {
        let taken = (self.pairs).extract_if(.., |pair| pair.0 == name && pair.1 == value);
        taken.count() > 0
    }

    #[cfg(feature = "postgres")]
    pub fn contains(&self, name: &str) -> bool {
        self.pairs.iter().any(|pair| pair.0 == name)
    }

    /// Adds a parameter unless it is there, and says whether it did.
    #[cfg(feature = "postgres")]
    pub fn fill(&mut self, name: &str, value: impl Into<String>) -> bool {
        let is_missing = !self.contains(name);
        if is_missing {
            self.pairs.push((name.to_owned(), value.into()));
        }
        is_missing
    }

    /// Removes each `name[INDEX]`, and returns the indexes with their values.
    #[cfg(feature = "postgres")]
    pub fn take_indexed(&mut self, name: &str) -> Vec<(String, String)> {
        let index = |full: &str| {
            Some(
                full.strip_prefix(name)?
                    .strip_prefix('[')?
                    .strip_suffix(']')?
                    .to_owned(),
            )
        };
        let taken = self.pairs.extract_if(.., |pair| index(&pair.0).is_some());
        taken
            .filter_map(|(full, value)| Some((index(&full)?, value)))
            .collect()
    }

    /// The name of the first parameter that has not been taken.
    #[cfg(feature = "postgres")]
    pub fn first_left(&self) -> Option<&str> {
        self.pairs.first().map(|pair| &*pair.0)
    }

    /// As `take`, for a parameter that has several spellings.
    pub fn take_any(&mut self, names: &[&str]) -> Result<Option<String>, Error> {
        let mut values: Vec<_> = names.iter().flat_map(|name| self.take_all(name)).collect();
        if values.len() > 1 {
            return Err(self.invalid(format_args!("{} is given twice", names.join(" or "))));
        }
        Ok(values.pop())
    }

    pub fn take_number<N>(&mut self, name: &str) -> Result<Option<N>, Error>
    where
        N: FromStr<Err = ParseIntError>,
    {
        let number = self.take(name)?.map(|value| value.parse()).transpose();
        number.map_err(|error| self.invalid(format_args!("{name}: {error}")))
    }

    /// Refuses any parameter that was not taken. `known` lists the client's, for the error.
    pub fn finish(self, known: &str) -> Result<(), Error> {
        match self.pairs.is_empty() {
            true => Ok(()),
            false => Err(self.invalid(format_args!("the parameters are {known}"))),
        }
    }
}
