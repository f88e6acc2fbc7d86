//! The threads that run users' workflows, away from those that keep the leases.

use std::{
    collections::VecDeque,
    num::NonZero,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
    time::Duration,
};

use journal_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::spawn_blocking, time::timeout};

/// If no turn has been taken up for this long, the threads are all in long ones.
const STALL: Duration = Duration::from_millis(2);
/// With this many turns waiting for each thread, another core is worth waking.
const CROWD: usize = 64;

/// One thread goes through all short turns, as waking one for each would cost more than the turn.
pub(super) struct Threads {
    line: Mutex<Line>,
    most: usize,
    cores: usize,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    /// How many have ever been taken up.
    taken: u64,
    threads: usize,
}

impl Threads {
    pub(super) fn new(most: usize) -> Arc<Self> {
        Arc::new(Self {
            line: Mutex::default(),
            most,
            cores: thread::available_parallelism().map_or(1, NonZero::get),
        })
    }

    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (done, mut result) = oneshot::channel();
        let (number, mut taken) = {
            let mut line = self.line.lock();
            line.waiting.push_back(Box::new(|| drop(done.send(work()))));
            if line.waiting.len() > line.threads * CROWD && line.threads < self.cores {
                self.add_thread(&mut line);
            }
            (line.taken + line.waiting.len() as u64, line.taken)
        };
        let result = loop {
            if let Ok(result) = timeout(STALL, &mut result).await {
                break result;
            }
            let is_under_way = {
                let mut line = self.line.lock();
                if line.taken == taken && line.taken + 1 == number {
                    self.add_thread(&mut line);
                }
                taken = line.taken;
                taken >= number
            };
            if is_under_way {
                break result.await;
            }
        };
        result.map_err(|_| Error::new(ErrorKind::Other, "a turn was abandoned by its thread"))
    }

    fn add_thread(self: &Arc<Self>, line: &mut Line) {
        if line.threads >= self.most {
            return;
        }
        line.threads += 1;
        let threads = Arc::clone(self);
        spawn_blocking(move || {
            while let Some(work) = threads.next() {
                // Its caller hears of it by the dropped channel.
                _ = catch_unwind(AssertUnwindSafe(work));
            }
        });
    }

    fn next(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let mut line = self.line.lock();
        let work = line.waiting.pop_front();
        match work {
            Some(_) => line.taken += 1,
            None => line.threads -= 1,
        }
        work
    }
}
