//! The resource limits of a Unix process. On other systems these functions do nothing.

/// Returns the address space that `ulimit -v` allows, in bytes.
pub fn address_space() -> Option<usize> {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call only fills in `limit`.
        let known = unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) } == 0;
        if known && limit.rlim_cur != libc::RLIM_INFINITY {
            return limit.rlim_cur.try_into().ok();
        }
    }
    None
}

/// Keeps the address space that glibc's allocator reserves within `bytes`, if no thread has started
/// yet. By default it reserves an arena for each thread, up to eight for each core.
#[allow(unused_variables, reason = "other allocators reserve little")]
pub fn limit_allocator_reserves(bytes: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const ARENA_BYTES: usize = 64 << 20;
        let arenas = (bytes / ARENA_BYTES).clamp(1, 1024) as libc::c_int;
        // SAFETY: the call sets one number, under the allocator's own lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
    }
}

/// Limits this process's processor time and memory, and turns its core files off.
#[cfg_attr(not(unix), allow(unused_variables))]
pub fn confine(seconds: u32, bytes: u32) {
    #[cfg(unix)]
    for (resource, most) in
        [(libc::RLIMIT_CORE, 0), (libc::RLIMIT_CPU, seconds), (libc::RLIMIT_DATA, bytes)]
    {
        let limit = libc::rlimit { rlim_cur: most.into(), rlim_max: most.into() };
        // SAFETY: the call only reads `limit`. If it fails, a lower limit holds already.
        unsafe { libc::setrlimit(resource, &limit) };
    }
}
