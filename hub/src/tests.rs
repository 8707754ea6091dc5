//! The hub client against a small hub on the loopback address.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Result;
use corvid_diagnostics::{Cancelled, Event, Monitor, Unit};
use sha2::{Digest, Sha256};
use tiny_http::{Header, Method, Response, Server};

use crate::cache::{create_parent, lock_blob};
use crate::{Hub, Repository};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const CONTENT: &[u8] = b"the weights of a very small model";
const TOKEN: &str = "hf_secret";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Gated,
    Private,
    RefusesGet,
    Corrupts,
    /// The server sends ten bytes for each request.
    BreaksOff,
    /// The server sends the first ten bytes, and is then unavailable.
    GoesDown,
    /// The server sends the first ten bytes, and then keeps the connection open in silence.
    Stalls,
}

struct Mock {
    hub: Hub,
    monitor: Monitor,
    server: Arc<Server>,
    requests: Arc<Mutex<Vec<String>>>,
    _cache: tempfile::TempDir,
}

impl Mock {
    fn start(fault: Fault) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (listener, log) = (Arc::clone(&server), Arc::clone(&requests));
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for request in listener.incoming_requests() {
                log.lock().unwrap().push(format!("{} {}", request.method(), request.url()));
                if fault == Fault::Stalls && *request.method() == Method::Get {
                    let mut writer = request.into_writer();
                    write!(writer, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", CONTENT.len())
                        .unwrap();
                    writer.write_all(&CONTENT[..10]).and_then(|()| writer.flush()).unwrap();
                    stalled.push(writer);
                    continue;
                }
                let response = answer(&request, fault);
                request.respond(response).unwrap();
            }
        });
        let cache = tempfile::tempdir().unwrap();
        let hub = Hub {
            endpoint: format!("http://{}", server.server_addr()),
            cache: cache.path().into(),
            token: Some(TOKEN.into()),
            offline: false,
        };
        Self { hub, monitor: Monitor::default(), server, requests, _cache: cache }
    }

    fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        Repository::open(self.hub.clone(), "org/model", "main", &self.monitor)?.fetch(name)
    }

    /// Fetches the weights, cancels that once `is_waiting` holds, and returns its error.
    fn cancel_fetch(&self, is_waiting: impl Fn() -> bool) -> anyhow::Error {
        let (flag, (sender, outcome)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let (hub, monitor) = (self.hub.clone(), Monitor::default().cancelled_by(flag.clone()));
        std::thread::spawn(move || {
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

    fn request_count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn answer(request: &tiny_http::Request, fault: Fault) -> Response<std::io::Cursor<Vec<u8>>> {
    let sent =
        |name| request.headers().iter().find(|h| h.field.equiv(name)).map(|h| h.value.as_str());
    let header = |name: &str, value: &str| Header::from_bytes(name, value).unwrap();
    let reply = |status: u16, body: &[u8]| Response::from_data(body).with_status_code(status);
    assert_eq!(sent("authorization"), Some("Bearer hf_secret"));
    let start = sent("range").map_or(0, |range| range[6..range.len() - 1].parse().unwrap());
    match (fault, request.method()) {
        (Fault::Private, _) => reply(404, b"").with_header(header("x-error-code", "RepoNotFound")),
        (Fault::Gated, _) => reply(401, b"").with_header(header("x-error-code", "GatedRepo")),
        _ if request.url().ends_with("absent") => reply(404, b""),
        (_, Method::Head) => reply(200, CONTENT)
            .with_header(header("x-repo-commit", COMMIT))
            .with_header(header("etag", &format!("\"{:x}\"", Sha256::digest(CONTENT)))),
        (Fault::RefusesGet, _) => reply(403, b"forbidden"),
        (Fault::Corrupts, _) => reply(200, &CONTENT.to_ascii_uppercase()),
        (Fault::BreaksOff, _) => reply(206, &CONTENT[start..CONTENT.len().min(start + 10)]),
        (Fault::GoesDown, _) if start == 0 => reply(200, &CONTENT[..10]),
        (Fault::GoesDown, _) => reply(503, b"unavailable"),
        (Fault::None | Fault::Stalls, _) => reply(200, CONTENT),
    }
}

#[test]
fn a_file_lands_in_the_standard_layout_and_is_fetched_once() {
    let mock = Mock::start(Fault::None);
    let path = mock.fetch("weights").unwrap().unwrap();
    let folder = mock.hub.cache.join("models--org--model");
    assert_eq!(path, folder.join("snapshots").join(COMMIT).join("weights"));
    assert_eq!(fs::read(&path).unwrap(), CONTENT);
    assert_eq!(fs::read_to_string(folder.join("refs/main")).unwrap(), COMMIT);
    assert_eq!(mock.fetch("absent").unwrap(), None);

    let before = mock.request_count();
    assert_eq!((mock.fetch("weights").unwrap(), mock.fetch("absent").unwrap()), (Some(path), None));
    assert_eq!(mock.request_count(), before + 2, "each opening asks only for the commit");
}

#[test]
fn offline_opens_no_connection() {
    let mut mock = Mock::start(Fault::None);
    mock.hub.offline = true;
    assert!(mock.fetch("weights").unwrap_err().to_string().contains("HF_HUB_OFFLINE"));
    assert_eq!(mock.request_count(), 0);

    mock.hub.offline = false;
    let path = mock.fetch("weights").unwrap();
    let before = mock.request_count();
    mock.hub.offline = true;
    assert_eq!((mock.fetch("weights").unwrap(), mock.fetch("other").unwrap()), (path, None));
    assert_eq!(mock.request_count(), before);
}

#[test]
fn a_broken_download_resumes() {
    let mock = Mock::start(Fault::BreaksOff);
    assert_eq!(fs::read(mock.fetch("weights").unwrap().unwrap()).unwrap(), CONTENT);
}

#[test]
fn a_part_is_never_taken_for_the_file_and_the_next_run_completes_it() {
    // The first server takes ranges, and the second starts over.
    for (fault, downloads) in [(Fault::BreaksOff, 3), (Fault::None, 1)] {
        let mut first = Mock::start(Fault::GoesDown);
        let error = first.fetch("weights").unwrap_err().to_string();
        assert!(error.contains("run again to resume"), "{error}");
        first.hub.offline = true;
        assert_eq!(first.fetch("weights").unwrap(), None);

        let mut second = Mock::start(fault);
        second.hub.cache.clone_from(&first.hub.cache);
        assert_eq!(fs::read(second.fetch("weights").unwrap().unwrap()).unwrap(), CONTENT);
        let requests = second.requests.lock().unwrap();
        assert_eq!(requests.iter().filter(|line| line.starts_with("GET")).count(), downloads);
    }
}

#[test]
fn a_part_that_was_damaged_on_disk_is_dropped() {
    for part in [&b"not the start"[..], &[0; 99]] {
        let mock = Mock::start(Fault::BreaksOff);
        let name = format!("models--org--model/blobs/{:x}.incomplete", Sha256::digest(CONTENT));
        let path = mock.hub.cache.join(name);
        create_parent(&path).and_then(|()| fs::write(&path, part)).unwrap();
        assert!(mock.fetch("weights").unwrap_err().to_string().contains("damaged"));
        assert_eq!(fs::read(mock.fetch("weights").unwrap().unwrap()).unwrap(), CONTENT);
    }
}

#[test]
fn an_error_page_or_a_damaged_file_never_enters_the_cache() {
    for (fault, cause) in [(Fault::RefusesGet, "403"), (Fault::Corrupts, "damaged")] {
        let mut mock = Mock::start(fault);
        let error = mock.fetch("weights").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        mock.hub.offline = true;
        assert_eq!(mock.fetch("weights").unwrap(), None);
    }
}

#[test]
fn a_gated_model_names_its_licence_page_and_not_the_token() {
    let error = format!("{:?}", Mock::start(Fault::Gated).fetch("weights").unwrap_err());
    assert!(error.contains("https://huggingface.co/org/model") && error.contains("HF_TOKEN"));
    assert!(!error.contains(TOKEN));
}

#[test]
fn a_hidden_repository_is_not_remembered_as_an_empty_one() {
    let mock = Mock::start(Fault::Private);
    let repository =
        Repository::open(mock.hub.clone(), "org/model", COMMIT, &mock.monitor).unwrap();
    assert!(repository.fetch("config.json").unwrap_err().to_string().contains("HF_TOKEN"));
    assert!(!repository.absence_marker("config.json").exists());
}

#[test]
fn a_download_reports_each_byte_once() {
    let (mut mock, (sender, events)) = (Mock::start(Fault::BreaksOff), mpsc::channel());
    mock.monitor = Monitor::new(move |event| sender.send(event.clone()).unwrap());
    mock.fetch("weights").unwrap();
    let events = Vec::from_iter(events.try_iter());
    let [Event::Progress(first), .., Event::Progress(last), Event::StageEnded] = &events[..] else {
        panic!("{events:?}")
    };
    assert_eq!((&*first.stage, first.unit, first.done), ("downloading weights", Unit::Bytes, 0));
    assert_eq!([last.done, last.total], [CONTENT.len() as u64; 2]);
}

#[test]
fn a_stalled_download_can_be_cancelled_and_keeps_its_part() {
    let mock = Mock::start(Fault::Stalls);
    let name = format!("models--org--model/blobs/{:x}.incomplete", Sha256::digest(CONTENT));
    let has_part = || fs::read(mock.hub.cache.join(&name)).is_ok_and(|part| part == CONTENT[..10]);
    assert!(mock.cancel_fetch(has_part).is::<Cancelled>());
    assert!(has_part());
    let requests = mock.requests.lock().unwrap();
    assert_eq!(requests.iter().filter(|line| line.starts_with("GET")).count(), 1);
}

#[test]
fn the_wait_for_another_download_can_be_cancelled() {
    let mock = Mock::start(Fault::None);
    let hash = format!("{:x}", Sha256::digest(CONTENT));
    let _lock =
        lock_blob(&mock.hub.cache.join("models--org--model"), &hash, &mock.monitor).unwrap();
    assert!(mock.cancel_fetch(|| mock.request_count() == 2).is::<Cancelled>());
}

#[test]
fn a_cancelled_job_does_not_fall_back_on_the_cache() {
    let mut mock = Mock::start(Fault::None);
    mock.fetch("weights").unwrap();
    mock.monitor = Monitor::default().cancelled_by(Arc::new(AtomicBool::new(true)));
    assert!(mock.fetch("weights").unwrap_err().is::<Cancelled>());
}
