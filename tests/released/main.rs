//! What each release wrote, accepted and exported must keep working. See the README beside this file.

mod commands;
mod comparisons;
mod fields;
mod forge;
mod outputs;
mod release;
mod runs;
#[path = "../cli/server.rs"]
#[allow(dead_code)]
mod server;
#[path = "../cli/support.rs"]
#[allow(dead_code)]
mod support;

#[path = "5e55a6d/library.rs"]
mod library_5e55a6d;

/// The folders beside this file, one for each release.
const RELEASES: &[&str] = &["5e55a6d"];
