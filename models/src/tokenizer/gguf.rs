//! The tokenizer inside a GGUF.

use anyhow::Result;
use corvid_diagnostics::OrRefuse;
use tokenizers::AddedToken;

use super::byte_level::Splitter;
use super::guard::guarded;
use super::pieces::{Kind, Piece};
use super::sentencepiece::{self, Prefix, Spacing};
use super::{END_NAMES, Tokenizer, glm};
use crate::config::Config;

impl Tokenizer {
    pub(crate) fn from_gguf(metadata: &Config) -> Result<Self> {
        let (config, family) = (
            metadata.under("tokenizer.ggml."),
            metadata.or("general.architecture", String::new())?,
        );
        let mut pieces = pieces(&config)?;
        let (codec, adds_bos, usual_ids) = match config.require::<String>("model")?.as_str() {
            "llama" => {
                glm::hide_plain_words(&family, &mut pieces);
                let prefix = match (config.or("add_space_prefix", true)?, family.as_str()) {
                    (false, _) => Prefix::Never,
                    (true, "phi3" | "chatglm") => Prefix::EachSegment,
                    (true, _) => Prefix::AfterBos(config.or("bos_token_id", 1)?),
                };
                // Phi-3's role tokens swallow the space after them, which the format cannot say.
                let special_tokens = pieces.iter().filter(|piece| {
                    family == "phi3"
                        && piece.text.starts_with("<|")
                        && piece.text != "<|endoftext|>"
                });
                let special_tokens = special_tokens
                    .map(|piece| AddedToken::from(piece.text.clone(), true).rstrip(true))
                    .collect();
                (
                    guarded(|| sentencepiece::codec(pieces, Spacing::new(prefix), special_tokens)),
                    true,
                    [Some(1), Some(2)],
                )
            }
            "gpt2" => {
                let name = config
                    .or("pre", if family == "gpt2" { "gpt-2" } else { "nothing" }.to_owned())?;
                let splitter = Splitter::named(&name)
                    .ok_or_else(|| config.unsupported("tokenizer.ggml.pre", &name))?;
                let merges = config.require::<Vec<_>>("merges")?;
                (
                    guarded(|| splitter.with_merges(pieces, &merges)),
                    splitter.usually_adds_bos,
                    [None; 2],
                )
            }
            other => return Err(config.unsupported("tokenizer.ggml.model", other)),
        };
        let codec = codec.or_refuse(|cause| {
            format!(
                "the tokenizer in {} is unusable: {cause}; fetch the file again",
                config.origin()
            )
        })?;

        let (bos, eos) = (
            config.get("bos_token_id")?.or(usual_ids[0]),
            config.get("eos_token_id")?.or(usual_ids[1]),
        );
        // The format keeps only one of a model's end tokens, so the others go by name.
        let declared = [eos, config.get("eot_token_id")?, config.get("eom_token_id")?];
        let end_tokens =
            declared.into_iter().chain(END_NAMES.map(|name| codec.id(name))).flatten().collect();
        let adds_bos = config.or("add_bos_token", adds_bos)?;
        let bos_tokens = Vec::from_iter(bos.filter(|_| adds_bos));
        let mut tokenizer = Self { codec, bos_tokens, bos, eos, end_tokens };
        glm::adapt(&family, &mut tokenizer);
        Ok(tokenizer)
    }
}

fn pieces(config: &Config) -> Result<Vec<Piece>> {
    let (scores, kinds) = (config.or("scores", Vec::new())?, config.or("token_type", Vec::new())?);
    let piece = |(id, text)| Piece {
        text,
        score: scores.get(id).copied().unwrap_or(0.0),
        kind: kinds.get(id).copied().map_or(Kind::Normal, Kind::from_code),
    };
    Ok(config.require::<Vec<String>>("tokens")?.into_iter().enumerate().map(piece).collect())
}
