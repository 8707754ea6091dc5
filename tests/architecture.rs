//! The source keeps to the layers that docs/architecture.md draws.

use std::fs;
use std::path::{Path, PathBuf};

/// A module of `src/` may use only those in later rows.
const LAYERS: &[&[&str]] = &[
    &["cli", "library"],
    &["jobs", "terminal"],
    &["report"],
    &["table"],
    &["records"],
    &["backends", "sandbox"],
    &["context"],
    &["machine", "text"],
];

/// Only these may print, parse flags or change the whole process.
const FRONTS: [&str; 3] = ["cli", "library", "terminal"];
const ONLY_FOR_FRONTS: [&str; 13] = [
    "clap",
    "println!",
    "print!",
    "io::stdout",
    "io::stderr",
    "io::stdin",
    "ProgressBar",
    "env::args",
    "current_exe",
    "process::exit",
    "build_global",
    "set_var",
    "set_current_dir",
];

/// Returns each source file under `path` with its code, less its comments and its tests.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    let name = path.file_stem().unwrap().to_str().unwrap();
    if ["tests", "testing"].contains(&name) {
        return Vec::new();
    } else if let Ok(entries) = fs::read_dir(path) {
        return entries.flat_map(|entry| sources(&entry.unwrap().path())).collect();
    } else if path.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.lines().take_while(|line| !["#[test]", "mod tests {"].contains(line));
    let code = code.filter(|line| !line.trim_start().starts_with("//"));
    vec![(path.into(), Vec::from_iter(code).join("\n"))]
}

fn module_of(path: &Path) -> &str {
    path.iter().nth(1).unwrap().to_str().unwrap().trim_end_matches(".rs")
}

/// Returns the first name of each path that starts at `crate::`, also within braces.
fn modules_used(code: &str) -> Vec<&str> {
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    let is_end = |c: char| !c.is_alphanumeric() && c != '_';
    paths.filter_map(|path| path.trim_start().split(is_end).next()).collect()
}

#[test]
fn a_module_uses_only_the_layers_below_it() {
    let layer = |module: &str| LAYERS.iter().position(|row| row.contains(&module));
    let mut uses = 0;
    for (path, code) in sources(Path::new("src")) {
        let module = module_of(&path);
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for used in modules_used(&code).into_iter().filter(|used| *used != module) {
            assert!(layer(used).is_none_or(|used| used > own), "{} uses {used}", path.display());
            uses += 1;
        }
    }
    assert!(uses > 100, "only {uses} uses were found");
}

#[test]
fn nothing_below_the_fronts_prints_or_changes_the_process() {
    let crates = ["src", "diagnostics/src", "hub/src", "kernels/src", "models/src", "tasks/src"];
    for folder in crates {
        let sources = sources(Path::new(folder));
        assert!(!sources.is_empty(), "{folder} has no sources");
        for (path, code) in sources.iter().filter(|(path, _)| !FRONTS.contains(&module_of(path))) {
            let found = ONLY_FOR_FRONTS.iter().find(|word| code.contains(**word));
            assert_eq!(found, None, "in {}", path.display());
        }
    }
}
