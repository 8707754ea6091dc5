//! Streams raw requests through the engine, and their replies out in input order.

mod wire;

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use corvid_models::Blame;
use corvid_tasks::{Answer, Failure, Request};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

use crate::answerer::Answerer;
use crate::engine::INTAKE;

/// Bounds the replies that wait behind a slow one.
const MAX_UNWRITTEN: usize = 8192;

/// How long pending work waits for more lines. A program that sends one request and waits for its
/// reply is answered after this.
const PATIENCE: Duration = Duration::from_millis(20);

/// The lines that are not blank, with their numbers, read ahead on a thread of their own.
pub struct Input {
    name: String,
    lines: Receiver<(usize, io::Result<Vec<u8>>)>,
}

impl Input {
    /// Takes UTF-8, or UTF-16 with a byte-order mark.
    pub fn new(name: String, source: impl Read + Send + 'static) -> Result<Self> {
        let (sender, lines) = mpsc::sync_channel(4 * INTAKE);
        std::thread::Builder::new().spawn(move || {
            let decoded =
                DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
            let numbered = (1..).zip(BufReader::new(decoded).split(b'\n'));
            let mut filled = numbered
                .filter(|(_, line)| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()));
            filled.try_for_each(|line| sender.send(line))
        })?;
        Ok(Self { name, lines })
    }

    /// Each line's request, named by its number.
    pub fn requests(&self) -> impl Iterator<Item = Result<(String, Result<Request, String>)>> {
        self.lines
            .iter()
            .map(|(line, bytes)| Ok((format!("line {line}"), self.parse(bytes)?.request)))
    }

    fn parse(&self, bytes: io::Result<Vec<u8>>) -> Result<wire::Line> {
        let unreadable =
            |cause| format!("cannot read {}: {cause}; pass a JSON Lines file", self.name);
        Ok(wire::parse(&bytes.blame(unreadable)?))
    }
}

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
            let (line, bytes) = match input.lines.recv_timeout(wait) {
                Ok(line) => line,
                Err(error) => {
                    ended = error == RecvTimeoutError::Disconnected;
                    break;
                }
            };
            let wire::Line { id, request } = input.parse(bytes)?;
            let ticket = tally.items + unwritten.len();
            let answer = request
                .map(|request| turns.push((ticket, vec![request])))
                .err()
                .map(|cause| Err(Failure::Other(cause)));
            unwritten.push_back(Unwritten { line, id, answer });
            if turns.len() == INTAKE {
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
