//! An item as it is shown, and its two prompts.

use super::Method;
use crate::{Condition, Context, Item, Message, Scoring};

/// The number of examples that are shown, and of anti-examples.
pub const SHOWN: usize = 3;
pub const CANDIDATES: usize = 8;
pub const TOP_SCORE: u32 = 10;

/// Eight tagged lines take about 130 tokens. The rest is room for a preamble.
const MAX_TOKENS: usize = 512;

pub struct Puzzle {
    pub id: String,
    pub examples: Vec<String>,
    pub anti_examples: Vec<String>,
    pub candidates: Vec<String>,
    /// The index of the candidate that shares the theme.
    pub key: usize,
}

impl Puzzle {
    pub fn item(&self, method: Method) -> Item {
        let (context, choices, answer, max_tokens) = match method {
            Method::Rating => {
                let context = Context::Chat(vec![Message::user(self.request_for_scores())]);
                (context, Vec::new(), self.candidates[self.key].clone(), MAX_TOKENS)
            }
            Method::Likelihood => {
                let choices = Vec::from_iter(self.candidates.iter().map(|text| format!(" {text}")));
                let answer = choices[self.key].clone();
                (Context::Text(self.open_list()), choices, answer, 0)
            }
        };
        Item {
            task: method.name().into(),
            id: self.id.clone(),
            condition: Condition::new(),
            context,
            choices,
            answer,
            aliases: Vec::new(),
            scoring: Scoring::Mean,
            stop: Vec::new(),
            max_tokens,
        }
    }

    /// As in the original, the prompt does not say that only one candidate fits.
    fn request_for_scores(&self) -> String {
        format!(
            "These three things share one narrow theme, which may be a category or a rule:\n\
             {examples}\n\n\
             These three were picked to mislead. They lie outside that theme, though they may \
             belong to a wider or neighbouring one:\n\
             {anti_examples}\n\n\
             Rate how well each candidate below fits the narrow theme, as opposed to any wider \
             one, with a whole number from 0 (not at all) to {TOP_SCORE} (perfectly). The \
             candidates will be ranked by your ratings, so draw fine distinctions and make use of \
             the entire scale. Write one line for each, laid out like this:\n\
             <number>1</number><score>5</score>\n\
             <number>2</number><score>2</score>\n\
             ...\n\
             <number>8</number><score>6</score>\n\n\
             Reply in English with those tagged lines alone, and leave the theme unsaid.\n\n\
             Candidates:\n\
             {candidates}",
            examples = self.examples.join("\n"),
            anti_examples = self.anti_examples.join("\n"),
            candidates = numbered(1, &self.candidates),
        )
    }

    /// Returns a list that ends where a fourth example would begin.
    fn open_list(&self) -> String {
        format!(
            "The things in the second list share one narrow theme. Those in the first only come \
             close to it.\n\n\
             Outside the theme:\n- {}\n\n\
             Inside the theme:\n- {}\n-",
            self.anti_examples.join("\n- "),
            self.examples.join("\n- "),
        )
    }
}

pub fn numbered(first: usize, entries: &[String]) -> String {
    let lines = (first..).zip(entries).map(|(number, text)| format!("{number}. {text}"));
    Vec::from_iter(lines).join("\n")
}
