//! A scripted hub, and a client's settings for it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use corvid_diagnostics::Monitor;
use sha2::{Digest, Sha256};

use crate::environment::Environment;
use crate::{Hub, Repository};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const CONTENT: &[u8] = b"the weights of a very small model";
pub const TOKEN: &str = "hf_secret";

pub fn content_hash() -> String {
    format!("{:x}", Sha256::digest(CONTENT))
}

pub fn environment(variables: &[(&str, &str)]) -> Environment {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    Environment { variables: variables.collect(), home: Some("/home/ada".into()) }
}

#[derive(Clone)]
pub struct Call {
    pub method: String,
    pub target: String,
    headers: Vec<String>,
}

impl Call {
    fn read(stream: &TcpStream) -> Option<Self> {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let headers = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let mut words = headers.first()?.split(' ').map(String::from);
        Some(Self { method: words.next()?, target: words.next()?, headers })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn is_get(&self) -> bool {
        self.method == "GET"
    }

    pub fn offset(&self) -> usize {
        self.header("range").map_or(0, |range| range[6..range.len() - 1].parse().unwrap())
    }
}

pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
    /// The connection stays open, in silence, after the body.
    pub stalls: bool,
}

impl Reply {
    pub fn new(status: u16, body: &[u8]) -> Self {
        let reply = Self { status, headers: Vec::new(), body: body.into(), stalls: false };
        reply.with("content-length", body.len())
    }

    /// Returns what the hub answers for any file.
    pub fn file() -> Self {
        let etag = format!("\"{}\"", content_hash());
        Self::new(200, CONTENT).with("x-repo-commit", COMMIT).with("etag", etag)
    }

    pub fn redirect(status: u16, location: impl ToString) -> Self {
        Self::new(status, b"moved").with("location", location)
    }

    pub fn with(self, name: &'static str, value: impl ToString) -> Self {
        let mut reply = self.without(name);
        reply.headers.push((name, value.to_string()));
        reply
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(own, _)| *own != name);
        self
    }

    fn write(&self, mut stream: &TcpStream, call: &Call) {
        let lines = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let lines = String::from_iter(lines);
        let head = format!("HTTP/1.1 {} \r\n{lines}connection: close\r\n\r\n", self.status);
        let body = if call.is_get() { &self.body[..] } else { &[] };
        // The client may have hung up.
        let _ = stream.write_all(&[head.as_bytes(), body].concat());
    }
}

pub struct Mock {
    pub url: String,
    pub hub: Hub,
    pub monitor: Monitor,
    calls: Arc<Mutex<Vec<Call>>>,
    _cache: tempfile::TempDir,
}

impl Mock {
    pub fn start(script: impl FnMut(&Call) -> Reply + Send + 'static) -> Self {
        Self::behind(|_| {}, script)
    }

    /// Each connection begins with the `handshake`.
    pub fn behind(
        handshake: impl Fn(&TcpStream) + Send + 'static,
        mut script: impl FnMut(&Call) -> Reply + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let calls = Arc::new(Mutex::new(Vec::new()));
        let log = calls.clone();
        thread::spawn(move || {
            let mut stalled = Vec::new();
            for stream in listener.incoming().flatten() {
                handshake(&stream);
                let Some(call) = Call::read(&stream) else { continue };
                log.lock().unwrap().push(call.clone());
                let reply = script(&call);
                reply.write(&stream, &call);
                stalled.extend(reply.stalls.then_some(stream));
            }
        });
        let cache = tempfile::tempdir().unwrap();
        let env = environment(&[("HF_ENDPOINT", &url), ("HF_TOKEN", TOKEN)]);
        let (hub, first_wait) = (Hub::new(&env).unwrap(), Duration::from_millis(1));
        let hub = Hub { cache: cache.path().into(), first_wait, ..hub };
        Self { url, hub, monitor: Monitor::default(), calls, _cache: cache }
    }

    pub fn open(&self, revision: &str) -> Result<Repository> {
        Repository::open(self.hub.clone(), "org/model", revision, &self.monitor)
    }

    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        self.open("main")?.fetch(name)
    }

    #[track_caller]
    pub fn assert_fetches(&self) -> PathBuf {
        let path = self.fetch("weights").unwrap().unwrap();
        assert_eq!(fs::read(&path).unwrap(), CONTENT);
        path
    }

    /// Fetches the weights, cancels that once `is_waiting` holds, and returns its error.
    pub fn cancel_fetch(&self, is_waiting: impl Fn() -> bool) -> anyhow::Error {
        let (flag, (sender, outcome)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let (hub, monitor) = (self.hub.clone(), Monitor::default().cancelled_by(flag.clone()));
        thread::spawn(move || {
            let repository = Repository::open(hub, "org/model", "main", &monitor);
            sender.send(repository.and_then(|repository| repository.fetch("weights"))).unwrap();
        });
        while let Err(error) = outcome.recv_timeout(Duration::from_millis(100)) {
            assert_eq!(error, mpsc::RecvTimeoutError::Timeout);
            if is_waiting() {
                flag.store(true, Ordering::Relaxed);
                return outcome.recv_timeout(Duration::from_secs(20)).unwrap().unwrap_err();
            }
        }
        panic!("the fetch ended before it was cancelled")
    }

    /// Returns the repository's folder in the cache.
    pub fn folder(&self) -> PathBuf {
        self.hub.cache.join("models--org--model")
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn downloads(&self) -> usize {
        self.calls().iter().filter(|call| call.is_get()).count()
    }
}
