//! The released library's public names, signatures and traits. Most of this is checked by compiling.

#[path = "library_run.rs"]
mod library_run;

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use corvid::{Error, Item, Model, Options, Prompt, Reply, Request, Score, Scores, Task};

use crate::release::Release;
use crate::runs::assert_resumed_as_it_was;
use crate::support::{from_lines, list, number};

const fn is_sendable<T: Send + Unpin + 'static>() {}
const fn is_shareable<T: Send + Sync + Unpin + 'static>() {}
const fn is_data<T: Debug + Clone + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}
const fn is_error<T: std::error::Error + UnwindSafe + RefUnwindSafe>() {}
const fn is_copy<T: Copy>() {}

const _: () = {
    is_sendable::<Model>();
    is_shareable::<Task>();
    is_shareable::<Error>();
    is_error::<Error>();
    is_data::<Item>();
    is_data::<Options>();
    is_data::<Prompt>();
    is_data::<Reply>();
    is_data::<Request>();
    is_data::<Score>();
    is_data::<Scores>();
    is_copy::<Score>();
};

type Outcome<T> = Result<T, Error>;
type Rule = fn(&str, &str) -> bool;
type Turn = (&'static str, String);

const _: fn() -> ExitCode = corvid::main;
const _: fn(&Error) -> bool = Error::is_bad_input;

const _: fn() -> Options = Options::default;
const _: fn(Options, &str) -> Options = Options::precision;
const _: fn(Options, &str) -> Options = Options::device;
const _: fn(Options, usize) -> Options = Options::threads;

const _: fn(&str) -> Outcome<Model> = Model::load;
const _: fn(&str, &Options) -> Outcome<Model> = Model::load_with;
const _: fn(&mut Model, Vec<Request>) -> Outcome<Vec<Reply>> = Model::answer;
const _: fn(&mut Model, &Task, PathBuf) -> Outcome<Scores> = Model::run;
const _: fn(&mut Model, &Task, &'static str) -> Outcome<Scores> = Model::run;

const _: fn(Vec<Turn>) -> Prompt = Prompt::chat::<&str, String>;
const _: fn(String) -> Prompt = Prompt::from;
const _: fn(&'static str) -> Prompt = Prompt::from;
const _: fn(Prompt, Vec<String>) -> Request = Request::score;
const _: fn(String, &[&str], usize) -> Request = Request::generate;

const _: fn(&Reply) -> Option<Vec<f64>> = Reply::logprobs;
const _: fn(&Reply) -> Option<usize> = Reply::best;
const _: fn(&Reply) -> Option<&str> = Reply::text;
const _: fn(&Reply) -> bool = Reply::was_cut_off;
const _: fn(&Reply) -> Option<String> = Reply::error;

const _: fn(Prompt, String) -> Item = Item::new;
const _: fn(Item, Vec<String>) -> Item = Item::choices;
const _: fn(Item, &[&str], usize) -> Item = Item::until;
const _: fn(Item, &str, f64) -> Item = Item::condition;
const _: fn(&str, Vec<Item>) -> Task = Task::new;
const _: fn(Task, u32, Rule) -> Task = Task::marked_by;

const _: fn(Scores) -> [Option<Score>; 2] = |scores| [scores.accuracy, scores.choice_accuracy];
const _: fn(Scores) -> usize = |scores| scores.failed;
const _: fn(Score) -> (f64, usize, [f64; 2]) = |score| (score.value, score.n, score.ci95);

fn model_path(release: &Release) -> String {
    release.path("tiny").to_str().unwrap().into()
}

#[test]
fn the_released_program_resumes_its_folder() {
    let (release, run) = (Release::open("5e55a6d"), "runs/library");
    let metrics = release.summary(run)["tasks"]["series"]["metrics"].take();
    assert_resumed_as_it_was(&release, &[run], || {
        let scores = library_run::run(&model_path(&release), &release.path(run)).unwrap();
        let named = [("accuracy", scores.accuracy), ("choice_accuracy", scores.choice_accuracy)];
        for (name, score) in named {
            assert_eq!(metrics[name]["value"], score.unwrap().value);
            assert_eq!(metrics[name]["n"], score.unwrap().n);
        }
        assert_eq!(scores.failed, 0);
    });
}

#[test]
fn replies_are_those_that_the_release_gave() {
    let release = Release::open("5e55a6d");
    let released = from_lines(&release.read("outputs/score.jsonl"));
    let options = Options::default().precision("f32").device("cpu").threads(1);
    let requests = [
        Request::score("[1] [2] [", ["3", "4]"]),
        Request::generate(Prompt::chat([("user", "Hi")]), &[], 5),
        Request::generate("a", &["]"], 100_000),
    ];
    let mut model = Model::load_with(&model_path(&release), &options).unwrap();
    // The requests may come from an iterator that borrows, and that is not `Send`.
    let requests = std::rc::Rc::new(requests);
    let replies = model.answer((0..3).map(|index| requests[index].clone())).unwrap();

    let logprobs = replies[0].logprobs().unwrap();
    assert_eq!(logprobs.len(), 2);
    for (logprob, choice) in logprobs.iter().zip(list(&released[0]["choices"])) {
        assert!((logprob - number(&choice["logprob"])).abs() < 1e-3);
    }
    assert_eq!(released[0]["best"], replies[0].best().unwrap());
    assert_eq!(replies[1].text(), released[1]["text"].as_str());
    assert_eq!(replies[1].was_cut_off(), released[1]["finish"] == "length");
    assert!(replies[2].error().is_some());
}

#[test]
fn a_missing_model_is_bad_input() {
    let missing = Path::new(env!("CARGO_MANIFEST_DIR")).join("no-such-model");
    let error = Model::load(missing.to_str().unwrap()).err().unwrap();
    assert!(error.is_bad_input() && error.to_string().contains("no-such-model"), "{error}");
}
