//! Waiting for the network in a way that can be cancelled.
//!
//! A call on a silent socket blocks for minutes, so it runs on a thread of its own. A cancelled
//! caller leaves that thread behind, and it ends with the call or its timeout.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use corvid_diagnostics::{Cancelled, Monitor};

/// A wait looks for cancellation this often.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

const CHUNK_BYTES: usize = 128 << 10;
const CHUNKS_AHEAD: usize = 4;

pub fn call<T: Send + 'static>(
    monitor: &Monitor,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    monitor.check()?;
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || _ = sender.send(work()))?;
    receive(&receiver, monitor)?.context("the thread of a request to the hub failed")
}

pub fn sleep(duration: Duration, monitor: &Monitor) -> Result<(), Cancelled> {
    let start = Instant::now();
    while let Some(rest) = duration.checked_sub(start.elapsed()) {
        monitor.check()?;
        thread::sleep(rest.min(POLL_INTERVAL));
    }
    Ok(())
}

/// Returns `None` once the sender is gone.
fn receive<T>(receiver: &Receiver<T>, monitor: &Monitor) -> Result<Option<T>, Cancelled> {
    loop {
        monitor.check()?;
        match receiver.recv_timeout(POLL_INTERVAL) {
            Ok(value) => return Ok(Some(value)),
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

/// A response's body. Cancellation comes out as an I/O error, so a caller that meets one must ask
/// the monitor before it blames the network or the file.
pub struct BodyReader {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    monitor: Monitor,
}

impl BodyReader {
    pub fn start(mut body: impl Read + Send + 'static, monitor: &Monitor) -> Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = match body.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                let failed = chunk.is_err();
                if sender.send(chunk).is_err() || failed {
                    return;
                }
            }
        })?;
        Ok(Self { chunks, current: Cursor::default(), monitor: monitor.clone() })
    }
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Some(chunk) = receive(&self.chunks, &self.monitor).map_err(io::Error::other)?
        {
            self.current = Cursor::new(chunk?);
        }
        self.current.read(buffer)
    }
}
