//! Whatever a command does not act on is refused or named, and the records keep what was named.

use serde_json::json;

use crate::server::{Served, Server};
use crate::support::Sandbox;

const RUN: &str = "run --task digit-matrices --limit";

#[test]
fn a_notice_stays_in_the_manifest_and_on_every_page() {
    let sandbox = Sandbox::new();
    sandbox.model("private/bare", 0, json!({}));
    for file in ["tokenizer.json", "tokenizer_config.json"] {
        std::fs::remove_file(sandbox.path("private/bare").join(file)).unwrap();
    }
    let (call, notice) =
        (format!("{RUN} 2 --model private/bare --random-weights"), "each byte is a token");
    sandbox.corvid(&format!("{call} --shard 1/2 --out a")).succeeded();
    sandbox.corvid(&format!("{call} --shard 2/2 --out b --retries 1")).succeeded();
    sandbox.corvid("merge a b --out whole").succeeded();
    sandbox.corvid(&format!("{call} --out whole")).succeeded();
    let kept = sandbox.json("whole/manifest.json")["notices"].to_string();
    assert_eq!([notice, "--retries"].map(|words| kept.matches(words).count()), [1, 1], "{kept}");

    sandbox.corvid(&format!("{RUN} 2 --model tiny --out quiet")).succeeded();
    assert!(sandbox.json("quiet/manifest.json").get("notices").is_none());
    sandbox.corvid("report quiet whole --out board.html").succeeded();
    assert!(sandbox.corvid("compare quiet whole --out c").succeeded().words().contains(notice));
    for page in ["whole/report.html", "board.html", "c/report.html"].map(|page| sandbox.read(page))
    {
        assert!(
            page.split_once("<main>").unwrap().0.contains(notice) && !page.contains("private/")
        );
    }
}

#[test]
fn a_smaller_limit_than_the_folder_holds_is_explained() {
    let sandbox = Sandbox::new();
    let said =
        |limit| sandbox.corvid(&format!("{RUN} {limit} --model tiny --out a")).succeeded().stderr;
    assert!([said(2), said(7), said(7)].iter().all(|said| !said.contains("--limit")));
    assert!(said(2).contains("holds 5 episodes of digit-matrices beyond this --limit"));
}

#[test]
fn an_option_that_cannot_act_is_refused_or_named() {
    let (sandbox, server) = (Sandbox::new(), Server::start(|_| Served::text("1]")));
    let served = format!("--endpoint {}/v1", server.url);
    for call in [&*format!("{RUN} 1"), &format!("{RUN} 1 --dry-run"), "score -", "forge"] {
        let call = format!("{call} --model tiny --reasoning-tokens 9");
        sandbox.corvid(&call).refused(&["--reasoning-tokens", "served"]);
    }
    sandbox.corvid(&format!("forge --model m {served} --precision q4_0")).refused(&["--precision"]);
    sandbox
        .corvid("grade --task digit-matrices --n 2 --answers x --out g")
        .refused(&["--n is only for"]);
    for option in [
        "--concurrency 2",
        "--timeout 9",
        "--split",
        "--chat-template vicuna",
        &format!("--threads 1 {served}"),
    ] {
        let said = sandbox.corvid(&format!("{RUN} 1 --model tiny {option}")).succeeded().stderr;
        let name = option.split(' ').next().unwrap();
        assert!(
            said.lines().any(|line| line.contains(name) && line.contains("no effect")),
            "{said}"
        );
        std::fs::remove_dir_all(sandbox.path("runs")).unwrap();
    }
}
