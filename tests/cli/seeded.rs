//! The tiny checkpoints that `tests/reference/families.py` records, with their weights drawn again.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use half::f16;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// Returns the folder of recordings that is part of the repository.
pub fn committed() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference/recorded")
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// A checkpoint without its weights, and transformers' replies to the recorded requests.
#[derive(Deserialize)]
pub struct Case {
    /// The folder that holds the tokenizer's files.
    vocabulary: PathBuf,
    /// The JSON files, by name.
    settings: BTreeMap<String, Value>,
    /// The weight files, by name.
    weights: BTreeMap<String, Recipe>,
    pub replies: Vec<Value>,
}

/// A weight file as a sequence of parts, with the hash of the file that Python saved.
#[derive(Deserialize)]
struct Recipe {
    sha256: String,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Part {
    /// Bytes that are not weights, such as the tensors' names and shapes, as Latin-1 text.
    Literal(String),
    Drawn(Draw),
}

/// The values of one parameter. `tests/reference/seeded.py` holds the same generator.
#[derive(Deserialize)]
struct Draw {
    stored_as: Stored,
    seed: u64,
    count: u64,
    centre: f64,
    scale: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stored {
    F32,
    F16,
}

impl Case {
    /// Reads every case in a folder of recordings, by name.
    pub fn read_all(recorded: &Path) -> BTreeMap<String, Self> {
        let cases = BTreeMap::from_iter(paths_in(&recorded.join("cases")).map(|path| {
            let mut case: Self = serde_json::from_value(read_json(&path)).unwrap();
            case.vocabulary = recorded.join("vocabularies").join(case.vocabulary);
            (path.file_stem().unwrap().display().to_string(), case)
        }));
        assert!(!cases.is_empty(), "{} holds no cases", recorded.display());
        cases
    }

    /// Returns the checkpoint's files, by name.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let vocabulary = paths_in(&self.vocabulary)
            .map(|path| (path.file_name().unwrap().display().to_string(), fs::read(path).unwrap()));
        let settings =
            self.settings.iter().map(|(name, own)| (name.clone(), own.to_string().into()));
        let weights = self.weights.iter().map(|(name, recipe)| (name.clone(), recipe.bytes()));
        vocabulary.chain(settings).chain(weights).collect()
    }

    pub fn write_checkpoint(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        for (name, bytes) in self.files() {
            fs::write(folder.join(name), bytes).unwrap();
        }
    }
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

impl Recipe {
    fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for part in &self.parts {
            match part {
                Part::Literal(text) => bytes.extend(text.chars().map(|c| u8::try_from(c).unwrap())),
                Part::Drawn(draw) => draw.values().for_each(|value| match draw.stored_as {
                    Stored::F32 => bytes.extend(value.to_f32().to_le_bytes()),
                    Stored::F16 => bytes.extend(value.to_le_bytes()),
                }),
            }
        }
        let sha256 = format!("{:x}", Sha256::digest(&bytes));
        assert_eq!(sha256, self.sha256, "the generators in Rust and Python disagree");
        bytes
    }
}

impl Draw {
    fn values(&self) -> impl Iterator<Item = f16> {
        (0..self.count).map(|index| {
            // Each value is SplitMix64's hash of the seed and its index.
            let mut bits = ((self.seed << 32) + index).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
            bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
            bits ^= bits >> 31;
            let sum: u64 = [0, 16, 32, 48].map(|shift| (bits >> shift) & 0xFFFF).iter().sum();
            f16::from_f32((self.centre + self.scale * (sum as f64 / 65536.0 - 2.0)) as f32)
        })
    }
}
