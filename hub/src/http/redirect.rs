//! Where a redirect leads, and whether credentials may follow it.

use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use ureq::http::{Response, Uri};

use super::port;

pub const MAX_REDIRECTS: usize = 20;

/// Some servers leave these in a `Location`, though no URL may hold them.
const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Returns `None` if the response to the request for `url` is no redirect.
pub fn redirect_target<B>(url: &Uri, response: &Response<B>) -> Result<Option<Uri>> {
    let location = response.headers().get("location");
    let Some(location) = location.filter(|_| response.status().is_redirection()) else {
        return Ok(None);
    };
    let target = join(url, &percent_encode(location.as_bytes(), UNSAFE).to_string());
    target.map(Some).context("the server redirects to an address that is no URL")
}

/// Resolves a reference, as in section 5.2 of RFC 3986.
fn join(base: &Uri, reference: &str) -> Option<Uri> {
    let (scheme, authority) = (base.scheme()?, base.authority()?);
    let (path, rest) = reference.split_at(reference.find(['?', '#']).unwrap_or(reference.len()));
    let whole = match path.split_once('/') {
        Some((first, _)) if first.ends_with(':') => reference.into(),
        _ if path.starts_with("//") => format!("{scheme}:{reference}"),
        _ if path.is_empty() => format!("{scheme}://{authority}{}{rest}", base.path()),
        _ => {
            let folder = base.path().rsplit_once('/').filter(|_| !path.starts_with('/'));
            let path = folder.map_or(path.into(), |(folder, _)| format!("{folder}/{path}"));
            format!("{scheme}://{authority}/{}{rest}", without_dots(&path))
        }
    };
    whole.parse().ok()
}

/// Takes a path from the root, and returns it without its first slash.
fn without_dots(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}

/// Credentials stay with their scheme, host and port, or move from that host's HTTP to its HTTPS.
pub fn shares_credentials(owner: &Uri, target: &Uri) -> bool {
    let same_host = owner.host().zip(target.host()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
    let [from, to] = [owner, target].map(|url| (url.scheme_str().unwrap_or_default(), port(url)));
    same_host && (from == to || (from, to) == (("http", 80), ("https", 443)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are those of Python's `urljoin`.
    #[test]
    fn a_location_may_be_whole_rooted_or_relative() {
        let base = Uri::from_static("http://hub:8/mirror/org/file?old");
        for (location, expected) in [
            ("https://cdn/x?signed=a/../b", "https://cdn/x?signed=a/../b"),
            ("//cdn/x", "http://cdn/x"),
            ("/mirror/cache/x?etag=1", "http://hub:8/mirror/cache/x?etag=1"),
            ("other", "http://hub:8/mirror/org/other"),
            ("./../../../x?to=http://y", "http://hub:8/x?to=http://y"),
            ("?new", "http://hub:8/mirror/org/file?new"),
        ] {
            assert_eq!(join(&base, location).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn credentials_go_to_no_other_host_port_or_weaker_scheme() {
        let shares = |[a, b]: [&'static str; 2]| {
            shares_credentials(&Uri::from_static(a), &Uri::from_static(b))
        };
        assert!(shares(["https://hub/a", "https://HUB:443/b"]));
        assert!(shares(["http://hub", "https://hub"]));
        for other in ["http://hub", "https://hub:8443", "https://cdn.hub", "https://hub@cdn"] {
            assert!(!shares(["https://hub", other]), "{other}");
        }
    }
}
