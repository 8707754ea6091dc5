//! The limits that a Unix system sets a process. Elsewhere there are none.

/// What `ulimit -v` allows, in bytes.
pub fn address_space() -> Option<usize> {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: it only fills in `limit`.
        let known = unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) } == 0;
        if known && limit.rlim_cur != libc::RLIM_INFINITY {
            return limit.rlim_cur.try_into().ok();
        }
    }
    None
}

/// glibc reserves address space for each thread's allocations, up to eight times for each core.
/// This keeps those reserves within `bytes`, if no thread has started yet.
#[allow(unused_variables, reason = "other allocators reserve little")]
pub fn limit_allocator_reserves(bytes: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const ARENA_BYTES: usize = 64 << 20;
        let arenas = (bytes / ARENA_BYTES).clamp(1, 1024) as libc::c_int;
        // SAFETY: it sets one number, under the allocator's own lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
    }
}

/// Has the system end this process, leaving no core file, past so much processor time or memory.
#[cfg_attr(not(unix), allow(unused_variables))]
pub fn confine(seconds: u32, bytes: u32) {
    #[cfg(unix)]
    for (resource, most) in
        [(libc::RLIMIT_CORE, 0), (libc::RLIMIT_CPU, seconds), (libc::RLIMIT_DATA, bytes)]
    {
        let limit = libc::rlimit { rlim_cur: most.into(), rlim_max: most.into() };
        // SAFETY: it only reads `limit`. Where it fails, a lower limit holds already.
        unsafe { libc::setrlimit(resource, &limit) };
    }
}
