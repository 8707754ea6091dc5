//! Persistent threads that take numbered jobs.
//!
//! Each thread has a run of neighbouring jobs, so that what one leaves in its cache or fetches ahead
//! serves the next. When that is done, it helps with the others' runs.
//!
//! A forward has hundreds of short parallel regions, too many to wake threads for each, so workers
//! spin briefly, then yield, and only then park. The caller works too, and waits only for workers
//! that have joined its region: one that the system has not scheduled holds nobody up.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

/// Short, since a spinning thread may hold the core that the awaited one needs.
const SPIN_TIME: Duration = Duration::from_micros(30);
const PARK_AFTER: Duration = Duration::from_micros(500);

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Locked for as long as a region runs.
    cursors: Mutex<Box<[Cursor]>>,
}

/// The next job of one thread's run. No two share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Cursor(AtomicUsize);

#[derive(Default)]
struct Shared {
    /// Null, or a region that lives until `visitors` is zero after this is set to null again.
    region: AtomicPtr<Region<'static>>,
    regions_started: AtomicUsize,
    visitors: AtomicUsize,
    /// The caller, if it has gone to sleep until the visitors leave.
    sleeper: Mutex<Option<Thread>>,
    has_sleeper: AtomicBool,
    closed: AtomicBool,
}

impl Shared {
    /// A visitor that lost its core can then have the caller's.
    fn sleep_unless_alone(&self) {
        *self.sleeper.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread::current());
        self.has_sleeper.store(true, SeqCst);
        if self.visitors.load(SeqCst) > 0 {
            thread::park();
        }
        self.has_sleeper.store(false, SeqCst);
    }

    fn leave(&self) {
        if self.visitors.fetch_sub(1, SeqCst) == 1 && self.has_sleeper.load(SeqCst) {
            self.sleeper
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .iter()
                .for_each(Thread::unpark);
        }
    }
}

struct Region<'a> {
    job: &'a (dyn Fn(usize) + Sync),
    count: usize,
    cursors: &'a [Cursor],
    panicked: AtomicBool,
}

impl Region<'_> {
    /// Never unwinds, since the region must outlive its visitors.
    fn drain(&self, thread: usize) {
        let runs = self.cursors.len();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for run in (thread..thread + runs).map(|run| run % runs) {
                let (Cursor(next), end) =
                    (&self.cursors[run], even_part(self.count, runs, run).end);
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

impl Pool {
    /// `threads` counts the caller's.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let mut pool = Self {
            shared: Arc::default(),
            workers: Vec::new(),
            cursors: Mutex::new((0..threads.max(1)).map(|_| Cursor::default()).collect()),
        };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let thread = thread::Builder::new().name("corvid-kernels".into());
            pool.workers.push(thread.spawn(move || work(&shared, index))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `job` once for each index below `count`.
    pub fn run(&self, count: usize, job: impl Fn(usize) + Sync) {
        if count < 2 || self.workers.is_empty() {
            return (0..count).for_each(job);
        }
        let cursors = self.cursors.lock().unwrap_or_else(PoisonError::into_inner);
        let cursors = &cursors[..count.min(self.threads())];
        for (run, Cursor(next)) in cursors.iter().enumerate() {
            next.store(even_part(count, cursors.len(), run).start, Relaxed);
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
        wait_until(|| shared.visitors.load(SeqCst) == 0, || shared.sleep_unless_alone());
        assert!(!region.panicked.into_inner(), "a kernel panicked");
    }
}

impl Drop for Pool {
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
        shared.visitors.fetch_add(1, SeqCst);
        // SAFETY: this thread counts as a visitor from before it reads the pointer, and `run`
        // does not return between publishing a region and seeing no visitors after withdrawing it.
        if let Some(region) = unsafe { shared.region.load(SeqCst).as_ref() } {
            region.drain(thread);
        }
        shared.leave();
    }
}

/// Part `index` of `total` things cut into `parts` nearly equal ones.
#[inline(always)]
pub fn even_part(total: usize, parts: usize, index: usize) -> Range<usize> {
    index * total / parts..(index + 1) * total / parts
}

fn wait_until(done: impl Fn() -> bool, rest: impl Fn()) {
    let start = Instant::now();
    while !done() {
        match start.elapsed() {
            waited if waited < SPIN_TIME => std::hint::spin_loop(),
            waited if waited < PARK_AFTER => thread::yield_now(),
            _ => rest(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_runs_once_even_with_more_threads_than_cores() {
        let pool = Pool::new(7).unwrap();
        for count in (0..40).cycle().take(400) {
            let calls: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
            pool.run(count, |index| _ = calls[index].fetch_add(1, Relaxed));
            assert!(calls.iter().all(|calls| calls.load(Relaxed) == 1));
        }
    }

    #[test]
    fn the_caller_wakes_when_slow_jobs_end() {
        let (pool, done) = (Pool::new(64).unwrap(), AtomicUsize::new(0));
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
        let pool = Pool::new(3).unwrap();
        let failing = AssertUnwindSafe(|| pool.run(9, |index| assert_ne!(index, 5)));
        assert!(catch_unwind(failing).is_err());
        let sum = AtomicUsize::new(0);
        pool.run(9, |index| _ = sum.fetch_add(index, Relaxed));
        assert_eq!(sum.into_inner(), 36);
    }
}
