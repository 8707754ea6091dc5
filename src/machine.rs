//! The computer that Corvid runs on.

use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, ProcessesToUpdate, RefreshKind, System};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub os: String,
    pub arch: String,
    pub cpu: String,
    pub cores: usize,
    pub memory_bytes: usize,
}

impl Machine {
    pub fn this() -> Self {
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
        Self {
            os: std::env::consts::OS.into(),
            arch: std::env::consts::ARCH.into(),
            cpu: system.cpus().first().map(|cpu| cpu.brand().trim().into()).unwrap_or_default(),
            cores: usable_cores(),
            memory_bytes: usable_memory(),
        }
    }
}

pub fn host_name() -> String {
    System::host_name().unwrap_or_default()
}

/// Counts the physical cores that this process may use, since a second thread on a core slows the kernels down.
pub fn usable_cores() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    System::physical_core_count().map_or(allowed, |physical| physical.clamp(1, allowed))
}

/// Returns the machine's memory, or its container's limit. Where neither is known, there is no limit.
pub fn usable_memory() -> usize {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    match system.total_memory() {
        0 => usize::MAX,
        total => {
            system.cgroup_limits().map_or(total, |limits| limits.total_memory.min(total)) as usize
        }
    }
}

/// Returns the most memory that this process has held. Off Linux it is what the process holds now,
/// which is near that since working memory is kept.
pub fn peak_memory() -> Option<usize> {
    if let Ok(status) = std::fs::read_to_string("/proc/self/status") {
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        return Some(line.split_whitespace().next()?.parse::<usize>().ok()? * 1024);
    }
    let (mut system, this) = (System::new(), sysinfo::get_current_pid().ok()?);
    system.refresh_processes(ProcessesToUpdate::Some(&[this]), false);
    Some(system.process(this)?.memory() as usize)
}
