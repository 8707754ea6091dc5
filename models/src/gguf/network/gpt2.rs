//! GPT-2 and BLOOM, which have layer norms and do not rotate.

use anyhow::Result;

use super::Source;
use super::llama::with_real_context;
use super::names::LAYOUT;
use crate::architecture::{Architecture, Positions};
use crate::family::Family;

pub fn gpt2(source: &mut Source) -> Result<Family> {
    Ok(Family { architecture: source.base_architecture(Architecture::like_gpt2)?, layout: LAYOUT })
}

pub fn bloom(source: &mut Source) -> Result<Family> {
    let kin = with_real_context(gpt2(source)?.architecture, 2048);
    let architecture = Architecture { positions: Positions::Alibi, embedding_norm: true, ..kin };
    Ok(Family { architecture, layout: LAYOUT })
}
