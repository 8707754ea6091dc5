//! Models from a hub on the loopback address. The client's own tests lie beside it.

use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::server::{Served, Server};
use crate::support::{Outcome, Sandbox, finish};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Lists the `names`, and serves those that the tiny model has.
fn hub(sandbox: &Sandbox, names: &'static [&str]) -> Server {
    let folder = sandbox.path("tiny");
    Server::start(move |call| {
        if call.path.starts_with("/api/") {
            let siblings = Value::from_iter(names.iter().map(|name| json!({"rfilename": name})));
            return Served::json(200, json!({"sha": COMMIT, "siblings": siblings}));
        }
        let name = names.iter().find(|name| call.path.ends_with(&format!("/{name}")));
        let Some(body) = name.and_then(|name| std::fs::read(folder.join(name)).ok()) else {
            return Served::error(404, "no such file");
        };
        let etag = format!("{:x}", Sha256::digest(&body));
        Served {
            status: 200,
            headers: vec![("etag", etag), ("x-repo-commit", COMMIT.into())],
            body,
        }
    })
}

fn score(sandbox: &Sandbox, hub: &Server, variables: &[(&str, &str)]) -> Outcome {
    corvid(sandbox, hub, "score -", variables)
}

fn corvid(sandbox: &Sandbox, hub: &Server, verb: &str, variables: &[(&str, &str)]) -> Outcome {
    let mut command = sandbox.command(&format!("{verb} --model org/tiny"));
    command.env_clear().env("HOME", sandbox.path("home")).env("HF_ENDPOINT", &hub.url);
    finish(command.envs(variables.iter().copied()), br#"{"context":"a","choices":["b"]}"#)
}

const WHOLE: &[&str] = &["config.json", "tokenizer.json", "model.safetensors", "m-Q8_0.gguf"];

#[test]
fn the_environment_places_the_cache_and_gives_the_token() {
    let sandbox = Sandbox::new();
    let hub = hub(&sandbox, WHOLE);
    let variables =
        [("HF_HOME", "~/hf"), ("HUGGING_FACE_HUB_TOKEN", "old"), ("https_proxy", "unusable://")];
    score(&sandbox, &hub, &variables).succeeded();
    assert!(sandbox.path("home/hf/hub/models--org--tiny").is_dir() && !sandbox.path("~").exists());
    assert!(hub.calls().iter().all(|call| call.authorization.as_deref() == Some("Bearer old")));
}

#[test]
fn a_repository_of_ggufs_lists_its_variants_though_it_has_a_whole_config() {
    let sandbox = Sandbox::new();
    let hub = hub(&sandbox, &["config.json", "tokenizer.json", "m-Q4_K_M.gguf", "m-Q8_0.gguf"]);
    // The second call finds the config in the cache.
    for _ in 0..2 {
        score(&sandbox, &hub, &[]).refused(&["m-Q4_K_M", "m-Q8_0"]);
    }
    corvid(&sandbox, &hub, "tokenize", &[]).succeeded();
    let bare = self::hub(&sandbox, &["config.json", "m-Q4_K_M.gguf", "m-Q8_0.gguf"]);
    corvid(&sandbox, &bare, "tokenize", &[("HF_HOME", "other")]).refused(&["m-Q4_K_M", "m-Q8_0"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_system_without_flock_takes_downloads() {
    let sandbox = Sandbox::new();
    let source = "#include <errno.h>\nint flock(int fd, int how) { errno = ENOSYS; return -1; }";
    std::fs::write(sandbox.path("flock.c"), source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "flock.c", "-o", "flock.so"]).current_dir(sandbox.path(""));
    assert!(cc.status().unwrap().success());
    score(&sandbox, &hub(&sandbox, WHOLE), &[("LD_PRELOAD", "./flock.so")]).succeeded();
}
