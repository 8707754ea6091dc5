//! Telling whether a model is still the one that a folder was made with, without loading it.

use anyhow::Result;
use corvid_models::Model;
use sha2::{Digest, Sha256};

use crate::run::{LocalModel, Subject};

/// What can change under a model's name.
pub struct Likeness {
    sha256: String,
    chat_template_sha256: String,
    random_weights: bool,
}

impl Likeness {
    /// This reads the weights, unless the hub's cache names their hash.
    pub fn of(model: &Model) -> Result<Self> {
        Ok(Self {
            sha256: model.fingerprint_unloaded(&rayon::ThreadPoolBuilder::new().build()?)?,
            chat_template_sha256: format!("{:x}", Sha256::digest(model.chat.source())),
            random_weights: model.random_weights,
        })
    }

    /// The earlier record as far as it still holds, to be checked against itself.
    pub fn update(&self, earlier: &Subject) -> Subject {
        let Subject::Local(model) = earlier else { return earlier.clone() };
        Subject::Local(Box::new(LocalModel {
            sha256: self.sha256.clone(),
            chat_template_sha256: self.chat_template_sha256.clone(),
            random_weights: self.random_weights,
            ..*model.clone()
        }))
    }
}
