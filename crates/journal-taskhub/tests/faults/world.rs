//! Simulated processes around one store, in simulated time.
//!
//! Each process is a Tokio runtime with a paused clock, and they are stepped in turn. So a pause
//! stops every task where it stands, and a kill drops them, as the signals would.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::FutureExt;
use journal_core::{ListOptions, StoreOptions, clock::ManualClock};
use journal_queue::MemoryQueues;
use journal_taskhub::{
    ActivityRegistry, Hub, HubBuilder, OrchestrationRegistry, Role, Runtime as Engine, Store,
    TagFilter,
};
use tokio::{
    runtime::{Builder, Runtime},
    sync::watch,
    task::JoinHandle,
    time::{Instant, advance, sleep, sleep_until},
};

use crate::wire::Wire;

pub(crate) const PREFIX: &str = "taskhubs/hub/";
pub(crate) const LEASE: Duration = Duration::from_secs(3);
pub(crate) const STEP: Duration = Duration::from_millis(10);
/// Whatever takes longer than this is stuck.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// What a worker runs.
pub(crate) type Code = (ActivityRegistry, OrchestrationRegistry);
type Opened = Option<(Hub, Option<Arc<Engine>>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pid(usize);

/// A client whose requests never fail.
pub(crate) const OBSERVER: Pid = Pid(0);

struct Process {
    opened: watch::Receiver<Opened>,
    runtime: Runtime,
    /// How far its monotonic clock is behind.
    missed: Duration,
    is_paused: bool,
    /// Whether that clock stops during the pause, so that it wakes believing in its leases.
    is_frozen: bool,
}

pub(crate) struct World {
    /// These two are reached without faults or delays.
    pub(crate) store: Store,
    pub(crate) queues: MemoryQueues,
    pub(crate) time: ManualClock,
    now: Instant,
    processes: BTreeMap<Pid, Process>,
    /// Of every process that there has been.
    wires: Vec<Wire>,
}

impl World {
    pub(crate) fn new() -> Self {
        Self::with_queues(MemoryQueues::new())
    }

    pub(crate) fn with_queues(queues: MemoryQueues) -> Self {
        let mut world = Self {
            store: Store::in_memory().with_options(StoreOptions::new().deadline(LEASE)),
            queues,
            time: ManualClock::new(SystemTime::now()),
            // Ahead of every runtime that is yet to be made, as their clocks only move forwards.
            now: Instant::now() + Duration::from_secs(24 * 3600),
            processes: BTreeMap::new(),
            wires: Vec::new(),
        };
        world.start_client();
        world
    }

    /// The defaults, ten times as fast.
    pub(crate) fn settings(&self) -> HubBuilder {
        Hub::builder("hub")
            .clock(self.time.clock())
            .lease_duration(LEASE)
            .visibility_timeout(LEASE)
            .max_poll_interval(LEASE / 10)
            .max_concurrent_orchestrations(2)
            .max_concurrent_activities(3)
            .activity_tags(TagFilter::Any)
    }

    pub(crate) fn start_client(&mut self) -> Pid {
        self.start(self.settings().role(Role::Client), None)
    }

    pub(crate) fn start_worker(&mut self, code: Code) -> Pid {
        self.start(self.settings(), Some(code))
    }

    /// The process opens the hub in the steps that follow.
    pub(crate) fn start(&mut self, settings: HubBuilder, code: Option<Code>) -> Pid {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        runtime.block_on(async { advance(self.now - Instant::now()).await });
        let (wire, store, queues) = Wire::lay(&self.store, &self.queues);
        let (open, opened) = watch::channel(None);
        runtime.spawn(async move {
            let hub = loop {
                match settings.clone().open(&store, &queues).await {
                    Ok(hub) => break hub,
                    Err(_) => sleep(STEP).await,
                }
            };
            let mut engine = None;
            if let Some((activities, orchestrations)) = code {
                engine = Some(hub.start_runtime(activities, orchestrations).await);
            }
            open.send_replace(Some((hub, engine)));
        });
        let (pid, missed) = (Pid(self.wires.len()), Duration::ZERO);
        let process = Process {
            opened,
            runtime,
            missed,
            is_paused: false,
            is_frozen: false,
        };
        self.processes.insert(pid, process);
        self.wires.push(wire);
        pid
    }

    pub(crate) fn wire(&self, pid: Pid) -> &Wire {
        &self.wires[pid.0]
    }

    pub(crate) fn kill(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    pub(crate) fn pause(&mut self, pid: Pid) {
        self.process(pid).is_paused = true;
    }

    /// A pause that the process cannot notice, as when its machine is suspended.
    pub(crate) fn freeze(&mut self, pid: Pid) {
        let process = self.process(pid);
        (process.is_paused, process.is_frozen) = (true, true);
    }

    pub(crate) fn wake(&mut self, pid: Pid) {
        let (now, process) = (self.now, self.process(pid));
        let _inside = process.runtime.enter();
        if process.is_frozen {
            process.missed = now - Instant::now();
        }
        let gap = now - process.missed - Instant::now();
        process.runtime.block_on(advance(gap));
        (process.is_paused, process.is_frozen) = (false, false);
    }

    /// Starts a clean shutdown.
    pub(crate) fn leave(&mut self, pid: Pid) -> JoinHandle<()> {
        let opened = self.opened(pid);
        self.process(pid).runtime.spawn(async move {
            let (hub, engine) = opened.await;
            if let Some(engine) = engine {
                engine.shutdown(Some(100)).await;
            }
            _ = hub.shutdown().await;
        })
    }

    /// Lets every delayed request arrive.
    pub(crate) fn release(&mut self) {
        let wires = self.wires.clone();
        self.process(OBSERVER).runtime.block_on(async {
            for wire in wires {
                wire.release().await;
            }
        });
    }

    pub(crate) fn step(&mut self) {
        self.now += STEP;
        self.time.advance(STEP);
        for process in self.processes.values().filter(|it| !it.is_paused) {
            let now = self.now - process.missed;
            process.runtime.block_on(async { sleep_until(now).await });
        }
    }

    pub(crate) fn run(&mut self, span: Duration) {
        (0..span.as_millis() / STEP.as_millis()).for_each(|_| self.step());
    }

    /// Whether the condition came to hold.
    pub(crate) fn reaches(&mut self, mut holds: impl FnMut(&mut Self) -> bool) -> bool {
        let give_up = self.now + PATIENCE;
        while !holds(self) {
            if self.now > give_up {
                return false;
            }
            self.step();
        }
        true
    }

    #[track_caller]
    pub(crate) fn until(&mut self, what: &str, holds: impl FnMut(&mut Self) -> bool) {
        assert!(self.reaches(holds), "gave up waiting until {what}");
    }

    /// Has a process do something, once it has opened the hub.
    pub(crate) fn spawn<T: Send + 'static, F: Future<Output = T> + Send>(
        &mut self,
        pid: Pid,
        work: impl FnOnce(Hub) -> F + Send + 'static,
    ) -> JoinHandle<T> {
        let opened = self.opened(pid);
        let work = async move { work(opened.await.0).await };
        self.process(pid).runtime.spawn(work)
    }

    #[track_caller]
    pub(crate) fn finish<T>(&mut self, task: JoinHandle<T>) -> T {
        self.until("a call ends", |_| task.is_finished());
        task.now_or_never().unwrap().unwrap()
    }

    #[track_caller]
    pub(crate) fn call<T: Send + 'static, F: Future<Output = T> + Send>(
        &mut self,
        pid: Pid,
        work: impl FnOnce(Hub) -> F + Send + 'static,
    ) -> T {
        let task = self.spawn(pid, work);
        self.finish(task)
    }

    /// Waits until the process has opened the hub.
    #[track_caller]
    pub(crate) fn hub(&mut self, pid: Pid) -> Hub {
        self.call(pid, async |hub| hub)
    }

    /// The result of an instance, once it has finished.
    #[track_caller]
    pub(crate) fn output(&mut self, id: &str) -> String {
        let id = id.to_owned();
        self.call(OBSERVER, |hub| async move {
            hub.wait(&id).await.unwrap();
            hub.output(&id).await.unwrap().unwrap()
        })
    }

    /// The size of each of the hub's journals in a folder, at this instant.
    pub(crate) fn stored(&self, folder: &str) -> BTreeMap<String, u64> {
        self.processes[&OBSERVER].runtime.block_on(async {
            let listing = self
                .store
                .list(ListOptions::prefix(PREFIX.to_owned() + folder));
            let mut sizes = BTreeMap::new();
            for entry in listing.into_sorted().await.unwrap() {
                let stat = self.store.stat(&entry.id).await.unwrap().unwrap();
                sizes.insert(entry.id.to_string(), stat.length);
            }
            sizes
        })
    }

    fn process(&mut self, pid: Pid) -> &mut Process {
        self.processes.get_mut(&pid).expect("it is alive")
    }

    fn opened(&self, pid: Pid) -> impl Future<Output = (Hub, Option<Arc<Engine>>)> + use<> {
        let mut opened = self.processes[&pid].opened.clone();
        async move {
            let opened = opened.wait_for(Option::is_some).await.unwrap();
            opened.clone().unwrap()
        }
    }
}
