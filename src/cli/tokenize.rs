//! `corvid tokenize`.

use std::io::{self, Read, Write};

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::OrRefuse;
use corvid_models::{Model, Tokenizer};

use super::model::MODEL_HELP;
use crate::context::JobContext;

#[derive(Args)]
pub struct TokenizeArgs {
    #[arg(long, help = MODEL_HELP)]
    model: String,
    /// Leave out what the tokenizer puts before a text, such as BOS
    #[arg(long)]
    no_special: bool,
}

impl TokenizeArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        let tokenizer = Model::open_tokenizer(&self.model, &context.monitor)?;
        let text = io::read_to_string(io::stdin().take(Tokenizer::MAX_TEXT_BYTES as u64 + 1))
            .or_refuse(|cause| {
                format!("cannot read standard input: {cause}; send up to 8 MiB of UTF-8")
            })?;
        let ids = if self.no_special {
            tokenizer.encode(&text)
        } else {
            tokenizer.encode_with_bos(&text)
        };
        Ok(writeln!(out, "{}", serde_json::to_string(&ids?)?)?)
    }
}
