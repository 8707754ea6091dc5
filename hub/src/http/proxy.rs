//! The choice of a proxy for a URL, by the rules of `httpx`, on which `huggingface_hub` stands.
//!
//! ureq's own rule takes the first proxy that is set, whatever the URL's scheme.

use std::net::IpAddr;

use anyhow::Result;
use corvid_diagnostics::refuse;
use ureq::Proxy;
use ureq::http::Uri;

use super::port;
use crate::environment::Environment;

/// The type has no `Debug`, since a proxy's URL may hold a password.
#[derive(Clone)]
pub struct Proxies {
    http: Option<Setting>,
    https: Option<Setting>,
    exceptions: Vec<String>,
}

#[derive(Clone)]
struct Setting {
    variable: String,
    value: String,
}

impl Setting {
    /// A name in lower case wins, even when its value is empty.
    fn read(env: &Environment, name: &str) -> Option<Self> {
        let names = [name.into(), name.to_uppercase()];
        let variable = names.into_iter().find(|name| env.variables.contains_key(name))?;
        Some(Self { value: env.first(&[&variable])?.into(), variable })
    }
}

impl Proxies {
    pub fn new(env: &Environment) -> Self {
        let [http, https] = ["http_proxy", "https_proxy"]
            .map(|name| Setting::read(env, name).or_else(|| Setting::read(env, "all_proxy")));
        let list = Setting::read(env, "no_proxy").map(|setting| setting.value).unwrap_or_default();
        let exceptions = list.split(',').map(|entry| entry.trim().to_lowercase());
        Self { http, https, exceptions: exceptions.filter(|entry| !entry.is_empty()).collect() }
    }

    /// A proxy that cannot be used is an error, since going around it could break a site's rules.
    pub fn for_url(&self, url: &Uri) -> Result<Option<Proxy>> {
        let setting = if url.scheme_str() == Some("https") { &self.https } else { &self.http };
        let is_excepted = self.exceptions.iter().any(|entry| covers(entry, url));
        let Some(Setting { variable, value }) = setting.as_ref().filter(|_| !is_excepted) else {
            return Ok(None);
        };
        // The proxy looks the host up, since a machine behind one often cannot.
        match Proxy::new(&value.replacen("socks5://", "socks5h://", 1)) {
            Ok(proxy) => Ok(Some(proxy)),
            Err(_) => refuse!(
                "{variable} is not a proxy's URL; write it like http://host:3128 or socks5://host:1080"
            ),
        }
    }
}

/// Tells whether an entry of `no_proxy` covers the URL.
fn covers(entry: &str, url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let entry = match entry.split_once("://") {
        Some((scheme, rest)) if scheme == "all" || Some(scheme) == url.scheme_str() => rest,
        Some(_) => return false,
        None => entry,
    };
    if let Some(network) = Network::parse(entry) {
        return host.parse().is_ok_and(|address| network.holds(address));
    }
    let name = entry.trim_end_matches('/');
    let name = name.strip_suffix(&format!(":{}", port(url))).unwrap_or(name);
    let name = name.trim_matches(['[', ']']).trim_start_matches('*');
    // `site.org` covers the site and its subdomains, and `.site.org` only the subdomains.
    host.strip_suffix(name).is_some_and(|before| {
        name.is_empty() || name.starts_with('.') || before.is_empty() || before.ends_with('.')
    })
}

/// An IP address, or a range of them in CIDR notation.
struct Network {
    address: IpAddr,
    prefix_bits: u32,
}

impl Network {
    fn parse(text: &str) -> Option<Self> {
        let (address, prefix_bits) = text.split_once('/').unwrap_or((text, "128"));
        Some(Self { address: address.parse().ok()?, prefix_bits: prefix_bits.parse().ok()? })
    }

    fn holds(&self, other: IpAddr) -> bool {
        let (shared_bits, all_bits) = match (self.address, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 32),
            (IpAddr::V6(a), IpAddr::V6(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 128),
            _ => return false,
        };
        shared_bits >= self.prefix_bits.min(all_bits)
    }
}
