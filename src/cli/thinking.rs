//! The flags that let a model think.

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::{Args, ValueEnum};
use corvid_diagnostics::refuse;

use crate::backends::Thinking;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    Off,
    On,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ThinkingArgs {
    /// Let the model think before each answer in a chat [default: off]
    #[arg(long)]
    thinking: Option<Switch>,
    /// The most tokens in a trace, which is 2048 with --thinking on; without --thinking, tokens
    /// that a server may use beyond each answer's own [default: 0]
    #[arg(long, value_name = "N")]
    reasoning_tokens: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ThinkingSides {
    /// Let the models think before each answer in a chat; off,on makes a side of each
    #[arg(long, value_delimiter = ',', default_value = "off")]
    thinking: Vec<Switch>,
    /// The most tokens in a trace [default: 2048]
    #[arg(long, value_name = "N")]
    reasoning_tokens: Option<usize>,
}

impl ThinkingArgs {
    /// Also returns the tokens to add to a server's limits, which `--reasoning-tokens` alone asks for.
    pub fn for_any_model(self) -> Result<(Option<Thinking>, usize)> {
        match self.thinking {
            None => Ok((None, self.reasoning_tokens.unwrap_or(0))),
            Some(_) => Ok((self.for_local_model()?, 0)),
        }
    }

    pub fn for_local_model(self) -> Result<Option<Thinking>> {
        let Self { thinking, reasoning_tokens } = self;
        let thinking = vec![thinking.unwrap_or(Switch::Off)];
        Ok(ThinkingSides { thinking, reasoning_tokens }.settings()?[0])
    }
}

impl ThinkingSides {
    pub fn settings(self) -> Result<Vec<Option<Thinking>>> {
        let is_on = self.thinking.contains(&Switch::On);
        let thinking = match self.reasoning_tokens.map(NonZeroUsize::new) {
            Some(Some(_)) if !is_on => {
                refuse!("--reasoning-tokens does nothing with thinking off; pass --thinking on")
            }
            Some(None) if is_on => {
                refuse!(
                    "--reasoning-tokens 0 leaves no room to think; raise it, or pass --thinking off"
                )
            }
            Some(Some(reasoning_tokens)) => Thinking { reasoning_tokens },
            Some(None) | None => Thinking::DEFAULT,
        };
        Ok(self.thinking.iter().map(|&own| (own == Switch::On).then_some(thinking)).collect())
    }
}
