//! N-back (Gong, Wan and Wang, 2024): in a chat of 24 turns, say whether each stimulus matches the
//! one n turns back.

mod analyses;
mod authors;
mod block;
mod charts;
mod conversation;
mod figures;
mod options;
mod prompts;
mod scores;
mod stimuli;
#[cfg(test)]
mod tests;
mod variant;

use std::path::Path;

use anyhow::Result;

use self::block::Block;
use self::conversation::{Answering, Conversation};
use self::options::values_of_n;
use self::variant::{Manipulation, VARIANTS, Variant};
use crate::chart::{Chart, Cohort, RunResults};
use crate::{
    AnalysisInput, Answers, Episodes, Factor, Findings, Info, Level, Reference, Setup, Source,
    Task, Trial,
};

const STUDY: &str = "n-back";

const PAPERS_N: [usize; 3] = [1, 2, 3];

const MATCH: &str = "m";
const NON_MATCH: &str = "-";

fn label(is_match: bool) -> &'static str {
    if is_match { MATCH } else { NON_MATCH }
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
            measures: scores::measures(self.manipulation),
            factors: vec![Factor { name: "n", levels: Vec::new() }],
            options: &options::ALL,
            trials_continue_a_chat: true,
            ..Info::default()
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

    fn stated_answer<'a>(&self, trial: &'a Trial) -> Option<&'a str> {
        conversation::parse(trial.response.as_ref()?)
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        analyses::the_papers_tests(input.trials, findings);
        if self.manipulation == Manipulation::Lures {
            analyses::lure_effect(input.trials, findings);
        }
        analyses::cautions(self, input.trials, findings);
    }

    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        charts::all(cohort, |measure, level| self.references(measure, level))
    }

    fn charts_across_variants(&self, results: &[RunResults]) -> Vec<Chart> {
        charts::across_variants(results)
    }

    fn authors_answers(&self, path: &Path, setup: &Setup) -> Result<Answers> {
        authors::answers(*self, path, &setup.options)
    }
}
