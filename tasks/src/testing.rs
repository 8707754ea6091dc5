//! What the tasks' tests share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::{
    AnalysisInput, Answer, ChoiceScore, Context, Episode, Finish, Generation, GivenOptions, Item,
    Options, Published, Reply, Request, Setup, Source, Step, Task, TaskSummary, Trial,
};

pub fn task(name: &str) -> Box<dyn Task> {
    crate::select(name).pop().unwrap_or_else(|| panic!("there is no task {name}"))
}

pub fn given(options: &[(&str, &str)]) -> GivenOptions {
    options.iter().map(|&(name, text)| (name.into(), text.into())).collect()
}

/// Only the source `Published` needs `CORVID_PUBLISHED`.
pub fn setup(source: Source, seed: u64) -> Setup<'static> {
    fn offline(cache: PathBuf) -> Published {
        Published::new(cache, Box::new(|_| anyhow::bail!("tests fetch nothing")))
    }
    static EMPTY: LazyLock<Published> = LazyLock::new(|| offline(PathBuf::new()));
    static FILLED: LazyLock<Published> = LazyLock::new(|| {
        let beside_the_build = std::env::current_exe().unwrap().with_file_name("published");
        let published = offline(beside_the_build);
        published.fetch(&Published::studies(), Some(&published_path(""))).unwrap();
        published
    });
    let published = if source == Source::Published { &*FILLED } else { &*EMPTY };
    let python =
        Arc::new(|_: &[String]| Err(crate::Failure::Other("these tests run no Python".into())));
    let (options, notify) = (Options::default(), Arc::new(drop));
    Setup {
        seed,
        source,
        options,
        materials: None,
        published,
        datasets: Arc::new(|id, _| anyhow::bail!("{id} is not here")),
        python,
        notify,
    }
}

/// Returns a path in the copy of the authors' repositories.
pub fn published_path(path: &str) -> PathBuf {
    let folder = std::env::var_os("CORVID_PUBLISHED");
    PathBuf::from(folder.expect("set CORVID_PUBLISHED; see docs/testing.md")).join(path)
}

/// Returns figures recomputed from the authors' data with SciPy and statsmodels.
pub fn reference_figures(file: &str) -> Value {
    let path = published_path("../protocols").join(file);
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Returns the items of the first episodes, from the default source.
pub fn items(task: &dyn Task, seed: u64, episodes: usize) -> Vec<Item> {
    let all = task.episodes(&setup(task.info().sources[0], seed)).unwrap().all;
    all.take(episodes).flat_map(|episode| episode.items()).collect()
}

/// Returns a plain prompt, or a chat's last message.
pub fn prompt(context: &Context) -> &str {
    match context {
        Context::Text(text) => text,
        Context::Chat(messages) => &messages.last().unwrap().content,
    }
}

pub fn play(episode: &mut dyn Episode, mut player: impl FnMut(&Request) -> Answer) -> Vec<Trial> {
    let mut answers = Vec::new();
    loop {
        match episode.advance(answers) {
            Step::Ask(requests) => answers = requests.iter().map(&mut player).collect(),
            Step::Done(trials) => return trials,
        }
    }
}

/// Answers as a model would that wants to say `text`.
pub fn say(request: &Request, text: &str) -> Answer {
    Ok(match request {
        Request::Generate { stop, .. } => {
            Reply::Text(Generation { text: text.into(), finish: Finish::Eos }.cut(stop))
        }
        Request::Perplexity { .. } => Reply::Scores(vec![ChoiceScore::new(vec![-1.0])]),
        Request::Truncated(request)
        | Request::Think { request, .. }
        | Request::After { request, .. } => return say(request, text),
        Request::Score { choices, .. } | Request::Loglikelihood { choices, .. } => {
            Reply::Scores(Vec::from_iter(
                choices
                    .iter()
                    .map(|choice| ChoiceScore::new(vec![if choice == text { -1.0 } else { -2.0 }])),
            ))
        }
    })
}

/// Numbers each episode's trials, as a run folder does.
pub fn numbered(episodes: impl IntoIterator<Item = (usize, Vec<Trial>)>) -> Vec<Trial> {
    let number = |(episode, trials): (usize, Vec<Trial>)| {
        trials.into_iter().map(move |trial| Trial { episode, ..trial })
    };
    episodes.into_iter().flat_map(number).collect()
}

/// Returns the trials of one of the authors' answer files.
pub fn graded(name: &str, path: &str) -> Vec<Trial> {
    let mut setup = setup(Source::Published, 0);
    numbered(crate::grade(&*task(name), &published_path(path), &mut setup).unwrap())
}

/// Returns the task's part of `summary.json`, in a run folder that holds `trials`, of any tasks.
pub fn summary(name: &str, source: Source, trials: &[Trial]) -> Value {
    let mut run = BTreeMap::<String, Vec<Trial>>::new();
    trials.iter().for_each(|trial| run.entry(trial.task.clone()).or_default().push(trial.clone()));
    let input = AnalysisInput { source, trials: &run[name], run: &run };
    serde_json::json!(TaskSummary::new(&*task(name), &Options::default(), &input))
}

/// Holds an analysis against the entry `id` of the analogies' reference statistics, to four
/// significant digits. For a regression, `term` is our name for the entry's term.
#[track_caller]
pub fn assert_statistic(id: &str, analysis: &Value, term: Option<&str>) {
    static FIGURES: LazyLock<Value> =
        LazyLock::new(|| reference_figures("reference-analogies.json"));
    let entries = FIGURES["statistics"].as_array().unwrap();
    let entry = entries.iter().find(|entry| entry["id"] == id).unwrap();
    if term.is_some() {
        ["n", "deviance"].iter().for_each(|key| assert_digits(id, &analysis[key], &entry[key]));
    }
    let ours = term.map_or(analysis, |term| &analysis["terms"][term]);
    assert_digits(id, ours, &entry["computed"]);
}

/// Every number in `expected` is in the same place in `ours`, to four significant digits.
#[track_caller]
pub fn assert_digits(what: &str, ours: &Value, expected: &Value) {
    match expected {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| {
                assert_digits(&format!("{what}.{key}"), &ours[key], value)
            });
        }
        Value::Array(values) => {
            values.iter().enumerate().for_each(|(i, value)| assert_digits(what, &ours[i], value));
        }
        _ => {
            let (got, wanted) = (ours.as_f64().unwrap_or(f64::NAN), expected.as_f64().unwrap());
            assert!(
                (got - wanted).abs() <= 5e-5 * wanted.abs() + 1e-300,
                "{what}: {ours} is not {wanted}"
            );
        }
    }
}
