//! The options of `corvid compare --model`, and the sides that they call for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Command, Id};
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_models::{Model, Precision, Signature, resolved_short_name};
use itertools::{Itertools, iproduct};

use super::contest::Contest;
use super::side::Entrant;
use crate::cli::items::{ItemOptions, Limit};
use crate::cli::likeness::Likeness;
use crate::cli::model::{Effort, Loading, MODEL_HELP, ModelOptions, PRECISION_HELP};
use crate::cli::run::{file_name, folder_named};
use crate::compare::{Look, Windows};
use crate::run::{Assignment, Manifest, SavedRun, TaskRecord};
use crate::text::notice;

/// Without `--budget`, so many times the first look's episodes.
const USUAL_BUDGET: usize = 16;

#[derive(Args)]
pub struct Models {
    /// The tasks, as for `corvid run`
    #[arg(long, value_name = "TASK,..", value_delimiter = ',', default_value = "digit-matrices")]
    pub task: Vec<String>,
    #[command(flatten)]
    limit: Limit,
    /// Double the items until every verdict is settled, with intervals that allow for that
    #[arg(long)]
    pub until_decided: bool,
    /// The most episodes of a task that --until-decided draws [default: 16 times the first]
    #[arg(long, value_name = "N", requires = "until_decided")]
    budget: Option<usize>,
    /// Add perplexity and KL on this running text
    #[arg(long, value_name = "FILE")]
    pub text: Option<PathBuf>,
    /// The text is read in windows of so many tokens, and each one's second half is scored
    #[arg(long, value_name = "N", default_value_t = 512, requires = "text")]
    pub text_window: usize,
    /// Measure the KL divergence from the base on about so many tokens of each task, and of the text
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pub kl_tokens: usize,
    /// Also run the base at another batch size, to show what rounding alone changes; always on for a GPU
    #[arg(long)]
    pub noise_floor: bool,
    #[command(flatten)]
    pub items: ItemOptions,
    #[arg(long, help = format!("{MODEL_HELP}; repeat it for several, the base first"), help_heading = "Model")]
    model: Vec<String>,
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "auto", help = PRECISION_HELP, help_heading = "Model")]
    precision: Vec<Precision>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    effort: Effort,
}

impl Models {
    /// None of them means anything to a comparison of run folders.
    pub fn options() -> Vec<Id> {
        let command = Self::augment_args(Command::new(""));
        command.get_arguments().map(|option| option.get_id().clone()).collect()
    }

    pub fn default_folder(&self) -> PathBuf {
        let models = self.model.iter().map(resolved_short_name).join("+");
        let parts = vec!["compare".into(), format!("{models:.100}")];
        folder_named(parts, &self.task, &self.limit, &self.items)
    }

    /// Finds what is wrong with the call, and what differs besides the weights, before any model runs.
    pub fn prepare<'a>(&'a self, folder: &'a Path) -> Result<Contest<'a>> {
        if self.model.len() * self.precision.len() < 2 {
            refuse!(
                "a comparison needs two sides; pass --model with several --precision, several --model, or run folders"
            );
        }
        let (mut looks, mut tasks) = (BTreeMap::new(), BTreeMap::new());
        for Assignment { task, record, .. } in self.items.assignments(&self.task, &self.limit)? {
            let budget = self.budget.unwrap_or(record.limit.saturating_mul(USUAL_BUDGET)).max(1);
            let budget = if self.until_decided { budget } else { record.limit };
            looks.insert(task.clone(), (Look::first(record.limit.min(budget)), budget));
            tasks.insert(task, record);
        }
        Ok(Contest { options: self, folder, entrants: self.entrants(folder, &tasks)?, looks })
    }

    fn entrants(
        &self,
        folder: &Path,
        tasks: &BTreeMap<String, TaskRecord>,
    ) -> Result<Vec<Entrant>> {
        let (mut entrants, mut base) = (Vec::<Entrant>::new(), None);
        for precisions in self.combinations().chunks(self.precision.len()) {
            let (first, (model, _)) = (&precisions[0], precisions[0].open()?);
            let mut runs = Vec::new();
            for options in precisions {
                let (index, footprint) = (entrants.len(), model.footprint(options.precision)?);
                // A GPU's memory is asked for by the worker, so that this process holds none of it.
                if options.is_for_the_cpu() {
                    options.memory(&options.placement()?)?.check(&model, &footprint)?;
                }
                let mut name = file_name(&format!(
                    "{}-{}",
                    resolved_short_name(&options.model),
                    footprint.precision
                ));
                if entrants.iter().any(|earlier| earlier.name == name) {
                    name += &format!("-{}", index + 1);
                }
                runs.push(folder.join(&name));
                entrants.push(Entrant { index, name, batch_tokens: None });
            }
            if let Some(text) = &self.text {
                Windows::read(text, &model, self.text_window)?;
            }
            let signature = Signature::of(&model, &model.whole_architecture()?)?;
            let differences =
                base.get_or_insert(signature.clone()).differences(&signature).join(", ");
            if !differences.is_empty() {
                notice(format!(
                    "warning: {} differs from the base in more than its weights: {differences}",
                    first.model
                ));
            }
            self.check_resumable(&model, &runs, tasks)?;
        }
        Ok(entrants)
    }

    /// A side would refuse its own folder too, but only after the sides before it had changed theirs.
    fn check_resumable(
        &self,
        model: &Model,
        runs: &[PathBuf],
        tasks: &BTreeMap<String, TaskRecord>,
    ) -> Result<()> {
        if !runs.iter().any(|run| SavedRun::is_at(run)) {
            return Ok(());
        }
        let likeness = Likeness::of(model)?;
        for run in runs {
            let Some(mut earlier) = SavedRun::manifest_at(run)? else { continue };
            let later =
                Manifest::new(likeness.update(&earlier.model), self.items.seed, tasks.clone());
            earlier.continue_with(later).or_refuse(|what| {
                format!("{} was made with {what}; pass another --out", run.display())
            })?;
        }
        Ok(())
    }

    pub fn combinations(&self) -> Vec<ModelOptions> {
        let pairs = iproduct!(&self.model, &self.precision);
        pairs.map(|(model, &precision)| self.loading.of(model, precision, self.effort)).collect()
    }
}
