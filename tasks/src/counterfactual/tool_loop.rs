//! Code execution for any chat model: Python in a fenced block is run, and its output comes back as
//! the user's next message.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::json;

use crate::question::Question;
use crate::{
    Answer, Context, Ending, Episode, Execution, Failure, Finish, Generation, Interpreter, Item,
    Message, Recording, Reply, Step, Trial,
};

/// This offer stands in for the tool that the authors' model was given through its API.
pub const OFFER: &str = "You have a code interpreter. To use it, end your message with Python in a \
    block that opens with ```python and closes with ```. The output will be sent to you, and \
    variables are kept between blocks. A message without such a block is your final answer.\n\n";

const MAX_RUNS: usize = 5;

/// The key, in a trial's details, of how each run of its code ended.
pub const RUNS: &str = "code_runs";

pub struct ToolLoop {
    /// The question's context grows into the whole conversation.
    question: Question,
    python: Interpreter,
    /// The code whose variables the next block may use.
    cells: Vec<String>,
    endings: Vec<Ending>,
}

impl ToolLoop {
    pub fn new(question: Question, python: Interpreter) -> Self {
        Self { question, python, cells: Vec::new(), endings: Vec::new() }
    }

    fn run(&mut self, ToolCall { message, code }: ToolCall) -> Result<(), Failure> {
        self.cells.push(code.into());
        let Execution { output, ending } = (self.python)(&self.cells)?;
        if ending == Ending::OverLimit {
            self.cells.pop();
        }
        self.endings.push(ending);
        let output = if output.is_empty() { "(nothing was printed)" } else { &output };
        let mut result = format!("Output:\n{output}");
        if self.endings.len() == MAX_RUNS {
            result += "\n\nNo more code will be run. Give your final answer.";
        }
        if let Context::Chat(messages) = &mut self.question.item.context {
            messages.extend([Message::assistant(message), Message::user(result)]);
        }
        Ok(())
    }

    fn finish(&self, answer: Answer) -> Trial {
        let mut trial = self.question.trial(vec![answer]);
        trial.details.insert(RUNS.into(), json!(self.endings));
        if !self.endings.is_empty() {
            trial.flag("used_code");
        }
        if self.endings.contains(&Ending::Unsupported) {
            trial.flag("unsupported_python");
        }
        trial
    }
}

impl Episode for ToolLoop {
    fn items(&self) -> Vec<Item> {
        self.question.items()
    }

    fn advance(&mut self, mut answers: Vec<Answer>) -> Step {
        let Some(answer) = answers.pop() else { return Step::Ask(self.question.requests()) };
        let call = match &answer {
            Ok(Reply::Text(reply)) => ToolCall::find(reply).map(|call| (reply, call)),
            _ => None,
        };
        Step::Done(vec![match call {
            None => self.finish(answer),
            Some((reply, _)) if self.endings.len() == MAX_RUNS => {
                // The model is still at work, as one that meets the token limit is.
                let unfinished = Generation { text: reply.text.clone(), finish: Finish::Length };
                let mut trial = self.finish(Ok(Reply::Text(unfinished)));
                trial.flag("out_of_runs");
                trial
            }
            Some((_, call)) => match self.run(call) {
                Ok(()) => return Step::Ask(self.question.requests()),
                Err(failure) => self.finish(Err(failure)),
            },
        }])
    }

    /// A recorded reply is graded as it stands, and its code is not run.
    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        self.question.replay(recording)
    }
}

struct ToolCall<'a> {
    /// The reply up to the block's end. What follows was written without the output.
    message: &'a str,
    code: &'a str,
}

impl<'a> ToolCall<'a> {
    /// Finds the first block. Its closing fence starts or ends a line, since the code may quote the
    /// prompt's. It may lack one, unless the token limit is why.
    fn find(Generation { text, finish }: &'a Generation) -> Option<Self> {
        static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r"(?is)```[ \t]*(?:python3?|py)[ \t\r]*\n(.*?)((?m:^[ \t]*```|```[ \t\r]*$)|\z)",
            )
            .expect("it is well formed")
        });
        let block = BLOCK.captures(text)?;
        let (end, (_, [code, fence])) = (block.get(0)?.end(), block.extract());
        (!fence.is_empty() || *finish != Finish::Length)
            .then(|| Self { message: &text[..end], code })
    }
}
