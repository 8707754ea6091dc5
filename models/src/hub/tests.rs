//! The hub client against a small hub on the loopback address.

use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use tiny_http::{Header, Method, Response, Server};

use super::*;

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
    /// Sends ten bytes a request.
    BreaksOff,
    /// Sends the first ten bytes, and then is unavailable.
    GoesDown,
}

struct Mock {
    hub: Hub,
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
            for request in listener.incoming_requests() {
                log.lock().unwrap().push(format!("{} {}", request.method(), request.url()));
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
        Self { hub, server, requests, _cache: cache }
    }

    fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        Repository::open(self.hub.clone(), "org/model", "main")?.fetch(name)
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
        (Fault::None, _) => reply(200, CONTENT),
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
    let repository = Repository::open(mock.hub.clone(), "org/model", COMMIT).unwrap();
    assert!(repository.fetch("config.json").unwrap_err().to_string().contains("HF_TOKEN"));
    assert!(!repository.absence_marker("config.json").exists());
}
