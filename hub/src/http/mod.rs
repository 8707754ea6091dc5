//! The HTTP client that all of Corvid uses.

mod proxy;
mod redirect;
mod wait;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use ureq::config::Config;
use ureq::http::{Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

pub use self::proxy::Proxies;
pub use self::redirect::{MAX_REDIRECTS, redirect_target, shares_credentials};
pub use self::wait::asked_wait;
use crate::environment::Environment;

#[derive(Clone)]
pub struct HttpClient {
    agent: Agent,
    proxies: Proxies,
}

impl HttpClient {
    pub fn from_env() -> Self {
        Self::new(Proxies::new(&Environment::current()))
    }

    pub(crate) fn new(proxies: Proxies) -> Self {
        let config = Config::builder()
            .tls_config(tls())
            .http_status_as_error(false)
            // The proxy and the credentials are chosen anew for each URL that a redirect leads to.
            .proxy(None)
            .max_redirects(0)
            .user_agent(concat!("corvid/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(Duration::from_secs(20)))
            .build();
        Self { agent: config.into(), proxies }
    }

    /// The agent follows no redirect, and treats an error status as a response like any other. It
    /// connects directly, unless a request is given its [proxy](Self::proxy_for).
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    pub fn proxy_for(&self, url: &Uri) -> Result<Option<ureq::Proxy>> {
        self.proxies.for_url(url)
    }

    /// Gets a public file, wherever it has moved.
    pub fn get(&self, url: &str) -> Result<Response<Body>> {
        let mut url: Uri = url.parse().context("the address is not a URL")?;
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(Request::get(&url).body(())?, Duration::from_secs(300))?;
            match redirect_target(&url, &response)? {
                Some(target) => url = target,
                None => return Ok(response),
            }
        }
        bail!("the server redirects in a circle")
    }

    /// Sends one request, which fails once the server has been silent for the `timeout`.
    pub(crate) fn send(&self, request: Request<()>, timeout: Duration) -> Result<Response<Body>> {
        let proxy = self.proxy_for(request.uri())?;
        let request = self.agent.configure_request(request).proxy(proxy);
        Ok(self.agent.run(request.timeout_per_read(Some(timeout)).build())?)
    }
}

/// Trusts what the system trusts, as a company's proxy needs.
fn tls() -> TlsConfig {
    let config = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[cfg(target_os = "macos")]
    let config = config.provider(ureq::tls::TlsProvider::NativeTls);
    // ring builds in seconds, where the newer provider takes minutes.
    #[cfg(not(target_os = "macos"))]
    #[allow(deprecated)]
    let config =
        config.unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    config.build()
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })
}

pub fn header<'a, B>(response: &'a Response<B>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
