//! The options of `corvid compare --model`, and the work that one side does.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use corvid_models::{Precision, Signature, notice, refuse};
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use super::contest::Contest;
use super::last_part;
use crate::cli::items::{ItemOptions, Limit};
use crate::cli::model::{Effort, Loading, MODEL_HELP, ModelOptions, PRECISION_HELP, Runner};
use crate::cli::respondent::Respondent;
use crate::cli::run::{file_name, folder_named};
use crate::compare::{Look, TextScore, Windows, record_transcripts};
use crate::run::{Assignment, SavedRun, Shard};

pub const ONLY_FOR_MODELS: [&str; 9] = [
    "model",
    "precision",
    "task",
    "episodes",
    "seed",
    "source",
    "until_decided",
    "text",
    "noise_floor",
];

/// Without `--budget`, so many times the first look's episodes.
const USUAL_BUDGET: usize = 16;

/// Hidden states wait here, until every side has its own.
pub const STATES: &str = ".states";

#[derive(Args)]
pub struct Models {
    /// The tasks, as for `corvid run`
    #[arg(long, value_name = "TASK,..", value_delimiter = ',', default_value = "digit-matrices")]
    task: Vec<String>,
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
    text_window: usize,
    /// Measure the KL divergence from the base on about so many tokens of each task, and of the text
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    kl_tokens: usize,
    /// Also run the base at another batch size, to show what rounding alone changes; always on for a GPU
    #[arg(long)]
    pub noise_floor: bool,
    #[command(flatten)]
    items: ItemOptions,
    #[arg(long, help = format!("{MODEL_HELP}; repeat it for several, the base first"), help_heading = "Model")]
    model: Vec<String>,
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "auto", help = PRECISION_HELP, help_heading = "Model")]
    precision: Vec<Precision>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    effort: Effort,
}

/// A side, before it has run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entrant {
    /// Among the combinations of models and precisions.
    pub index: usize,
    /// Of its run folder.
    pub name: String,
    pub batch_tokens: Option<NonZeroUsize>,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub entrant: Entrant,
    /// Of each task.
    pub episodes: BTreeMap<String, usize>,
    /// The side on whose transcripts it is to record its states.
    pub base: Option<String>,
}

impl Models {
    pub fn default_folder(&self) -> PathBuf {
        let models = self.model.iter().map(|model| last_part(Path::new(model))).join("+");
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
        let mut looks = BTreeMap::new();
        for Assignment { task, record, .. } in self.items.assignments(&self.task, &self.limit)? {
            let budget = self.budget.unwrap_or(record.limit.saturating_mul(USUAL_BUDGET)).max(1);
            let budget = if self.until_decided { budget } else { record.limit };
            looks.insert(task, (Look::first(record.limit.min(budget)), budget));
        }
        let (mut entrants, mut base) = (Vec::<Entrant>::new(), None);
        for (index, options) in self.combinations().into_iter().enumerate() {
            let (model, footprint) = options.open()?;
            // A GPU's memory is asked for by the worker, so that this process holds none of it.
            if options.is_for_the_cpu() {
                options.memory(&options.placement()?)?.check(&model, &footprint)?;
            }
            if let Some(text) = &self.text {
                Windows::read(text, &model, self.text_window)?;
            }
            let signature = Signature::of(&model, &model.whole_architecture()?)?;
            let differences =
                base.get_or_insert(signature.clone()).differences(&signature).join(", ");
            if !differences.is_empty() && index % self.precision.len() == 0 {
                notice(format!(
                    "warning: {} differs from the base in more than its weights: {differences}",
                    options.model
                ));
            }
            let mut name = file_name(&format!(
                "{}-{}",
                last_part(Path::new(&options.model)),
                footprint.precision
            ));
            if entrants.iter().any(|earlier| earlier.name == name) {
                name += &format!("-{}", index + 1);
            }
            entrants.push(Entrant { index, name, batch_tokens: None });
        }
        Ok(Contest { options: self, folder, entrants, looks })
    }

    pub fn combinations(&self) -> Vec<ModelOptions> {
        let pairs = iproduct!(&self.model, &self.precision);
        pairs.map(|(model, &precision)| self.loading.of(model, precision, self.effort)).collect()
    }

    /// The worker's part.
    pub fn work(
        &self,
        Job { entrant, episodes, base }: Job,
        folder: &Path,
    ) -> Result<Option<TextScore>> {
        let mut options = self.combinations().swap_remove(entrant.index);
        options.effort.batch_tokens = entrant.batch_tokens.or(options.effort.batch_tokens);
        let all =
            self.items.assignments(&self.task, &Limit { episodes: Some(NonZeroUsize::MAX) })?;
        let assignments = all.into_iter().filter_map(|assignment| {
            let limit = *episodes.get(&assignment.task)?;
            Some(assignment.first(limit))
        });
        let mut respondent =
            Respondent::Local { name: options.model.clone(), runner: Box::new(options.load()?) };
        let (run, seed) = (folder.join(&entrant.name), self.items.seed);
        respondent.run_into(&run, assignments.collect(), seed, Shard::WHOLE)?.sum_up()?;

        let (Some(base), Respondent::Local { mut runner, .. }) = (base, respondent) else {
            return Ok(None);
        };
        let Runner { model, loaded, limits, .. } = &mut *runner;
        let base = SavedRun::read(&folder.join(base))?;
        notice("scoring the base's transcripts, for the KL");
        for (index, (task, &episodes)) in episodes.iter().enumerate() {
            record_transcripts(
                (model, &mut *loaded.decoder, *limits),
                (&base, task, episodes),
                self.kl_tokens,
            )?
            .save(&entrant.states(folder, Some(index)))?;
        }
        let Some(text) = &self.text else { return Ok(None) };
        let windows = Windows::read(text, model, self.text_window)?;
        let (score, states) =
            windows.score(&mut *loaded.decoder, limits.batch_tokens, self.kl_tokens)?;
        states.save(&entrant.states(folder, None))?;
        Ok(Some(score))
    }
}

impl Entrant {
    /// On a task, or on the text.
    pub fn states(&self, folder: &Path, task: Option<usize>) -> PathBuf {
        let on = task.map_or("text".into(), |index| index.to_string());
        folder.join(STATES).join(format!("{}.{on}.f32", self.name))
    }
}
