//! One trial: a source story and two targets, in one order.

use super::NAME;
use super::stories::StorySet;
use super::verdict::Verdict;
use crate::item::condition;
use crate::question::Question;
use crate::{Context, Finish, Item, Outcome, Scoring, Trial};

const MAX_TOKENS: usize = 256;

/// The level of the condition `stories` in trials that the published figures apply to.
const THE_PAPERS: &str = "rattermann";

#[derive(Clone, Copy)]
pub struct Cell {
    pub name: &'static str,
    near: bool,
    key: Verdict,
}

/// The cells, in the authors' order.
pub const CELLS: [Cell; 4] = [
    Cell { name: "far_a", near: false, key: Verdict::A },
    Cell { name: "far_b", near: false, key: Verdict::B },
    Cell { name: "near_a", near: true, key: Verdict::A },
    Cell { name: "near_b", near: true, key: Verdict::B },
];

pub struct Comparison {
    /// The number of the set, from 1.
    pub set: usize,
    pub cell: Cell,
    pub are_the_papers: bool,
}

impl Comparison {
    pub fn question(&self, stories: &StorySet, chat: bool) -> Question {
        let Cell { near, key, .. } = self.cell;
        let targets = if near { &stories.near } else { &stories.far };
        let (right, wrong) = (&targets.right, &targets.wrong);
        let (a, b) = if key == Verdict::A { (right, wrong) } else { (wrong, right) };
        let prompt = format!(
            "Consider the following story:\n\nStory 1: {}\n\nNow consider two more stories:\n\n\
             Story A: {a}\n\nStory B: {b}\n\n\
             Which of Story A and Story B is a better analogy to Story 1? \
             Is the best answer Story A, Story B, or both are equally analogous?",
            stories.source
        );
        // A chat's template opens the reply; plain text needs a new paragraph.
        let item = self.item(prompt, if chat { "" } else { "\n\n" });
        Question::new(item, move |reply, trial| {
            let verdict = Verdict::of(&reply.text);
            trial.details.insert("verdict".into(), verdict.map(Verdict::name).into());
            match verdict {
                Some(verdict) => Outcome::of(verdict == key),
                None if reply.finish == Finish::Length => Outcome::CutOff,
                None => Outcome::Unparsed,
            }
        })
    }

    /// The two choices differ in their last letter alone, so their sums compare just that.
    pub fn item(&self, prompt: String, opening: &str) -> Item {
        let Cell { name, near, key } = self.cell;
        let choice = |story: Verdict| format!("{opening}The best answer is Story {}", story.name());
        let mut condition = condition([
            ("set", self.set.into()),
            ("distance", if near { "near" } else { "far" }.into()),
            ("key", key.name().into()),
            ("cell", name.into()),
        ]);
        condition.extend(self.are_the_papers.then(|| ("stories".into(), THE_PAPERS.into())));
        Item {
            task: NAME.into(),
            id: format!("set{}-{name}", self.set),
            condition,
            context: Context::Text(prompt),
            choices: [Verdict::A, Verdict::B].map(choice).into(),
            answer: choice(key),
            aliases: Vec::new(),
            scoring: Scoring::Sum,
            stop: Vec::new(),
            max_tokens: MAX_TOKENS,
        }
    }
}

pub fn has_the_papers_stories(trial: &Trial) -> bool {
    trial.level("stories").is_some_and(|stories| stories == THE_PAPERS)
}
