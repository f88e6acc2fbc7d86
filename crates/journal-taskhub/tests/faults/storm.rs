//! Workers crash, stall, join and leave, and requests fail at random.
//!
//! `JOURNAL_TEST_SEEDS=100..300` runs those seeds in place of the first few. A seed fixes the plan
//! and the odds. The hub draws its own names and pauses, so a failure may take a few tries to return.

use std::{
    env,
    fmt::Debug,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use fastrand::Rng;
use journal_conformance::faults::Fault;
use journal_queue::MemoryQueues;
use journal_taskhub::{HubBuilder, Role};
use tokio::task::JoinHandle;

use crate::world::{LEASE, Pid, STEP, World};

const MOST_WORKERS: usize = 4;

/// A world, and the code that its workers run.
pub(crate) trait Site {
    fn world(&mut self) -> &mut World;
    fn hire(&mut self, settings: HubBuilder) -> Pid;
}

pub(crate) struct Storm<S> {
    pub(crate) site: S,
    pub(crate) rng: Rng,
    partitions: u32,
    workers: Vec<Pid>,
    /// With the round in which each wakes.
    asleep: Vec<(Pid, usize)>,
    leaving: Vec<(Pid, JoinHandle<()>)>,
    clients: [Pid; 2],
}

impl<S: Site> Storm<S> {
    pub(crate) fn new(seed: u64, site: impl FnOnce(World) -> S) -> Self {
        let mut rng = Rng::with_seed(seed);
        let queues = MemoryQueues::new();
        let queues = if rng.bool() { queues.polling() } else { queues };
        let mut world = World::with_queues(queues);
        let mut storm = Self {
            clients: [world.start_client(), world.start_client()],
            partitions: [1, 2, 4, 4, 7][rng.usize(..5)],
            site: site(world),
            rng,
            workers: Vec::new(),
            asleep: Vec::new(),
            leaving: Vec::new(),
        };
        storm.hire(Role::Full, "blue");
        storm.hire(Role::Full, "blue");
        storm
    }

    /// One whose requests may fail.
    pub(crate) fn client(&mut self) -> Pid {
        self.clients[self.rng.usize(..2)]
    }

    pub(crate) fn rage(&mut self, round: usize) {
        // A workflow takes about half a second, so this strikes in the middle of some.
        self.site.world().run(STEP * self.rng.u32(1..50));
        self.strike(round);
        self.site.world().run(STEP * self.rng.u32(..150));
        self.tidy(round);
    }

    /// Wakes every worker, adds one, and lets all requests through.
    pub(crate) fn abate(mut self) -> S {
        self.tidy(usize::MAX);
        self.hire(Role::Full, "blue");
        for pid in self.workers.iter().chain(&self.clients) {
            self.site.world().wire(*pid).heal();
        }
        self.site
    }

    fn hire(&mut self, role: Role, app: &str) {
        let settings = self.site.world().settings().partitions(self.partitions);
        // The smaller caches evict all the time, and the shorter time-out while a workflow waits.
        let cache = [0, 4 << 10, 1 << 24, 1 << 24][self.rng.usize(..4)];
        let settings = settings.cache_idle_timeout([STEP * 10, LEASE * 10][self.rng.usize(..2)]);
        let settings = settings.role(role).app_name(app).cache_bytes(cache);
        // At the lower limit most events and messages are stored apart.
        let large = if self.rng.u8(..4) == 0 { 200 } else { 45 << 10 };
        let worker = self.site.hire(settings.large_payload_bytes(large));
        self.workers.push(worker);
    }

    fn dismiss(&mut self) -> Option<Pid> {
        let place = self.rng.choice(0..self.workers.len())?;
        Some(self.workers.swap_remove(place))
    }

    /// Gives a process's requests new odds of failing.
    fn disturb(&mut self, pid: Pid) {
        use Fault::*;
        let (percent, mut rng) = ([0, 1, 3, 10, 30][self.rng.usize(..5)], self.rng.fork());
        self.site.world().wire(pid).set_rule(move |_| {
            let (short, long) = (STEP * rng.u32(1..10), STEP * rng.u32(10..200));
            let faults = [Throttle, Refuse, DropRequest, DropReply, DropReply, Delay];
            let faults = [&faults[..], &[Lag(short); 4], &[Lag(long)]].concat();
            match rng.u32(..3000) {
                roll if roll >= percent * 30 => None,
                roll if roll < percent => rng.choice([Stall, StallReply]),
                _ => rng.choice(faults),
            }
        });
    }

    fn strike(&mut self, round: usize) {
        match self.rng.u8(..10) {
            0 | 1 => {
                if let Some(worker) = self.dismiss() {
                    self.site.world().kill(worker);
                }
            }
            2 | 3 => {
                if let Some(worker) = self.dismiss() {
                    match self.rng.bool() {
                        true => self.site.world().pause(worker),
                        false => self.site.world().freeze(worker),
                    }
                    self.asleep.push((worker, round + self.rng.usize(2..12)));
                }
            }
            4 => {
                if let Some(worker) = self.dismiss() {
                    self.leaving.push((worker, self.site.world().leave(worker)));
                }
            }
            5 => self.site.world().release(),
            _ => {}
        }
        if self.workers.len() < self.rng.usize(1..=MOST_WORKERS) {
            match self.rng.u8(..8) {
                0 => self.hire(Role::Activities, "blue"),
                1 => self.hire(Role::Full, "green"),
                _ => self.hire(Role::Full, "blue"),
            }
        }
        let processes = [&self.workers[..], &self.clients].concat();
        let victim = processes[self.rng.usize(..processes.len())];
        self.disturb(victim);
    }

    fn tidy(&mut self, round: usize) {
        for (worker, _) in self.asleep.extract_if(.., |(_, until)| *until <= round) {
            self.site.world().wake(worker);
            self.workers.push(worker);
        }
        for (worker, _) in self.leaving.extract_if(.., |(_, left)| left.is_finished()) {
            self.site.world().kill(worker);
        }
    }
}

fn seeds(usual: u64) -> Range<u64> {
    let Ok(range) = env::var("JOURNAL_TEST_SEEDS") else {
        return 0..usual;
    };
    let ends = range.split_once("..");
    let ends = ends.and_then(|(from, to)| Some(from.trim().parse().ok()?..to.trim().parse().ok()?));
    ends.filter(|seeds| !seeds.is_empty())
        .expect("JOURNAL_TEST_SEEDS is a range, such as 0..100")
}

/// Tries every seed, and tells how to repeat each that fails.
pub(crate) fn check_seeds<E: Debug>(usual: u64, check: impl Fn(u64) -> Result<(), E>) {
    let fails = |seed: &u64| {
        let failure = match catch_unwind(AssertUnwindSafe(|| check(*seed))) {
            Ok(Ok(())) => return false,
            Ok(Err(failure)) => format!("{failure:?}"),
            Err(_) => "it panicked".into(),
        };
        eprintln!("JOURNAL_TEST_SEEDS={seed}..{}: {failure}", seed + 1);
        true
    };
    let failed = Vec::from_iter(seeds(usual).filter(fails));
    assert!(failed.is_empty(), "seeds {failed:?} failed");
}
