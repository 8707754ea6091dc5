//! `--shots` for a task that has no examples of its own: some of its items, solved, open each prompt.

use anyhow::{Result, bail, ensure};

use crate::rewrite::{self, Rewrite};
use crate::{Context, Episode, Episodes, Item, Setup, Source, Task, join};

/// A generator draws the examples from another seed, so that the items stay those of a run without.
const OTHER_SEED: u64 = 1 << 63;

struct Examples(String);

impl Rewrite for Examples {
    fn prompt(&self, text: String) -> Context {
        Context::Text(format!("{}{text}", self.0))
    }
}

/// Every prompt gets the same examples, and any episode that asks one of them is left out.
pub fn add(episodes: Episodes, count: usize, task: &dyn Task, setup: &Setup) -> Result<Episodes> {
    let is_generated = setup.source == Source::Generated;
    let seed = if is_generated { setup.seed ^ OTHER_SEED } else { setup.seed };
    let pool = task.episodes(&Setup { seed, ..setup.clone() })?.all.take(count);
    let examples = Vec::from_iter(pool.filter_map(|episode| episode.items().into_iter().next()));
    let text = examples.iter().map(solved).collect::<Option<String>>();
    let name = task.info().name;
    let Some(text) = text else {
        bail!("{name} has chats among its items, which take no examples; leave out --shots")
    };
    let has_enough = examples.len() == count;

    let is_example = move |item: &Item| {
        examples.iter().any(|own| (&own.context, &own.answer) == (&item.context, &item.answer))
    };
    let others = episodes.all.filter(move |episode| !episode.items().iter().any(&is_example));
    let (default_size, all): (_, Box<dyn Iterator<Item = Box<dyn Episode>> + Send>) =
        if is_generated {
            (episodes.default_size, Box::new(others))
        } else {
            let others = Vec::from_iter(others);
            (episodes.default_size.min(others.len()), Box::new(others.into_iter()))
        };
    ensure!(
        has_enough && default_size > 0,
        "{name} has too few items to spare {count} as examples; lower --shots"
    );
    Ok(rewrite::wrap(Episodes { default_size, all, sha256: None }, Examples(text)))
}

/// Writes an item as a right reply would leave it, with the bracket that closes it.
fn solved(Item { context, answer, choices, .. }: &Item) -> Option<String> {
    let Context::Text(prompt) = context else { return None };
    let is_joined = !choices.is_empty()
        || prompt.ends_with(char::is_whitespace)
        || answer.starts_with(char::is_whitespace)
        || join::takes_no_space(prompt);
    let is_open = prompt.matches('[').count() + answer.matches('[').count()
        > prompt.matches(']').count() + answer.matches(']').count();
    let closing = if is_open { "]" } else { "" };
    Some(format!("{prompt}{}{answer}{closing}\n\n", if is_joined { "" } else { " " }))
}
