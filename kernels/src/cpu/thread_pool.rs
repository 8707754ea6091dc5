//! A pool of persistent threads that take numbered jobs.
//!
//! Each thread has a queue of neighbouring jobs, so that what one job leaves in the cache or
//! prefetches serves the next. When its queue is empty, it steals from the others.
//!
//! A forward pass has hundreds of short parallel regions, too many to wake threads for each, so
//! workers spin briefly, then yield, and only then park. The caller works too, and waits only for
//! workers that have joined its region. So a worker that the system has not scheduled holds nobody
//! up.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

/// The spin is short, since a spinning thread may hold the core that the awaited one needs.
const SPIN_TIME: Duration = Duration::from_micros(30);
const PARK_AFTER: Duration = Duration::from_micros(500);

pub struct ThreadPool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// One cursor for each thread. The lock is held for as long as a region runs.
    cursors: Mutex<Box<[Cursor]>>,
    is_running: AtomicBool,
}

/// The next job in one thread's queue. No two cursors share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Cursor(AtomicUsize);

#[derive(Default)]
struct Shared {
    /// The current region, or null. A region lives until this is null again and `active_workers` is
    /// zero.
    region: AtomicPtr<Region<'static>>,
    regions_started: AtomicUsize,
    active_workers: AtomicUsize,
    /// The calling thread, if it has parked until the active workers leave.
    parked_caller: Mutex<Option<Thread>>,
    caller_is_parked: AtomicBool,
    closed: AtomicBool,
}

impl Shared {
    /// Parks the caller, so that an active worker that lost its core can have the caller's.
    fn park_while_workers_are_active(&self) {
        *self.parked_caller.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(thread::current());
        self.caller_is_parked.store(true, SeqCst);
        if self.active_workers.load(SeqCst) > 0 {
            thread::park();
        }
        self.caller_is_parked.store(false, SeqCst);
    }

    fn leave(&self) {
        if self.active_workers.fetch_sub(1, SeqCst) == 1 && self.caller_is_parked.load(SeqCst) {
            self.parked_caller
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .iter()
                .for_each(Thread::unpark);
        }
    }
}

/// One parallel loop: a call of [`ThreadPool::run`].
struct Region<'a> {
    job: &'a (dyn Fn(usize) + Sync),
    count: usize,
    cursors: &'a [Cursor],
    panicked: AtomicBool,
}

impl Region<'_> {
    /// Runs jobs until none is left. It never unwinds, since the region must outlive its active
    /// workers.
    fn drain(&self, thread: usize) {
        let queues = self.cursors.len();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for queue in (thread..thread + queues).map(|queue| queue % queues) {
                let (Cursor(next), end) =
                    (&self.cursors[queue], even_part(self.count, queues, queue).end);
                while next.load(Relaxed) < end
                    && let index = next.fetch_add(1, Relaxed)
                    && index < end
                {
                    (self.job)(index);
                }
            }
        }));
        if outcome.is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

impl ThreadPool {
    /// Starts `threads - 1` workers, since the caller is a thread too.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let mut pool = Self {
            shared: Arc::default(),
            workers: Vec::new(),
            cursors: Mutex::new((0..threads.max(1)).map(|_| Cursor::default()).collect()),
            is_running: AtomicBool::new(false),
        };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let thread = thread::Builder::new().name("corvid-kernels".into());
            pool.workers.push(thread.spawn(move || work(&shared, index))?);
        }
        Ok(pool)
    }

    /// Returns the number of threads that a region would have. One inside a job has only the job's.
    pub fn threads(&self) -> usize {
        if self.is_running.load(Relaxed) { 1 } else { self.workers.len() + 1 }
    }

    /// Calls `job` once for each index below `count`.
    pub fn run(&self, count: usize, job: impl Fn(usize) + Sync) {
        let threads = self.threads();
        if count < 2 || threads == 1 {
            return (0..count).for_each(job);
        }
        let cursors = self.cursors.lock().unwrap_or_else(PoisonError::into_inner);
        let cursors = &cursors[..count.min(threads)];
        self.is_running.store(true, Relaxed);
        for (queue, Cursor(next)) in cursors.iter().enumerate() {
            next.store(even_part(count, cursors.len(), queue).start, Relaxed);
        }
        let region = Region { job: &job, count, cursors, panicked: AtomicBool::new(false) };
        let shared = &self.shared;
        shared.region.store(std::ptr::from_ref(&region).cast_mut().cast(), SeqCst);
        shared.regions_started.fetch_add(1, SeqCst);
        for worker in self.workers.iter().take(count - 1) {
            worker.thread().unpark();
        }
        region.drain(0);
        shared.region.store(std::ptr::null_mut(), SeqCst);
        wait_until(
            || shared.active_workers.load(SeqCst) == 0,
            || shared.park_while_workers_are_active(),
        );
        self.is_running.store(false, Relaxed);
        assert!(!region.panicked.into_inner(), "a kernel panicked");
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        self.shared.regions_started.fetch_add(1, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // Workers catch their jobs' panics, so there is no error to pass on.
            let _ = worker.join();
        }
    }
}

fn work(shared: &Shared, thread: usize) {
    let mut seen = 0;
    while !shared.closed.load(SeqCst) {
        wait_until(|| shared.regions_started.load(SeqCst) != seen, thread::park);
        seen = shared.regions_started.load(SeqCst);
        shared.active_workers.fetch_add(1, SeqCst);
        // SAFETY: this thread counts as active from before it reads the pointer. After `run` has
        // published a region, it returns only once it has withdrawn it and seen no active worker.
        if let Some(region) = unsafe { shared.region.load(SeqCst).as_ref() } {
            region.drain(thread);
        }
        shared.leave();
    }
}

/// Splits `0..total` into `parts` nearly equal ranges, and returns the one at `index`.
#[inline(always)]
pub fn even_part(total: usize, parts: usize, index: usize) -> Range<usize> {
    index * total / parts..(index + 1) * total / parts
}

fn wait_until(done: impl Fn() -> bool, park: impl Fn()) {
    let start = Instant::now();
    while !done() {
        match start.elapsed() {
            waited if waited < SPIN_TIME => std::hint::spin_loop(),
            waited if waited < PARK_AFTER => thread::yield_now(),
            _ => park(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_runs_once_even_with_more_threads_than_cores() {
        let pool = ThreadPool::new(7).unwrap();
        for count in (0..40).cycle().take(400) {
            let calls: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
            pool.run(count, |index| _ = calls[index].fetch_add(1, Relaxed));
            assert!(calls.iter().all(|calls| calls.load(Relaxed) == 1));
        }
    }

    #[test]
    fn a_job_may_start_a_region_of_its_own() {
        let (pool, sum) = (ThreadPool::new(3).unwrap(), AtomicUsize::new(0));
        pool.run(9, |outer| pool.run(4, |inner| _ = sum.fetch_add(4 * outer + inner, Relaxed)));
        assert_eq!((sum.into_inner(), pool.threads()), (35 * 36 / 2, 3));
    }

    #[test]
    fn the_caller_wakes_when_slow_jobs_end() {
        let (pool, done) = (ThreadPool::new(64).unwrap(), AtomicUsize::new(0));
        for round in 1..=20 {
            pool.run(70, |index| {
                thread::sleep(PARK_AFTER * (index % 7) as u32);
                done.fetch_add(1, Relaxed);
            });
            assert_eq!(done.load(Relaxed), 70 * round);
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
        let pool = ThreadPool::new(3).unwrap();
        let failing = AssertUnwindSafe(|| pool.run(9, |index| assert_ne!(index, 5)));
        assert!(catch_unwind(failing).is_err());
        let sum = AtomicUsize::new(0);
        pool.run(9, |index| _ = sum.fetch_add(index, Relaxed));
        assert_eq!(sum.into_inner(), 36);
    }
}
