//! Each released command keeps its arguments, their spellings and their defaults.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::release::Release;
use crate::support::{Outcome, finish};

/// An entry of a release's `commands.json`. One with no `long` is positional.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Argument {
    long: Option<String>,
    short: Option<String>,
    aliases: Vec<String>,
    /// Some values that it takes.
    values: Vec<String>,
    /// Whether it may stand without a value.
    bare: bool,
    default: Option<String>,
}

fn commands(release: &Release) -> BTreeMap<String, Vec<Argument>> {
    serde_json::from_value(release.json("commands.json")).unwrap()
}

/// Has the program parse the words and do nothing, since it stops at the `--help` after them.
fn parse(release: &Release, command: &str, words: &[&str]) -> Outcome {
    finish(release.command(command).args(words).arg("--help"), b"")
}

#[test]
fn each_spelling_of_each_argument_is_accepted() {
    for release in Release::all() {
        // Were these accepted, `--help` would be hiding mistakes.
        parse(&release, "run", &["--no-such-flag"]).refused(&["--no-such-flag"]);
        parse(&release, "run", &["--limit", "many"]).refused(&["many"]);

        for (command, arguments) in commands(&release) {
            for Argument { long, short, aliases, values, bare, .. } in &arguments {
                let mut calls = Vec::<Vec<&str>>::new();
                for flag in long.iter().chain(short).chain(aliases) {
                    calls.extend(values.iter().map(|value| vec![&**flag, value]));
                    calls.extend(bare.then(|| vec![&**flag]));
                }
                if long.is_none() {
                    calls.extend(values.iter().map(|value| vec![&**value]));
                }
                for words in calls {
                    let Outcome { code, stderr, .. } = parse(&release, &command, &words);
                    assert_eq!(code, Some(0), "corvid {command} {words:?}: {stderr}");
                }
            }
        }
    }
}

/// Splits the help into one line of text for each flag.
fn entries(help: &str) -> Vec<String> {
    let mut entries = Vec::<String>::new();
    for line in help.lines() {
        let indent = line.len() - line.trim_start().len();
        if indent <= 6 {
            entries.push(String::new());
        }
        entries.last_mut().unwrap().extend(line.split_whitespace().flat_map(|word| [word, " "]));
        if line.is_empty() {
            // A long help has empty lines within an entry.
            entries.pop();
        }
    }
    entries
}

#[test]
fn each_flag_keeps_its_short_form_and_default() {
    for release in Release::all() {
        for (command, arguments) in commands(&release) {
            let entries = entries(&parse(&release, &command, &[]).succeeded().stdout);
            for Argument { long, short, default, .. } in arguments {
                let Some(long) = long else { continue };
                let start = short.map_or(format!("{long} "), |short| format!("{short}, {long} "));
                // A flag may gain a short form.
                let starts = |entry: &&String| entry.find(&start).is_some_and(|at| at <= 4);
                let entry = entries.iter().find(starts);
                let entry = entry.unwrap_or_else(|| panic!("corvid {command} lists no {start}"));
                if let Some(default) = default {
                    let kept = entry.contains(&format!("[default: {default}]"));
                    assert!(kept, "corvid {command}: the default was {default}: {entry}");
                }
            }
        }
    }
}
