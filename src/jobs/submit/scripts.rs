//! Fills the templates of a sweep's two scripts.

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Environment, context};

use super::options::SbatchOption;
use super::shell::quote;
use super::sweep::{FINISHED, LOGS, RUNS, Sweep};
use crate::report;

/// Merging reads and writes the trials once, and a short job starts sooner.
const MERGE_MINUTES: usize = 15;

/// A task is told this long before its time limit, so that it can requeue itself.
const WARNING_SECONDS: usize = 60;

pub struct Script {
    pub file: &'static str,
    pub text: String,
    /// The options of its `#SBATCH` lines.
    pub options: Vec<String>,
}

impl Sweep {
    /// Returns the array's script and the merge's.
    pub fn scripts(&self) -> Result<[Script; 2]> {
        let cap = self.max_running.map(|most| format!("%{most}")).unwrap_or_default();
        let for_array = [
            format!("--array=1-{}{cap}", self.tasks()),
            format!("--output={LOGS}/task-%a.log"),
            format!("--signal=B:USR1@{WARNING_SECONDS}"),
        ];
        let for_merge = [format!("--output={LOGS}/merge.log"), format!("--time={MERGE_MINUTES}")];
        let inherited = self.task_options.iter().filter(|option| {
            option.suits_the_merge()
                && !self.merge_options.iter().any(|own| own.has_name_of(option))
        });
        Ok([
            self.script(
                ("array.sh", include_str!("scripts/array.sh.j2")),
                self.options(for_array, &self.task_options),
            )?,
            self.script(
                ("merge.sh", include_str!("scripts/merge.sh.j2")),
                self.options(for_merge, inherited.chain(&self.merge_options)),
            )?,
        ])
    }

    /// Of two options with one name, `sbatch` takes the later.
    fn options<'a>(
        &self,
        own: impl IntoIterator<Item = String>,
        users: impl IntoIterator<Item = &'a SbatchOption>,
    ) -> Vec<String> {
        let mut options = vec![format!("--job-name={}", self.job_name)];
        options.extend(own);
        options.extend(["--nodes=1", "--requeue", "--open-mode=append"].map(String::from));
        options.extend(users.into_iter().map(SbatchOption::to_string));
        options
    }

    /// Whatever comes from the user is quoted here.
    fn script(
        &self,
        (file, template): (&'static str, &str),
        options: Vec<String>,
    ) -> Result<Script> {
        let runs = self.runs.iter().map(|run| {
            context! {
                name => quote(&run.name),
                model => quote(&run.model),
                precision => run.precision.to_string(),
            }
        });
        let values = context! {
            directives => Vec::from_iter(options.iter().map(|option| directive(option))),
            runs => Vec::from_iter(runs),
            shards => self.shards,
            folder => quote(&self.folder),
            working_folder => quote(&self.working_folder),
            task_program => quote(&self.task_program),
            merge_program => quote(&self.merge_program),
            run_options => self.run_options.iter().map(quote).join(" "),
            threads_from_slurm => self.threads_from_slurm,
            names => context! { LOGS, RUNS, FINISHED, REPORT => report::FILE },
        };
        let mut templates = Environment::new();
        templates.set_trim_blocks(true);
        templates.set_keep_trailing_newline(true);
        Ok(Script { file, text: templates.render_str(template, values)?, options })
    }
}

/// `sbatch` reads these lines itself, and knows only quotes, backslashes and comments.
fn directive(option: &str) -> String {
    match option.split_once('=') {
        Some((name, value)) if value.contains([' ', '"', '\'', '#', '\\']) => {
            format!("#SBATCH {name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
        }
        _ => format!("#SBATCH {option}"),
    }
}
