//! A user's own task, a definition's data, and `--materials`: JSON Lines, Parquet, CSV and workbooks.
#![no_main]

use std::sync::LazyLock;

use corvid_fuzz::{file, packed, setup};
use corvid_tasks::{DefinedTask, OwnTask, Setup, Source, Task, select};

static TASKS: LazyLock<[Box<dyn Task>; 4]> = LazyLock::new(|| {
    ["verbal-analogies", "verbal-analogies/five-pair", "story-analogies", "thematic"]
        .map(|name| select(name).remove(0))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&pick, content)) = input.split_first() else { return };
    let path = file("items", &packed(content));
    let setup = Setup { materials: Some(&path), ..setup(Source::Supplied) };
    let episodes = match usize::from(pick) % (2 + TASKS.len()) {
        0 => OwnTask::open(&path).and_then(|task| setup.episodes(&task)),
        pick if pick > TASKS.len() => {
            let definition = file("task.toml", b"data = 'items'\nchoices = '{{ choices }}'");
            DefinedTask::open(&definition).and_then(|task| setup.episodes(&task))
        }
        pick => setup.episodes(&*TASKS[pick - 1]),
    };
    let Ok(episodes) = episodes else { return };
    for item in episodes.all.take(4).flat_map(|episode| episode.items()) {
        assert!(item.choices.is_empty() || item.choices.contains(&item.answer));
        assert!(!item.requests().is_empty());
    }
});
