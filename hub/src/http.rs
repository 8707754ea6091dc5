//! The HTTP client that all of Corvid uses.

use std::time::Duration;

use ureq::Agent;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

/// Returns a client that treats an error status as a response like any other.
pub fn http_agent() -> Agent {
    let config = Agent::config_builder()
        .tls_config(tls())
        .http_status_as_error(false)
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .user_agent(concat!("corvid/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        // A download that outlasts this resumes, so it only ends one that has stalled.
        .timeout_recv_body(Some(Duration::from_secs(600)));
    config.build().into()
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
