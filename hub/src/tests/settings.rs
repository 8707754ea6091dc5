//! The expected values are those of `huggingface_hub` 2.8 under the same variables.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::mock::environment;
use crate::Hub;

fn hub(variables: &[(&str, &str)]) -> Hub {
    Hub::new(&environment(variables)).unwrap()
}

#[test]
fn the_first_variable_that_is_set_places_the_cache() {
    let variables = [
        ("HF_HUB_CACHE", "${SCRATCH}/new"),
        ("HUGGINGFACE_HUB_CACHE", "$SCRATCH/$UNSET"),
        ("HF_HOME", "~/hf"),
        ("XDG_CACHE_HOME", "/xdg/~"),
        ("SCRATCH", "/fast"),
    ];
    let caches = [
        "/fast/new",
        "/fast/$UNSET",
        "/home/ada/hf/hub",
        "/xdg/~/huggingface/hub",
        "/home/ada/.cache/huggingface/hub",
    ];
    for (unset, cache) in caches.into_iter().enumerate() {
        assert_eq!(hub(&variables[unset..]).cache, Path::new(cache));
    }
}

#[test]
fn the_first_variable_that_is_set_gives_the_token() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("token"), "saved\n").unwrap();
    fs::write(home.path().join("elsewhere"), "moved\r\n").unwrap();
    let variables = [
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
        ("HF_TOKEN", " new\n"),
        ("HUGGING_FACE_HUB_TOKEN", "old"),
        ("HF_TOKEN_PATH", "$HF_HOME/elsewhere"),
        ("HF_HOME", home.path().to_str().unwrap()),
    ];
    let tokens = [None, Some("new"), Some("old"), Some("moved"), Some("saved")];
    for (unset, token) in tokens.into_iter().enumerate() {
        assert_eq!(hub(&variables[unset..]).token.as_deref(), token);
    }
}

#[test]
fn switches_and_timeouts_are_read() {
    assert!(hub(&[("HF_HUB_OFFLINE", ""), ("TRANSFORMERS_OFFLINE", "Yes")]).offline);
    assert!(!hub(&[("HF_HUB_OFFLINE", "0"), ("TRANSFORMERS_OFFLINE", "1")]).offline);
    assert!(!hub(&[("HF_HUB_DISABLE_SYMLINKS", "true")]).symlinks);
    let slow = hub(&[("HF_HUB_ETAG_TIMEOUT", "900"), ("HF_HUB_DOWNLOAD_TIMEOUT", "600")]);
    assert_eq!([slow.etag_timeout, slow.download_timeout], [900, 600].map(Duration::from_secs));
    let error = Hub::new(&environment(&[("HF_HUB_ETAG_TIMEOUT", "1m")])).err().unwrap();
    assert!(error.to_string().contains("HF_HUB_ETAG_TIMEOUT"));
}
