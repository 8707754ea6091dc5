//! Holds a session to its time and memory, from another thread.
//!
//! The interpreter's own memory limit needs a counting global allocator, whose one shared counter
//! every thread of a model run would then fight over. Its own clock counts the time spent waiting
//! for a core, so a busy machine would change a score. The system's accounts have neither fault.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use corvid_tasks::{Ending, Execution};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::session::{Limit, MAX_MEMORY, MAX_TIME, Session};

const POLL: Duration = Duration::from_millis(5);

/// The stack is so large that deep nesting meets the memory limit first.
const STACK_BYTES: usize = 4 * MAX_MEMORY;

/// Returns the last cell's execution. A cell that overruns is left running, so the process must then end.
pub fn supervise(cells: Vec<String>) -> Result<Execution> {
    let (count, mut system) = (cells.len(), System::new());
    let memory_before = ResourceUse::so_far(&mut system)?.memory;
    let (sender, executions) = mpsc::channel();
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let mut session = Session::new();
        cells.iter().try_for_each(|cell| sender.send(session.run(cell)))
    })?;
    let mut last = Execution { output: String::new(), ending: Ending::Finished };
    for _ in 0..count {
        match watch(&executions, &mut system, memory_before)? {
            Ok(execution) => last = execution,
            Err(limit) => return Ok(limit.execution("")),
        }
    }
    Ok(last)
}

fn watch(
    executions: &Receiver<Execution>,
    system: &mut System,
    memory_before: u64,
) -> Result<Result<Execution, Limit>> {
    let time_before = ResourceUse::so_far(system)?.time;
    loop {
        match executions.recv_timeout(POLL) {
            Ok(execution) => return Ok(Ok(execution)),
            Err(RecvTimeoutError::Disconnected) => {
                let output = "SystemError: the interpreter failed on this code".into();
                return Ok(Ok(Execution { output, ending: Ending::Unsupported }));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        let ResourceUse { time, memory } = ResourceUse::so_far(system)?;
        if memory > memory_before + MAX_MEMORY as u64 {
            return Ok(Err(Limit::Memory));
        } else if time > time_before + MAX_TIME {
            return Ok(Err(Limit::Time));
        }
    }
}

/// This process's processor time and resident bytes.
struct ResourceUse {
    time: Duration,
    memory: u64,
}

impl ResourceUse {
    fn so_far(system: &mut System) -> Result<Self> {
        let own = sysinfo::get_current_pid().map_err(|cause| anyhow!(cause))?;
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted);
        let process = system.process(own).filter(|process| process.memory() > 0);
        let process = process.context("this system does not report a process's memory")?;
        let time = Duration::from_millis(process.accumulated_cpu_time());
        Ok(Self { time, memory: process.memory() })
    }
}
