//! What Corvid asks a model, and how it grades the replies. Nothing here knows about tensors,
//! tokens or batching.

mod digit_matrices;
mod request;
mod seed;
mod task;
mod trial;

pub use request::{
    Answer, ChoiceScore, Context, Finish, Generation, Message, Reply, Request, best,
};
pub use task::{
    Episode, Factor, Info, Item, Level, Measure, Reference, Scoring, Source, Step, Task,
};
pub use trial::{Condition, Outcome, ScoredChoice, Trial};

/// Every built-in task.
pub fn catalogue() -> Vec<Box<dyn Task>> {
    vec![Box::new(digit_matrices::DigitMatrices)]
}
