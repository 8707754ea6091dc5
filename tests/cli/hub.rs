//! Models from a hub on the loopback address. The client's own tests lie beside it.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::server::{Call, Served, Server};
use crate::support::{Outcome, Sandbox, finish, list};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const REQUEST: &str = r#"{"context":"a","choices":["b"]}"#;

/// Lists the `names`, and serves those that the tiny model has.
fn hub(sandbox: &Sandbox, names: &'static [&str]) -> Server {
    let folder = sandbox.path("tiny");
    Server::start(move |call| serve(call, &folder, names))
}

fn serve(call: &Call, folder: &Path, names: &[impl AsRef<str>]) -> Served {
    let mut names = names.iter().map(AsRef::as_ref);
    if call.path.starts_with("/api/") {
        let siblings = Value::from_iter(names.map(|name| json!({"rfilename": name})));
        return Served::json(200, json!({"sha": COMMIT, "siblings": siblings}));
    }
    let name = names.find(|name| call.path.ends_with(&format!("/{name}")));
    let Some(body) = name.and_then(|name| std::fs::read(folder.join(name)).ok()) else {
        return Served::error(404, "no such file");
    };
    let etag = format!("{:x}", Sha256::digest(&body));
    Served { status: 200, headers: vec![("etag", etag), ("x-repo-commit", COMMIT.into())], body }
}

fn score(sandbox: &Sandbox, hub: &Server, variables: &[(&str, &str)]) -> Outcome {
    corvid(sandbox, hub, "score - --model org/tiny", variables)
}

fn corvid(sandbox: &Sandbox, hub: &Server, call: &str, variables: &[(&str, &str)]) -> Outcome {
    let mut command = sandbox.command(call);
    command.env_clear().env("HOME", sandbox.path("home")).env("HF_ENDPOINT", &hub.url);
    finish(command.envs(variables.iter().copied()), REQUEST.as_bytes())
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
    corvid(&sandbox, &hub, "tokenize --model org/tiny", &[]).succeeded();
    let bare = self::hub(&sandbox, &["config.json", "m-Q4_K_M.gguf", "m-Q8_0.gguf"]);
    corvid(&sandbox, &bare, "tokenize --model org/tiny", &[("HF_HOME", "other")])
        .refused(&["m-Q4_K_M", "m-Q8_0"]);
}

#[test]
fn several_files_of_one_repository_are_compared_under_their_tags() {
    const FILES: &[&str] = &["m-Q8_0.gguf", "m-UD-IQ4_XS.gguf", "m-IQ4_XS.gguf"];
    let sandbox = Sandbox::new();
    for file in FILES {
        let path = sandbox.path("tiny").join(file);
        corvid_models::fixtures::write_gguf(&path, json!({"general.name": file})).unwrap();
    }
    let hub = hub(&sandbox, FILES);
    let compare = |tags: &str| {
        let call = format!("compare --model org/m:{tags} --limit 2 --timing-rounds 0 --out c");
        corvid(&sandbox, &hub, &call, &[])
    };
    compare("Q8_0,").refused(&["empty or a repeated tag"]);
    compare("Q8_0,IQ1_S").refused(&["IQ1_S", "m-UD-IQ4_XS"]);
    // The last tag also ends the name of a file that is in the cache by then.
    let printed = compare("Q8_0,UD-IQ4_XS,IQ4_XS").succeeded().stdout;
    let found = sandbox.json("c/comparison.json");
    let mut hashes = std::collections::BTreeSet::new();
    for (side, tag) in list(&found["sides"]).iter().zip(["Q8_0", "UD-IQ4_XS", "IQ4_XS"]) {
        assert_eq!([&side["name"], &side["label"]], [tag, &format!("org/m:{tag} at q8_0")]);
        assert!(printed.contains(&format!("\n{tag} ")), "{printed}");
        let manifest = sandbox.json(&format!("c/{}/manifest.json", side["run"].as_str().unwrap()));
        hashes.insert(manifest["model"]["sha256"].to_string());
    }
    assert_eq!(hashes.len(), FILES.len());
}

#[test]
fn an_adapter_and_its_base_at_the_stated_revision_come_from_the_hub() {
    let sandbox = crate::adapters::plain();
    let expected = sandbox.feed("score - --model lora", REQUEST).succeeded().stdout;
    sandbox.edit_json("lora/adapter_config.json", |config| {
        config["base_model_name_or_path"] = "org/tiny".into();
        config["revision"] = "v2".into();
    });
    let folders = ["lora", "tiny"].map(|name| (format!("/org/{name}/"), sandbox.path(name)));
    let hub = Server::start(move |call| {
        let (_, folder) = folders.iter().find(|(id, _)| call.path.contains(id)).unwrap();
        let names = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
        serve(call, folder, &Vec::from_iter(names.map(|name| name.into_string().unwrap())))
    });
    assert_eq!(
        corvid(&sandbox, &hub, "score - --model org/lora", &[]).succeeded().stdout,
        expected
    );
    assert!(
        hub.calls().iter().any(|call| call.path.contains("org/tiny") && call.path.contains("v2"))
    );
    let offline = [("HF_HUB_OFFLINE", "1")];
    let call = "score - --model org/tiny@v2 --adapter org/lora";
    assert_eq!(corvid(&sandbox, &hub, call, &offline).succeeded().stdout, expected);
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
