//! What Corvid asks a model, and how it grades the replies. Nothing here knows about tensors,
//! tokens or batching.
//!
//! An error from this crate means bad input, unless it is an [`EnvironmentError`].

mod catalogue;
pub mod chart;
mod chat;
mod counterfactual;
mod defined;
mod digit_matrices;
mod episode;
mod files;
mod findings;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod given_options;
mod grading;
mod info;
mod item;
mod join;
mod letter_strings;
mod measure;
mod n_back;
mod named;
mod notices;
mod option;
mod options;
mod own;
mod problem_solving;
mod prose;
mod published;
mod python;
mod question;
mod recording;
mod request;
mod rewrite;
mod sampling;
mod seed;
mod shots;
pub mod stats;
mod story_analogies;
mod summarize;
mod summary;
mod task;
#[cfg(test)]
mod testing;
mod thematic;
mod trace;
mod trial;
mod verbal_analogies;

pub use catalogue::{catalogue, select};
pub use defined::{DatasetRepository, Datasets, DefinedTask, standard};
pub use episode::{Episode, Episodes, Step};
pub use files::json::parse_object;
pub use findings::{AnalysisInput, Findings};
pub use given_options::{
    DeclaredOption, check_options_are_used, declared_options, option_arguments, option_labels,
};
pub use grading::grade;
pub use info::{Info, OwnTaskRecord, Prompting, Source};
pub use item::{Condition, Item, Scoring};
pub use measure::{
    Criterion, Direction, Estimator, Factor, Level, Measure, Range, Reference, Role,
};
pub use named::Named;
pub use option::{OptionKind, ParseValue, TaskOption};
pub use options::{GivenOptions, Options};
pub use own::{Grader, ItemDraft, OwnTask};
pub use published::{EnvironmentError, Published, Repository};
pub use python::{Ending, Execution, Interpreter};
pub use recording::{Answers, Recorded, Recording};
pub use request::{
    Answer, ChoiceScore, Context, Failure, Finish, Generation, Message, Reply, Request, Sampling,
    best,
};
pub use summary::{Metric, Metrics, TaskSummary};
pub use task::{Setup, Task};
pub use thematic::forge;
pub use trace::{Sequel, Thought, Trace, TraceCounts};
pub use trial::{Outcome, ScoredChoice, Trial};
