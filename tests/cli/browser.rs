//! Headless Chromium, driven over WebDriver on the loopback address.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::list;

pub struct Browser {
    driver: Child,
    agent: ureq::Agent,
    session: String,
}

impl Browser {
    pub fn start(width: usize) -> Self {
        let driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn();
        let mut driver = driver.expect("chromedriver is not on the PATH; run .ci/browser");
        let mut lines =
            BufReader::new(driver.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
        let port = lines
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")));
        let session =
            format!("http://127.0.0.1:{}/session", port.expect("chromedriver did not start"));
        let agent =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let mut browser = Self { driver, agent, session };

        // No name resolves, so a page that did ask for something would be seen and yet reach nothing.
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--no-proxy-server",
            "--disable-dev-shm-usage",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ];
        let screen = json!({"deviceMetrics": {"width": width, "height": 800, "touch": false}});
        let wishes = json!({
            "goog:chromeOptions": {"args": arguments, "mobileEmulation": screen},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        });
        let opened = browser.call("", json!({"capabilities": {"alwaysMatch": wishes}}));
        browser.session += &format!("/{}", opened["sessionId"].as_str().unwrap());
        browser
    }

    pub fn open(&self, page: &Path) {
        // Drops what the browser's own first page asked for.
        self.requests();
        self.visit(&format!("file://{}", page.display()));
    }

    pub fn visit(&self, url: &str) {
        self.call("/url", json!({"url": url}));
    }

    /// The button is `back` or `refresh`.
    pub fn press(&self, button: &str) {
        self.call(&format!("/{button}"), json!({}));
    }

    /// The text of each element that the selector finds.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script =
            "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)";
        serde_json::from_value(
            self.call("/execute/sync", json!({"script": script, "args": [selector]})),
        )
        .unwrap()
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn click(&self, selector: &str) {
        self.act(["css selector", selector], "click", json!({}));
    }

    /// `menu` is an XPath test of a `select`, such as `@id='task'`.
    pub fn choose(&self, menu: &str, option: &str) {
        self.act(["xpath", &format!("//select[{menu}]/option[.='{option}']")], "click", json!({}));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        self.act(["css selector", selector], "value", json!({"text": text}));
    }

    /// All that reached the console since the last call.
    pub fn console(&self) -> Vec<Value> {
        list(&self.call("/se/log", json!({"type": "browser"}))).into()
    }

    /// The addresses asked for since the last call.
    pub fn requests(&self) -> Vec<String> {
        let log = self.call("/se/log", json!({"type": "performance"}));
        Vec::from_iter(list(&log).iter().filter_map(|entry| {
            let event: Value = serde_json::from_str(entry["message"].as_str()?).unwrap();
            let url = event["message"]["params"]["request"]["url"].as_str()?;
            (!url.starts_with("data:")).then(|| url.into())
        }))
    }

    fn act(&self, [using, value]: [&str; 2], action: &str, body: Value) {
        let found = self.call("/element", json!({"using": using, "value": value}));
        let id = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
        self.call(&format!("/element/{id}/{action}"), body);
    }

    fn call(&self, route: &str, body: Value) -> Value {
        let mut reply =
            self.agent.post(format!("{}{route}", self.session)).send(body.to_string()).unwrap();
        let text = reply.body_mut().read_to_string().unwrap();
        assert!(reply.status().is_success(), "{route} with {body}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.agent.delete(&self.session).call();
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}
