//! What `corvid grade` reads. The first line is the task, a space, and the file's name.
#![no_main]

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use corvid_fuzz::{file, packed, setup, sum_up};
use corvid_tasks::fuzzing::Result;
use corvid_tasks::{Answers, Episodes, Info, Setup, Task, Trial, catalogue, grade};

static TASKS: LazyLock<HashMap<String, Short>> =
    LazyLock::new(|| catalogue().into_iter().map(|task| (task.info().name, Short(task))).collect());

/// Keeps the search for an unknown id short.
struct Short(Box<dyn Task>);

impl Task for Short {
    fn info(&self) -> Info {
        self.0.info()
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let episodes = self.0.episodes(setup)?;
        Ok(Episodes { all: Box::new(episodes.all.take(2)), ..episodes })
    }

    fn authors_answers(&self, path: &Path, setup: &Setup) -> Result<Answers> {
        self.0.authors_answers(path, setup)
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(end) = input.iter().take(100).position(|&byte| byte == b'\n') else { return };
    let line = String::from_utf8_lossy(&input[..end]);
    let Some((task, name)) = line.split_once(' ') else { return };
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        && name.starts_with(char::is_alphabetic);
    let Some(task) = TASKS.get(task).filter(|_| is_plain) else { return };

    let path = file(name, &packed(&input[end + 1..]));
    let mut setup = setup(task.info().sources[0]);
    if let Ok(graded) = grade(task, &path, &mut setup) {
        let trials = graded.into_iter().flat_map(|(episode, trials)| {
            trials.into_iter().map(move |trial| Trial { episode, ..trial })
        });
        sum_up(&*task.0, &setup, trials.collect());
    }
    std::fs::remove_file(path).unwrap();
});
