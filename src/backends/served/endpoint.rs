//! A server's URL, in whichever way it was written.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::Result;
use corvid_diagnostics::refuse;
use serde::{Deserialize, Serialize};
use ureq::http::Uri;

/// A URL as the user wrote it. It may hold a key, so it has no `Display` and its `Debug` hides it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RawUrl(pub String);

impl fmt::Debug for RawUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("RawUrl").finish_non_exhaustive()
    }
}

/// The address that `completions` and `chat/completions` are under.
#[derive(Clone)]
pub struct Endpoint {
    pub(super) base: String,
    /// The query, with its `?`. It may hold a key, so it is never shown.
    pub(super) query: String,
    pub(super) is_local: bool,
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> Result<Self> {
        let uri = url.trim().parse::<Uri>().unwrap_or_default();
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            refuse!("--endpoint is not a URL; write it like http://localhost:8000/v1");
        };
        if authority.as_str().contains('@') {
            refuse!("--endpoint holds a password; leave it out, and set OPENAI_API_KEY");
        }
        let path = uri.path().trim_end_matches('/');
        let path =
            path.strip_suffix("/completions").map_or(path, |path| path.trim_end_matches("/chat"));
        Ok(Self {
            base: format!("{scheme}://{authority}{}", if path.is_empty() { "/v1" } else { path }),
            query: uri.query().map(|query| format!("?{query}")).unwrap_or_default(),
            is_local: is_local(authority.host()),
        })
    }
}

/// Servers print `0.0.0.0` as their address, and that too means this machine.
fn is_local(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.base.fmt(formatter)
    }
}

#[test]
fn an_endpoint_may_be_written_in_any_usual_way() {
    for ending in ["", "/", "/v1", "/v1/", "/v1/completions", "/v1/chat/completions?key=secret"] {
        let endpoint: Endpoint = format!("http://localhost:80{ending}").parse().unwrap();
        assert_eq!(endpoint.to_string(), "http://localhost:80/v1");
    }
    for url in ["localhost:8000", "ftp://localhost", "", "http://me:secret@localhost"] {
        assert!(!url.parse::<Endpoint>().err().unwrap().to_string().contains("secret"));
    }
}

#[test]
fn every_name_of_this_machine_is_local() {
    let hosts = ["LocalHost", "127.0.1.1", "0.0.0.0", "[::1]", "192.0.2.1", "localhost.test"];
    assert_eq!(hosts.map(is_local), [true, true, true, true, false, false]);
}
