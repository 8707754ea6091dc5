//! Mirrors that redirect, or that change the hub's headers.

use std::fs;
use std::sync::mpsc;

use corvid_diagnostics::{Event, Level, Monitor};

use super::mock::{COMMIT, CONTENT, Mock, Reply, content_hash};

#[test]
fn a_mirror_under_a_path_may_redirect_in_any_form_and_still_gets_the_token() {
    for form in ["/mirror/cache/x?a=1", "../../../../cache/x?a=1", "http://HOST/mirror/cache/x?a=1"]
    {
        let mut mock = Mock::start(move |call| match &*call.target {
            _ if call.header("authorization").is_none() => Reply::new(401, b""),
            "/mirror/cache/x?a=1" => Reply::file(),
            target if target.starts_with("/mirror/org/model/resolve/") => {
                Reply::redirect(308, form.replace("HOST", call.header("host").unwrap()))
            }
            _ => Reply::new(404, b""),
        });
        mock.hub.endpoint += "/mirror";
        mock.assert_fetches();
    }
}

#[test]
fn another_host_serves_the_file_and_never_sees_the_token() {
    // The first is a second hub. The other is a store, which only the redirect describes.
    for is_store in [false, true] {
        let other = Mock::start(move |_| match is_store {
            true => Reply::new(200, CONTENT).with("etag", "0".repeat(64)),
            false => Reply::file(),
        });
        let url = other.url.clone();
        let mirror = Mock::start(move |call| {
            let reply = Reply::redirect(302, format!("{url}{}", call.target));
            match is_store {
                true => reply.with("x-repo-commit", COMMIT).with("x-linked-etag", content_hash()),
                false => reply,
            }
        });
        mirror.assert_fetches();
        assert_eq!(other.downloads(), 1);
        assert!(other.calls().iter().all(|call| call.header("authorization").is_none()));
    }
}

#[test]
fn a_password_in_the_endpoint_is_sent_and_never_shown() {
    let mut mock = Mock::start(|_| Reply::redirect(307, "/again"));
    mock.hub.endpoint = mock.url.replace("//", "//ada:secret@");
    let error = format!("{:?}", mock.fetch("weights").unwrap_err());
    assert!(error.contains("circle") && !error.contains("secret"), "{error}");
    let basic = Some("Basic YWRhOnNlY3JldA==");
    assert!(mock.calls().iter().all(|call| call.header("authorization") == basic));
}

#[test]
fn a_file_is_checked_without_its_size_or_commit_and_by_either_sha1() {
    let changes: [fn(Reply) -> Reply; 4] = [
        |reply| reply.without("content-length"),
        |reply| reply.without("x-repo-commit"),
        // These are from `git hash-object` and `sha1sum`.
        |reply| reply.with("etag", "W/\"8629c1ec5949e83430ff13a8232dd597498f3307\""),
        |reply| reply.with("etag", "ce670e20b900dbd468f99d2a4d4dae2c2b48bda8"),
    ];
    for change in changes {
        let sending = |body: Vec<u8>| {
            Mock::start(move |call| match call {
                _ if call.target.starts_with("/api/") => {
                    Reply::new(200, format!(r#"{{"sha": "{COMMIT}"}}"#).as_bytes())
                }
                _ if call.is_get() => change(Reply::new(200, &body)),
                _ => change(Reply::file()),
            })
        };
        sending(CONTENT.into()).assert_fetches();
        let error = sending(CONTENT.to_ascii_uppercase()).fetch("weights").unwrap_err();
        assert!(error.to_string().contains("damaged"), "{error}");
    }
}

#[test]
fn a_tag_that_is_no_hash_brings_a_warning_and_mixes_up_no_files() {
    let mut mock = Mock::start(|call| {
        let name = call.target.rsplit('/').next().unwrap();
        Reply::new(200, name.as_bytes()).with("x-repo-commit", COMMIT).with("etag", "\"5f3a-1\"")
    });
    let (sender, events) = mpsc::channel();
    mock.monitor = Monitor::new(move |event| sender.send(event.clone()).unwrap());
    for name in ["a", "b"] {
        assert_eq!(fs::read_to_string(mock.fetch(name).unwrap().unwrap()).unwrap(), name);
    }
    let is_warning = |event: &Event| matches!(event, Event::Notice { level: Level::Warning, .. });
    assert_eq!(events.try_iter().filter(is_warning).count(), 2);
}

#[test]
fn names_and_revisions_are_escaped() {
    let mock = Mock::start(|_| Reply::file());
    mock.open("refs/pr/2").unwrap().fetch("Q8/a b#1+é.gguf").unwrap().unwrap();
    let calls = mock.calls();
    assert_eq!(calls[0].target, "/org/model/resolve/refs%2Fpr%2F2/config.json");
    assert_eq!(calls[1].target, format!("/org/model/resolve/{COMMIT}/Q8/a%20b%231%2B%C3%A9.gguf"));
}
