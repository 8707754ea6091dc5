//! Describes a model for a manifest, and tells whether it is still the one that a folder names.

use anyhow::Result;
use corvid_models::{AdapterRecord, ChatSignature, Model, Signature};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::backends::{LoadedModel, ModelHandle, device};
use crate::records::run::{LocalModel, ModelRecord};

pub fn of(model: &ModelHandle) -> Result<ModelRecord> {
    let LoadedModel { model, loaded, thinking, .. } = match model {
        ModelHandle::Local(local) => &**local,
        ModelHandle::Served(server) => {
            let (name, thinking) = (server.model.clone(), server.thinking);
            let reasoning_tokens =
                thinking.map_or(server.reasoning_tokens, |own| own.reasoning_tokens.get());
            return Ok(ModelRecord::Served { name, reasoning_tokens, thinking });
        }
    };
    let footprint = &loaded.footprint;
    Ok(ModelRecord::Local(Box::new(LocalModel {
        name: model.name.clone(),
        revision: model.revision().map(String::from),
        sha256: model.fingerprint(loaded)?,
        adapter: model.adapter().cloned(),
        gguf_reader_version: model.gguf_reader_version(),
        family: model.architecture.family.clone(),
        parameters: model.architecture.parameters(),
        random_weights: model.random_weights,
        precision: footprint.precision.clone(),
        stored_precision: footprint.stored_precision.clone(),
        quantization: model.quantization(),
        weight_bytes: footprint.weight_bytes,
        kv_precision: footprint.kv.to_string(),
        has_unusual_kv: footprint.unusual_kv().is_some(),
        kv_bytes_per_token: Some(model.architecture.kv_bytes_per_token(footprint.kv)),
        bos_tokens: model.tokenizer.bos_tokens().to_vec(),
        chat_format: model.chat.origin().into(),
        chat_template_sha256: template_hash(model),
        thinking_switched_off: thinking.is_none() && model.chat.switches_thinking_off(),
        thinking: *thinking,
        signature: Signature::of(model, &loaded.architecture)?,
        tensor_types: footprint.tensor_types.clone(),
    })))
}

/// All that can change under a model's name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    sha256: String,
    adapter: Option<AdapterRecord>,
    gguf_reader_version: u32,
    chat_template_sha256: String,
    chat: ChatSignature,
    random_weights: bool,
}

impl Fingerprint {
    /// This loads no weights, but reads them unless the hub's cache names their hash.
    pub fn of(model: &Model, threads: usize) -> Result<Self> {
        Ok(Self {
            sha256: model.fingerprint_unloaded(&device::thread_pool(threads)?)?,
            adapter: model.adapter().cloned(),
            gguf_reader_version: model.gguf_reader_version(),
            chat_template_sha256: template_hash(model),
            chat: ChatSignature::of(model),
            random_weights: model.random_weights,
        })
    }

    /// Returns the earlier record with this fingerprint in it, to be checked against the original.
    pub fn applied_to(&self, earlier: &ModelRecord) -> ModelRecord {
        let ModelRecord::Local(model) = earlier else { return earlier.clone() };
        let mut signature = model.signature.clone();
        signature.chat = self.chat.clone();
        ModelRecord::Local(Box::new(LocalModel {
            signature,
            sha256: self.sha256.clone(),
            adapter: self.adapter.clone(),
            gguf_reader_version: self.gguf_reader_version,
            chat_template_sha256: self.chat_template_sha256.clone(),
            random_weights: self.random_weights,
            ..*model.clone()
        }))
    }
}

fn template_hash(model: &Model) -> String {
    format!("{:x}", Sha256::digest(model.chat.source()))
}
