mod conversation;
mod files;
mod generator;
mod player;
mod published;

use serde_json::Value;

use crate::testing::{given, numbered, play, setup, summary, task};
use crate::{Answer, Context, Message, Options, Request, Setup, Source, Trial};

const VERBAL: &str = "n-back/verbal";

fn forced() -> Options {
    resolved(&[("forced-choice", "true")])
}

fn resolved(options: &[(&str, &str)]) -> Options {
    Options::resolve(&task(VERBAL).info(), false, &given(options)).unwrap()
}

/// Writes values of n as the text of their option.
fn listed(values: impl IntoIterator<Item = usize>) -> String {
    Vec::from_iter(values.into_iter().map(|n| n.to_string())).join(",")
}

fn messages(context: &Context) -> &[Message] {
    let Context::Chat(messages) = context else { panic!("{context:?} is no chat") };
    messages
}

/// Returns the trials of the first generated blocks.
fn run(
    name: &str,
    options: Options,
    blocks: usize,
    mut player: impl FnMut(&Request) -> Answer,
) -> Vec<Trial> {
    let setup = Setup { options, ..setup(Source::Generated, 0) };
    let episodes = task(name).episodes(&setup).unwrap().all.take(blocks);
    numbered(episodes.map(|mut episode| play(&mut *episode, &mut player)).enumerate())
}

fn summed_up(trials: &[Trial]) -> Value {
    summary(&trials[0].task, Source::Generated, trials)
}

fn metric(summary: &Value, name: &str) -> f64 {
    summary["metrics"][name]["value"].as_f64().unwrap_or_else(|| panic!("there is no {name}"))
}
