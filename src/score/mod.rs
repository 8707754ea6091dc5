//! Streams raw requests through the engine, and their replies out in input order.

mod input;
mod wire;

use std::collections::VecDeque;
use std::io::Write;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::Result;
use corvid_tasks::{Answer, Failure};
use serde_json::Value;

pub use self::input::Input;
use crate::answerer::Answerer;
use crate::engine::INTAKE;

/// Bounds the replies that wait behind a slow one.
const MAX_UNWRITTEN: usize = 8192;

/// How long pending work waits for more lines. A program that sends one request and waits for its
/// reply is answered after this.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Tally {
    pub items: usize,
    pub failures: usize,
    pub first_failure: Option<String>,
}

struct Unwritten {
    line: usize,
    id: Value,
    answer: Option<Answer>,
}

pub fn answer_all(
    answerer: &mut dyn Answerer,
    input: &Input,
    random_weights: bool,
    out: &mut impl Write,
) -> Result<Tally> {
    let (mut tally, mut unwritten, mut ended) = (Tally::default(), VecDeque::new(), false);
    while !(ended && unwritten.is_empty()) {
        let mut turns = Vec::new();
        while !ended && answerer.has_room() && unwritten.len() < MAX_UNWRITTEN {
            let wait = if unwritten.is_empty() { Duration::MAX } else { PATIENCE };
            let raw = match input.next(wait) {
                Ok(raw) => raw?,
                Err(error) => {
                    ended = error == RecvTimeoutError::Disconnected;
                    break;
                }
            };
            let (line, is_large) = (raw.number, raw.is_large());
            let wire::Line { id, request } = raw.parse();
            let ticket = tally.items + unwritten.len();
            let answer = request
                .map(|request| turns.push((ticket, vec![request])))
                .err()
                .map(|cause| Err(Failure::Other(cause)));
            unwritten.push_back(Unwritten { line, id, answer });
            if turns.len() == INTAKE || is_large {
                answerer.submit(std::mem::take(&mut turns));
            }
        }
        answerer.submit(turns);

        for (ticket, mut answers) in answerer.step()? {
            unwritten[ticket - tally.items].answer = answers.pop();
        }
        while let Some(Unwritten { line, id, answer: Some(answer) }) =
            unwritten.pop_front_if(|next| next.answer.is_some())
        {
            let answer = answer.map_err(|cause| Failure::Other(format!("line {line}: {cause}")));
            writeln!(out, "{}", wire::format(&id, &answer, random_weights)?)?;
            tally.items += 1;
            if let Err(cause) = answer {
                tally.failures += 1;
                tally.first_failure.get_or_insert(cause.to_string());
            }
        }
        out.flush()?;
    }
    Ok(tally)
}
