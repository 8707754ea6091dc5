//! What the program says of itself.

use std::process::Command;

use crate::support::Sandbox;

#[test]
fn the_version_names_the_devices_and_the_help_has_examples() {
    let sandbox = Sandbox::new();
    let version = sandbox.corvid("--version").succeeded().stdout;
    let expected = concat!("corvid ", env!("CARGO_PKG_VERSION"), "\ndevices: cpu");
    assert!(version.starts_with(expected), "{version}");
    let help = sandbox.corvid("data fetch --help").succeeded().stdout;
    assert!(help.contains("Examples:\n  corvid data fetch"), "{help}");
}

#[test]
fn each_shell_gets_its_completions() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = sandbox.corvid(&format!("completions {shell}")).succeeded().stdout;
        assert!(script.contains("submit") && script.contains("kv-memory"), "{shell}");
    }
    sandbox.corvid("completions csh").refused(&["bash"]);
}

#[test]
#[cfg(unix)]
fn bash_completes_commands_and_options_but_nothing_hidden() {
    let sandbox = Sandbox::new();
    let script = sandbox.path("corvid.bash");
    std::fs::write(&script, sandbox.corvid("completions bash").succeeded().stdout).unwrap();
    let complete = |before: &str, word: &str| {
        let call = format!(
            r#". "$0"; COMP_WORDS=(corvid {before} "{word}"); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _corvid corvid "{word}" "${{COMP_WORDS[COMP_CWORD - 1]}}"; echo "${{COMPREPLY[*]}}""#
        );
        let output = Command::new("bash").args(["-c", &call]).arg(&script).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(complete("", "su"), "submit\n");
    assert_eq!(complete("run", "--prec"), "--precision\n");
    assert!(!complete("", "").contains("python"));
}
