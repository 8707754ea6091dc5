//! What Corvid asks a model, and how it grades the replies. Nothing here knows about tensors,
//! tokens or batching.
//!
//! An error from this crate means bad input, unless it is a [`Mishap`].

mod catalogue;
mod chat;
mod counterfactual;
mod digit_matrices;
mod episode;
mod files;
mod findings;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod letter_strings;
mod measure;
mod n_back;
mod own;
mod problem_solving;
mod prose;
mod published;
mod python;
mod question;
mod recorded;
mod request;
mod seed;
pub mod stats;
mod story_analogies;
mod summary;
mod task;
#[cfg(test)]
mod testing;
mod thematic;
mod trial;
mod verbal_analogies;

pub use catalogue::{catalogue, select};
pub use episode::{Episode, Episodes, Item, Scoring, Step};
pub use findings::{Evidence, Findings, Named};
pub use measure::{Estimator, Factor, Level, Measure, Reference, Stake};
pub use own::{Marker, Outline, OwnTask};
pub use published::{Mishap, Published, Repository};
pub use python::{Ending, Execution, Interpreter};
pub use recorded::{Answers, Recorded, Recording, grade};
pub use request::{
    Answer, ChoiceScore, Context, Failure, Finish, Generation, Message, Reply, Request, Sampling,
    best,
};
pub use summary::{Metric, Metrics, TaskSummary};
pub use task::{Info, Options, Setup, Source, Task};
pub use thematic::forge;
pub use trial::{Condition, Outcome, ScoredChoice, Trial};
