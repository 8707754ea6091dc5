//! `--temperature`: any task's generated answers are sampled.

use std::sync::Arc;

use rand::Rng;
use serde_json::Value;

use crate::{
    Answer, Episode, Episodes, Item, OptionKind, Recording, Request, Sampling, Setup, Step,
    TaskOption, Trial, seed,
};

/// Every task takes this option.
pub const TEMPERATURE: TaskOption = TaskOption {
    name: "temperature",
    help: "Sample all that the model generates, seeded from --seed and each item; 0 is greedy",
    kind: OptionKind::Single {
        value_name: "T",
        parse: |text| Sampling::parse_temperature(text).map(Value::from),
    },
    default: Some("0"),
    conflicts_with: &[],
    label: |value| Some(format!("t{}", sampling_temperature(value)?)),
    describe: |value| Some(format!("temperature {}", sampling_temperature(value)?)),
};

/// Returns `None` for greedy replies.
fn sampling_temperature(value: &Value) -> Option<f32> {
    Some(value.as_f64()? as f32).filter(|&temperature| temperature > 0.0)
}

impl Sampling {
    /// The error says what to pass instead.
    pub fn parse_temperature(text: &str) -> Result<f32, &'static str> {
        let is_possible = |value: &f32| *value == 0.0 || (0.01..=100.0).contains(value);
        let temperature = text.parse().ok().filter(is_possible);
        temperature.ok_or("pass 0 (greedy), or a number from 0.01 to 100")
    }

    /// Derives the sampling of one part of a task. Parts with different names are independent.
    pub fn for_part(self, task: &str, part: &str) -> Self {
        Self { seed: seed::stream(task, part, self.seed).random::<u32>().into(), ..self }
    }
}

impl Request {
    /// Makes a generation sampled, unless it is already.
    pub fn sample(&mut self, wanted: Sampling) {
        match self {
            Self::Generate { sampling, .. } => *sampling = sampling.or(Some(wanted)),
            Self::Truncated(request) => request.sample(wanted),
            _ => {}
        }
    }
}

/// A seed depends on the episode's index and the request's place in it, and so on no other episode.
pub fn wrap(episodes: Episodes, task: String, setup: &Setup) -> Episodes {
    let run = Sampling { temperature: setup.options.temperature, seed: setup.seed };
    let notify = setup.notify.clone();
    let all = episodes.all.enumerate().map(move |(index, episode)| Sampled {
        episode,
        sampling: run.for_part(&task, &format!("episode {index}")),
        turn: 0,
        notify: notify.clone(),
    });
    Episodes { sha256: episodes.sha256, ..Episodes::new(episodes.default_size, all) }
}

struct Sampled {
    episode: Box<dyn Episode>,
    sampling: Sampling,
    turn: usize,
    notify: Arc<dyn Fn(String) + Send + Sync>,
}

impl Sampled {
    fn sampling_of(&self, part: impl std::fmt::Display) -> Sampling {
        self.sampling.for_part("", &format!("turn {} {part}", self.turn))
    }
}

impl Episode for Sampled {
    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        self.turn += 1;
        let mut step = self.episode.advance(answers);
        if let Step::Ask(requests) = &mut step {
            for (place, request) in requests.iter_mut().enumerate() {
                request.sample(self.sampling_of(place));
                if !request.is_generation() {
                    (self.notify)(
                        "--temperature acts only on what is generated, and not on the scoring of choices or of text".into(),
                    );
                }
            }
        }
        step
    }

    fn trace_sampling(&self) -> Option<Sampling> {
        Some(self.sampling_of("trace"))
    }

    fn items(&self) -> Vec<Item> {
        self.episode.items()
    }

    fn export(&self) -> Vec<Value> {
        self.episode.export()
    }

    fn named_requests(&self) -> Vec<(String, Request)> {
        self.episode.named_requests()
    }

    fn row(&self) -> Option<usize> {
        self.episode.row()
    }

    fn trials_graded(&self) -> usize {
        self.episode.trials_graded()
    }

    fn longest_request(&self) -> Option<Request> {
        self.episode.longest_request()
    }

    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        self.episode.replay(recording)
    }
}
