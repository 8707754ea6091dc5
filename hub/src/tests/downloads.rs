//! Hubs that break off, corrupt, refuse and are busy.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use corvid_diagnostics::{Cancelled, Event, Monitor, Unit};

use super::mock::{COMMIT, CONTENT, Call, Mock, Reply, TOKEN, content_hash};
use crate::cache::{create_parent, lock_blob};

/// Starts a hub that describes files rightly, and sends them as `get` does.
fn sending(get: fn(&Call) -> Reply) -> Mock {
    Mock::start(move |call| match call {
        _ if call.header("authorization") != Some("Bearer hf_secret") => Reply::new(401, b""),
        _ if call.target.ends_with("absent") => Reply::new(404, b""),
        _ if call.is_get() => get(call),
        _ => Reply::file(),
    })
}

fn whole(_: &Call) -> Reply {
    Reply::file()
}

fn ten_bytes(call: &Call) -> Reply {
    Reply::new(206, &CONTENT[call.offset()..CONTENT.len().min(call.offset() + 10)])
}

fn ten_bytes_and_silence(call: &Call) -> Reply {
    let mut reply = ten_bytes(call).with("content-length", CONTENT.len() - call.offset());
    reply.stalls = true;
    reply
}

fn part_path(mock: &Mock) -> PathBuf {
    mock.folder().join(format!("blobs/{}.incomplete", content_hash()))
}

#[test]
fn a_file_lands_in_the_standard_layout_and_is_fetched_once() {
    let mock = sending(whole);
    let path = mock.assert_fetches();
    assert_eq!(path, mock.folder().join("snapshots").join(COMMIT).join("weights"));
    assert_eq!(fs::read_to_string(mock.folder().join("refs/main")).unwrap(), COMMIT);
    assert_eq!(mock.fetch("absent").unwrap(), None);

    let before = mock.calls().len();
    assert_eq!((mock.fetch("weights").unwrap(), mock.fetch("absent").unwrap()), (Some(path), None));
    assert_eq!(mock.calls().len(), before + 2, "each opening asks only for the commit");
}

#[test]
fn offline_opens_no_connection() {
    let mut mock = sending(whole);
    mock.hub.offline = true;
    assert!(mock.fetch("weights").unwrap_err().to_string().contains("HF_HUB_OFFLINE"));
    assert_eq!(mock.calls().len(), 0);

    mock.hub.offline = false;
    let path = mock.fetch("weights").unwrap();
    let before = mock.calls().len();
    mock.hub.offline = true;
    assert_eq!((mock.fetch("weights").unwrap(), mock.fetch("other").unwrap()), (path, None));
    assert_eq!(mock.calls().len(), before);
}

#[test]
fn a_broken_or_silent_download_resumes() {
    sending(ten_bytes).assert_fetches();
    let mut silent = sending(ten_bytes_and_silence);
    silent.hub.download_timeout = Duration::from_millis(200);
    silent.assert_fetches();
}

#[test]
fn a_part_is_never_taken_for_the_file_and_the_next_run_completes_it() {
    let refuses_ranges = |call: &Call| match call.offset() {
        0 => Reply::file(),
        _ => Reply::new(416, b""),
    };
    // The first server takes ranges, and the others start over.
    for (get, downloads) in [(ten_bytes as fn(&Call) -> Reply, 3), (whole, 1), (refuses_ranges, 2)]
    {
        let mut first = sending(|call| match call.offset() {
            0 => ten_bytes(call),
            _ => Reply::new(503, b"unavailable"),
        });
        let error = first.fetch("weights").unwrap_err().to_string();
        assert!(error.contains("run again to resume"), "{error}");
        first.hub.offline = true;
        assert_eq!(first.fetch("weights").unwrap(), None);

        let mut second = sending(get);
        second.hub.cache.clone_from(&first.hub.cache);
        second.assert_fetches();
        assert_eq!(second.downloads(), downloads);
    }
}

#[test]
fn a_part_that_was_damaged_on_disk_is_fetched_anew() {
    for part in [&b"not the start"[..], &[0; 99]] {
        let mock = sending(ten_bytes);
        let path = part_path(&mock);
        create_parent(&path).and_then(|()| fs::write(&path, part)).unwrap();
        mock.assert_fetches();
    }
}

#[test]
fn an_error_page_or_a_damaged_file_never_enters_the_cache() {
    let forbidden = sending(|_| Reply::new(403, b"forbidden"));
    let corrupting = sending(|_| Reply::new(200, &CONTENT.to_ascii_uppercase()));
    for (mut mock, cause) in [(forbidden, "403"), (corrupting, "damaged")] {
        let error = mock.fetch("weights").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        mock.hub.offline = true;
        assert_eq!(mock.fetch("weights").unwrap(), None);
    }
}

#[test]
fn a_gated_model_names_its_licence_page_and_not_the_token() {
    let mock = Mock::start(|_| Reply::new(401, b"").with("x-error-code", "GatedRepo"));
    let error = format!("{:?}", mock.fetch("weights").unwrap_err());
    assert!(error.contains("https://huggingface.co/org/model") && error.contains("HF_TOKEN"));
    assert!(!error.contains(TOKEN));
}

#[test]
fn a_hidden_repository_is_not_remembered_as_an_empty_one() {
    let mock = Mock::start(|_| Reply::new(404, b"").with("x-error-code", "RepoNotFound"));
    let repository = mock.open(COMMIT).unwrap();
    assert!(repository.fetch("config.json").unwrap_err().to_string().contains("HF_TOKEN"));
    assert!(!repository.absence_marker("config.json").exists());
}

#[test]
fn a_rate_limit_is_waited_out_for_as_long_as_either_header_says() {
    for (name, value) in [("ratelimit", r#""resolvers";r=0;t=1"#), ("retry-after", "1")] {
        let mut first = None;
        let mock = Mock::start(move |_| match first.get_or_insert_with(Instant::now).elapsed() {
            elapsed if elapsed < Duration::from_secs(1) => Reply::new(429, b"").with(name, value),
            _ => Reply::file(),
        });
        mock.assert_fetches();
        assert_eq!(mock.calls().len(), 4, "only the first request is refused");
    }
}

#[test]
fn every_request_is_tried_again_after_a_passing_fault_but_not_for_ever() {
    for status in [408, 429, 500, 502, 503, 504] {
        let mut calls = 0;
        let flaky = Mock::start(move |_| {
            calls += 1;
            if calls % 6 == 0 { Reply::file() } else { Reply::new(status, b"") }
        });
        flaky.assert_fetches();

        let down = Mock::start(move |_| Reply::new(status, b""));
        assert!(down.fetch("weights").unwrap_err().to_string().contains(&status.to_string()));
        assert_eq!(down.calls().len(), 6);
    }
    let later = Mock::start(|_| Reply::new(429, b"").with("retry-after", 7200));
    assert!(later.fetch("weights").unwrap_err().to_string().contains("7200s"));
}

#[test]
fn a_busy_hub_delays_only_what_the_cache_lacks() {
    let filled = sending(whole);
    filled.assert_fetches();
    let busy_for = |mut refusals: usize| {
        let mut mock = Mock::start(move |_| match refusals.checked_sub(1) {
            Some(fewer) => {
                refusals = fewer;
                Reply::new(429, b"")
            }
            None => Reply::file(),
        });
        mock.hub.cache.clone_from(&filled.hub.cache);
        mock
    };
    let down = busy_for(usize::MAX);
    down.assert_fetches();
    assert_eq!(down.calls().len(), 1);
    for revision in ["main", COMMIT] {
        let repository = down.open(revision).unwrap();
        assert!(repository.fetch("other").unwrap().is_none() && repository.is_unknown("other"));
    }
    assert!(busy_for(3).fetch("other").unwrap().is_some());
}

#[test]
fn a_download_reports_each_byte_once() {
    let (mut mock, (sender, events)) = (sending(ten_bytes), mpsc::channel());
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
    let mock = sending(ten_bytes_and_silence);
    let has_part = || fs::read(part_path(&mock)).is_ok_and(|part| part == CONTENT[..10]);
    assert!(mock.cancel_fetch(has_part).is::<Cancelled>());
    assert!(has_part());
    assert_eq!(mock.downloads(), 1);
}

#[test]
fn the_wait_for_another_download_or_for_a_busy_hub_can_be_cancelled() {
    let mock = sending(whole);
    let _lock = lock_blob(&mock.folder(), &content_hash(), &mock.monitor).unwrap().unwrap();
    assert!(mock.cancel_fetch(|| mock.calls().len() == 2).is::<Cancelled>());

    let busy = Mock::start(|_| Reply::new(429, b"").with("retry-after", 600));
    assert!(busy.cancel_fetch(|| busy.calls().len() == 1).is::<Cancelled>());
}

#[test]
fn a_cancelled_job_does_not_fall_back_on_the_cache() {
    let mut mock = sending(whole);
    mock.assert_fetches();
    mock.monitor = Monitor::default().cancelled_by(Arc::new(AtomicBool::new(true)));
    assert!(mock.fetch("weights").unwrap_err().is::<Cancelled>());
}
