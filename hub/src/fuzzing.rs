//! What the target in `fuzz/` needs beyond the public interface.

use ureq::http::{Response, Uri};

use crate::environment::Environment;
use crate::http::{Proxies, asked_wait, redirect_target};

/// Reads the text as each header and proxy variable that this crate parses.
pub fn headers(text: &str) {
    let mut url = Uri::from_static("https://hub.test/org/model?query");
    for (status, name) in [(307, "location"), (429, "ratelimit"), (429, "retry-after")] {
        if let Ok(response) = Response::builder().status(status).header(name, text).body(()) {
            url = redirect_target(&url, &response).ok().flatten().unwrap_or(url);
            asked_wait(&response);
        }
    }
    let variables = ["all_proxy", "no_proxy"].map(|name| (name.into(), text.into()));
    let _ = Proxies::new(&Environment { variables: variables.into(), home: None }).for_url(&url);
}
