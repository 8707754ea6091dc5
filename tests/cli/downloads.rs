//! Downloads of published data that break off. The hub's are tested beside its client.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::server::{Served, Server};
use crate::support::{Sandbox, finish, folder_from};

#[test]
#[ignore = "needs the published data, and tar"]
fn an_archive_that_breaks_off_is_never_cached_and_is_fetched_anew() {
    let mut tar = Command::new("tar");
    tar.args(["cz", "emergent_analogies_LLM/digit_mat"]);
    let archive = tar.current_dir(folder_from("CORVID_PUBLISHED")).output().unwrap().stdout;
    // The last cut leaves every file whole, and lacks only the end of the checksum.
    let cuts = [0, archive.len() / 2, archive.len() - 1];
    let served = AtomicUsize::new(0);
    let server = Server::start(move |_| {
        let end = cuts.get(served.fetch_add(1, SeqCst)).copied().unwrap_or(archive.len());
        Served { status: 200, headers: Vec::new(), body: archive[..end].to_vec() }
    });
    let sandbox = Sandbox::new();
    let fetch = || {
        let mut command = sandbox.command("data fetch digit-matrices");
        finish(command.env("CORVID_DATA_ENDPOINT", &server.url), b"")
    };
    for cut in cuts {
        let outcome = fetch();
        assert_eq!(outcome.code, Some(1), "cut at {cut}: {}", outcome.stderr);
        assert!(outcome.stdout.is_empty() && !sandbox.path("cache").exists(), "cut at {cut}");
    }
    let paths = fetch().succeeded().stdout;
    assert_eq!((fetch().succeeded().stdout, server.calls().len()), (paths, cuts.len() + 1));
}
