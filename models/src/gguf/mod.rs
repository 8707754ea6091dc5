//! Models in GGUF: one file or several, with the network, tokenizer and template inside.

mod header;
mod network;

use anyhow::{Result, bail, ensure};
use corvid_diagnostics::{Monitor, OrRefuse, refuse};

pub use self::network::{apply_rotary_factors, family};
use crate::checkpoint::{Checkpoint, damaged};
use crate::config::Config;
use crate::files::Files;

/// The name of each `general.file_type` that can run.
#[rustfmt::skip]
const FILE_TYPES: [(u32, &str); 18] = [
    (0, "f32"), (1, "f16"), (2, "q4_0"), (3, "q4_1"), (7, "q8_0"), (8, "q5_0"), (9, "q5_1"),
    (10, "q2_k"), (11, "q3_k_s"), (12, "q3_k_m"), (13, "q3_k_l"), (14, "q4_k_s"), (15, "q4_k_m"),
    (16, "q5_k_s"), (17, "q5_k_m"), (18, "q6_k"), (21, "q2_k_s"), (32, "bf16"),
];

pub struct Gguf {
    pub metadata: Config,
    pub checkpoint: Checkpoint,
}

impl Gguf {
    /// Reads the headers alone. `name` may be any part of a split model.
    pub fn open(files: &Files, name: &str, monitor: &Monitor) -> Result<Self> {
        let (mut metadata, mut checkpoint) = (None, Checkpoint::default());
        for part in parts(name) {
            let shown = format!("{part} of {files}");
            let header = header::read(files.stream(&part)?);
            // A cancelled read fails too, and that is no damage to the file.
            monitor.check()?;
            let header = header.and_then(checked).or_refuse(|cause| damaged(&shown, &cause))?;
            metadata.get_or_insert(Config::new(shown, header.metadata));
            checkpoint.add(part, header.tensors);
        }
        let metadata = metadata.expect("a model has at least one part");
        if metadata.or("split.count", 1)? > checkpoint.file_names().len() {
            refuse!(
                "{} is one part of several; keep their names, which end like -00001-of-00002.gguf",
                metadata.origin()
            );
        }
        Ok(Self { metadata, checkpoint })
    }

    /// Returns the name of the file's mix of types, such as `q4_k_m`.
    pub fn precision(&self) -> Result<Option<String>> {
        let code = self.metadata.get("general.file_type")?;
        Ok(FILE_TYPES
            .iter()
            .find(|(known, _)| Some(*known) == code)
            .map(|(_, name)| (*name).into()))
    }
}

/// Refuses the damage that would otherwise give plausible numbers.
fn checked(header: header::Header) -> Result<header::Header> {
    // JSON has only null for such a number, which would read as absent.
    if let Some((key, _)) = header.metadata.iter().find(|(_, value)| value.is_null()) {
        bail!("'{key}' is not finite");
    }
    let mut tensors = Vec::from_iter(&header.tensors);
    tensors.sort_by_key(|(_, entry)| entry.offset);
    for ((name, entry), (next, next_entry)) in tensors.iter().zip(tensors.iter().skip(1)) {
        ensure!(entry.end() <= next_entry.offset, "'{name}' overlaps '{next}'");
    }
    Ok(header)
}

/// Returns a name without its ending, and the number of parts that the ending announces.
fn stem(name: &str) -> Option<(&str, Option<u32>)> {
    let stem = name.strip_suffix(".gguf").or(name.strip_suffix(".GGUF"))?;
    let number =
        |digits: &str| digits.parse().ok().filter(|&number| digits.len() == 5 && number > 0);
    Some(match Vec::from_iter(stem.rsplitn(4, '-'))[..] {
        [count, "of", index, whole] if number(index).and(number(count)).is_some() => {
            (whole, number(count))
        }
        _ => (stem, None),
    })
}

fn parts(name: &str) -> Vec<String> {
    match stem(name) {
        Some((stem, Some(count))) => {
            (1..=count).map(|index| format!("{stem}-{index:05}-of-{count:05}.gguf")).collect()
        }
        _ => vec![name.into()],
    }
}

/// Returns the stem and one file of each model among `names`, with the shortest stem first.
pub fn models(names: &[String]) -> Vec<(&str, &str)> {
    let models = names.iter().filter(|name| !name.contains("mmproj"));
    let mut models = Vec::from_iter(models.filter_map(|name| Some((stem(name)?.0, name.as_str()))));
    models.sort_by_key(|&(stem, name)| (stem.len(), name));
    models.dedup_by_key(|(stem, _)| *stem);
    models
}

/// Returns the file that `variant` names, by its ending or in full.
pub fn choose<'a>(names: &'a [String], variant: &str) -> Option<&'a str> {
    let variant = variant.to_lowercase();
    let matches = |&(stem, name): &(&str, &str)| {
        let stem = stem.to_lowercase();
        let before = stem.strip_suffix(&variant);
        name.to_lowercase() == variant
            || before
                .is_some_and(|before| before.is_empty() || before.ends_with(['-', '.', '_', '/']))
    };
    models(names).into_iter().find(matches).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_picks_one_model_and_all_its_parts() {
        let names = [
            "m-BF16.gguf",
            "m-UD-Q4_K_M.gguf",
            "m.q4_k_m.gguf",
            "mmproj-F16.gguf",
            "m-IQ4_XS.gguf",
            "Q8_0/m-Q8_0-00002-of-00002.gguf",
            "Q8_0/m-Q8_0-00001-of-00002.gguf",
            "README.md",
        ]
        .map(String::from);
        assert_eq!(choose(&names, "Q4_K_M"), Some("m.q4_k_m.gguf"));
        assert_eq!(choose(&names, "m-UD-Q4_K_M.gguf"), Some("m-UD-Q4_K_M.gguf"));
        assert_eq!(["F16", "Q4_XS", "Q4_K"].map(|variant| choose(&names, variant)), [None; 3]);
        assert_eq!(parts(choose(&names, "q8_0").unwrap()), [&*names[6], &*names[5]]);
    }
}
