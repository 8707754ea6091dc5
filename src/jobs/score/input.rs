//! Reads the lines of a file of requests ahead, on a thread of their own.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;

use anyhow::Result;
use corvid_diagnostics::{Monitor, OrRefuse};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::wire;
use crate::backends::TURNS_PER_SUBMIT;
use crate::backends::memory::MIB;
use crate::jobs::dry_run::NamedRequest;

/// Reading waits until a line of this size is taken, so that few of them are in memory at once.
const LARGE_LINE: usize = MIB / 4;

/// A longer line is an error of its own.
const MAX_LINE: usize = 16 * MIB;

/// A line that has not ended by then ends the input.
const ENDLESS_LINE: usize = 256 * MIB;

/// Each line may bring a field of a new name, and so a new notice.
const MAX_NOTICES: usize = 32;

pub struct Input {
    name: String,
    free_answers: bool,
    monitor: Monitor,
    /// The notices that have been given, each for the first line that needed it.
    noticed: RefCell<HashSet<String>>,
    lines: Receiver<io::Result<RawLine>>,
}

/// A line that is not blank.
pub struct RawLine {
    pub number: usize,
    /// A line that is too long has none.
    bytes: Option<Vec<u8>>,
    /// After a large line, reading goes on when this is dropped.
    _release: Option<Sender<()>>,
}

impl Input {
    /// Takes UTF-8, or UTF-16 with a byte-order mark. With `free_answers`, a line that has choices
    /// is also continued.
    pub fn new(
        name: String,
        source: impl Read + Send + 'static,
        free_answers: bool,
        monitor: Monitor,
    ) -> Result<Self> {
        let (sender, lines) = mpsc::sync_channel(4 * TURNS_PER_SUBMIT);
        std::thread::Builder::new().spawn(move || {
            let decoded =
                DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
            read_ahead(BufReader::new(decoded), &sender).or_else(|error| sender.send(Err(error)))
        })?;
        Ok(Self { name, free_answers, monitor, noticed: RefCell::default(), lines })
    }

    /// Yields each line's requests, named by its number.
    pub fn requests(&self) -> impl Iterator<Item = Result<NamedRequest>> {
        let lines = std::iter::from_fn(|| self.next(Duration::MAX).ok());
        lines.flat_map(|line| {
            match line.map(|line| (format!("line {}", line.number), self.parse(line).requests)) {
                Ok((name, Ok(requests))) => {
                    requests.into_iter().map(|request| Ok((name.clone(), Ok(request)))).collect()
                }
                Ok((name, Err(cause))) => vec![Ok((name, Err(cause)))],
                Err(error) => vec![Err(error)],
            }
        })
    }

    pub(super) fn parse(&self, raw: RawLine) -> wire::Line {
        let Some(bytes) = &raw.bytes else {
            return wire::Line::unreadable(format!(
                "it is longer than {} MiB; shorten it",
                MAX_LINE / MIB
            ));
        };
        let (line, mut noticed) =
            (wire::parse(bytes, self.free_answers), self.noticed.borrow_mut());
        for notice in &line.notices {
            if noticed.len() < MAX_NOTICES && noticed.insert(notice.clone()) {
                self.monitor
                    .note(format!("first on line {} of {}: {notice}", raw.number, self.name));
            }
        }
        line
    }

    pub(super) fn next(&self, timeout: Duration) -> Result<Result<RawLine>, RecvTimeoutError> {
        let unreadable =
            |cause| format!("cannot read {}: {cause}; pass a JSON Lines file", self.name);
        Ok(self.lines.recv_timeout(timeout)?.or_refuse(unreadable))
    }
}

fn read_ahead(mut source: impl BufRead, lines: &SyncSender<io::Result<RawLine>>) -> io::Result<()> {
    for number in 1.. {
        let mut bytes = Vec::new();
        if (&mut source).take(MAX_LINE as u64).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let is_whole = bytes.pop_if(|last| *last == b'\n').is_some() || bytes.len() < MAX_LINE;
        if !is_whole && (&mut source).take(ENDLESS_LINE as u64).skip_until(b'\n')? == ENDLESS_LINE {
            return Err(io::Error::other(format!("line {number} does not end")));
        } else if is_whole && bytes.trim_ascii().is_empty() {
            continue;
        }
        let (_release, taken) = (bytes.len() >= LARGE_LINE).then(mpsc::channel).unzip();
        if lines.send(Ok(RawLine { number, bytes: is_whole.then_some(bytes), _release })).is_err() {
            break;
        }
        if let Some(taken) = taken {
            // It fails when the line is dropped, which is the signal.
            let _ = taken.recv();
        }
    }
    Ok(())
}
