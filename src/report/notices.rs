//! The notices at the top of the page.

use std::path::Path;

use itertools::Itertools;

use super::reported_run::{ReportedRun, local_model, shown_names};
use crate::records::comparison::Comparison;
use crate::records::run::Manifest;

/// A comparison's notes include the notices of its runs.
pub fn of(runs: &[ReportedRun], comparison: Option<&Comparison>) -> Vec<String> {
    let notices = match comparison {
        Some(comparison) => of_comparison(comparison, runs),
        None => Manifest::labelled_notices(runs.iter().map(|own| (&*own.name, &own.run.manifest))),
    };
    notices.into_iter().map(|notice| shareable(notice, runs)).collect()
}

fn of_comparison(
    Comparison { sides, notes, .. }: &Comparison,
    runs: &[ReportedRun],
) -> Vec<String> {
    let with_short_name = |note: &String| {
        let about = sides.iter().zip(runs).filter(|(side, _)| note.starts_with(&side.label));
        match about.max_by_key(|(side, _)| side.label.len()) {
            Some((side, run)) if run.title != side.label => {
                note.replacen(&side.label, &run.name, 1)
            }
            _ => note.clone(),
        }
    };
    let differences = sides.iter().zip(runs).flat_map(|(side, run)| {
        let is_unsaid = |own: &&String| !notes.iter().any(|note| note.contains(*own));
        let unsaid = side.differences.iter().filter(is_unsaid);
        unsaid.map(|difference| format!("{} also differs: {difference}", run.name))
    });
    notes.iter().map(with_short_name).chain(differences).collect()
}

/// Leaves out folders and addresses, since the page is made to be shared.
fn shareable(mut notice: String, runs: &[ReportedRun]) -> String {
    let names = runs.iter().filter_map(|own| local_model(own.run)).flat_map(shown_names);
    for (name, shown) in names.filter(|(name, _)| name.contains(['/', '\\'])) {
        notice = notice.replace(name.trim_end_matches('/'), shown);
    }
    let mut words = notice.split(' ').map(|word| match Path::new(word) {
        _ if word.contains("://") => "the server".into(),
        path if path.is_absolute() => path.file_name().unwrap_or_default().to_string_lossy(),
        _ => word.into(),
    });
    words.join(" ")
}
