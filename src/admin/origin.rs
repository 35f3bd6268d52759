//! Refuses a change that another site's page asks for, with the login of the person who opened it.

use http::header::{CONTENT_TYPE, HOST, ORIGIN};
use http::request::Parts;

use super::failure::{Kind, Result};

pub(super) fn check(head: &Parts) -> Result<()> {
    let header =
        |name: &str| (head.headers.get(name)).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST.as_str()).or(head.uri.authority().map(|authority| authority.as_str()));
    // A browser sends the first only over HTTPS or to localhost. A program sends neither.
    let is_own = match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => (origin.split_once("://").zip(host))
            .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host)),
        (None, None) => true,
    };
    if !is_own {
        return Err(Kind::Denied.failure(
            "this request came from another site's page, or through a proxy that changes its Host header (in nginx, pass $http_host)",
        ));
    }
    // No form can send this type, even from a browser that sends neither header.
    let media_type = header(CONTENT_TYPE.as_str()).and_then(|value| value.split(';').next());
    if !media_type.is_some_and(|found| found.trim().eq_ignore_ascii_case("application/json")) {
        return Err(Kind::Denied.failure("a POST needs the header Content-Type: application/json"));
    }
    Ok(())
}
