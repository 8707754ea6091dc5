//! What a model replies, to every task and to the forge. Replies end at a zero byte.
#![no_main]

use std::sync::LazyLock;

use corvid_fuzz::{setup, sum_up};
use corvid_tasks::forge::{Plan, Replies, Stage};
use corvid_tasks::{ChoiceScore, Finish, Generation, Reply, Request, Step, Task, catalogue};

static TASKS: LazyLock<Vec<Box<dyn Task>>> = LazyLock::new(catalogue);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[pick, episode], text)) = input.split_first_chunk() else { return };
    let text = String::from_utf8_lossy(text);
    let mut texts = text.split('\0').cycle();
    let finish = if episode < 0x80 { Finish::Eos } else { Finish::Length };
    let say = || Generation { text: texts.next().unwrap().into(), finish: finish.clone() };
    match TASKS.get(usize::from(pick)) {
        Some(task) => play(&**task, usize::from(episode % 8), say),
        None => forge(say),
    }
});

fn play(task: &dyn Task, episode: usize, mut say: impl FnMut() -> Generation) {
    let setup = setup(task.info().sources[0]);
    let Some(mut episode) = setup.episodes(task).unwrap().all.nth(episode) else { return };
    let mut answer = |request| match request {
        Request::Generate { stop, .. } => Ok(Reply::Text(say().cut(&stop))),
        Request::Score { choices, .. } => {
            Ok(Reply::Scores(vec![ChoiceScore::new(vec![-1.0]); choices.len()]))
        }
        _ => unreachable!("no paper's task asks these"),
    };
    let mut answers = Vec::new();
    loop {
        match episode.advance(answers) {
            Step::Ask(requests) => answers = requests.into_iter().map(&mut answer).collect(),
            Step::Done(trials) => return sum_up(task, &setup, trials),
        }
    }
}

fn forge(mut say: impl FnMut() -> Generation) {
    let (writers, judges) = (vec![0], vec![0]);
    let plan = Plan { seed: 0, themes: 2, writers, judges, temperature: 0.0, max_tokens: 1 };
    let mut replies = Replies::new();
    for stage in Stage::ALL {
        let calls = plan.calls(stage, &replies);
        replies.extend(calls.into_iter().map(|(call, _)| (call, say())));
    }
    let output = plan.output(&replies);
    assert_eq!(output.items.len() + output.losses.len(), plan.themes);
}
