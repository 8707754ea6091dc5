//! N-back (Gong, Wan and Wang, 2024): in a chat of 24 turns, say whether each stimulus matches the
//! one n turns back.

mod analyses;
mod authors;
mod block;
mod conversation;
mod figures;
mod prompts;
mod scores;
mod stimuli;
#[cfg(test)]
mod tests;
mod variant;

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;

use self::block::Block;
use self::conversation::{Answering, Conversation};
use self::variant::{Twist, VARIANTS, Variant};
use crate::{
    Answers, Episodes, Evidence, Factor, Findings, Info, Level, Options, Reference, Setup, Source,
    Task,
};

pub const STUDY: &str = "n-back";

const PAPERS_N: [usize; 3] = [1, 2, 3];

/// Further back, a block has too few places left for its matches and lures.
pub const POSSIBLE_N: RangeInclusive<usize> = 1..=10;

const MATCH: &str = "m";
const NON_MATCH: &str = "-";

fn label(is_match: bool) -> &'static str {
    if is_match { MATCH } else { NON_MATCH }
}

/// Episodes take these in turn.
pub fn values_of_n(options: &Options) -> Vec<usize> {
    let asked = if options.n.is_empty() { &PAPERS_N[..] } else { &options.n };
    POSSIBLE_N.filter(|n| asked.contains(n)).collect()
}

pub fn tasks() -> Vec<Box<dyn Task>> {
    VARIANTS.into_iter().map(|variant| Box::new(variant) as _).collect()
}

impl Task for Variant {
    fn info(&self) -> Info {
        let mut sources = vec![Source::Generated];
        sources.extend(figures::runs_of(self).next().map(|_| Source::Published));
        Info {
            name: self.name.into(),
            summary: self.summary,
            credit: "Gong, Wan and Wang (2024), Working memory capacity of ChatGPT: an empirical study",
            version: 1,
            main: self.main,
            sources,
            completion: false,
            default_size: PAPERS_N.len() * self.design().blocks,
            suite_size: 0,
            measures: scores::measures(self.twist),
            factors: vec![Factor { name: "n", levels: Vec::new() }],
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let (variant, seed, values) = (*self, setup.seed, values_of_n(&setup.options));
        let answering = Answering::new(setup);
        let size = values.len() * self.design().blocks;
        let converse = move |block| Conversation::new(block, answering);
        Ok(if setup.source == Source::Published {
            let blocks = authors::blocks(variant, setup.published, &values)?;
            Episodes::new(size, blocks.into_iter().map(converse))
        } else {
            let blocks = (0..).map(move |index| {
                Block::draw(variant, values[index % values.len()], index / values.len(), seed)
            });
            Episodes::new(size, blocks.map(converse))
        })
    }

    fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference> {
        let blocks = self.design().blocks;
        figures::runs_of(self).filter_map(|run| run.reference(measure, level, blocks)).collect()
    }

    fn analyse(&self, evidence: &Evidence, findings: &mut Findings) {
        analyses::the_papers_tests(evidence.trials, findings);
        if self.twist == Twist::Lures {
            analyses::lure_effect(evidence.trials, findings);
        }
        analyses::cautions(self, evidence.trials, findings);
    }

    fn authors_answers(&self, path: &Path, setup: &Setup) -> Result<Answers> {
        authors::answers(*self, path, &setup.options)
    }
}
