//! A hub on a manual clock, with one activity that the test steers.

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};

use futures_util::TryStreamExt;
use journal_core::ListOptions;
use journal_taskhub::{
    ActivityContext, ActivityRegistry, DurableFuture, Entity, EntityContext, EntityId, EventKind,
    Hub, HubBuilder, InstanceState, OrchestrationRegistry, OrchestrationRegistryBuilder, Query,
    Queues, Role, Runtime, Store, clock::ManualClock, testing,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub(crate) type Context = journal_taskhub::OrchestrationContext;
pub(crate) type Code = OrchestrationRegistryBuilder;
pub(crate) type Worker = (Hub, Arc<Runtime>);
pub(crate) type Outcome = Result<String, String>;

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);

/// Who makes the test's calls, and whether futures stay in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Way {
    /// The worker itself.
    Local,
    /// A client that shares only the store and the queues with it.
    Remote,
    /// The worker, which replays at every turn.
    Replayed,
}

pub(crate) const WAYS: [Way; 3] = [Way::Local, Way::Remote, Way::Replayed];

/// Derefs to the hub that makes the test's calls.
pub(crate) struct Site {
    pub(crate) store: Store,
    pub(crate) queues: Queues,
    pub(crate) time: ManualClock,
    pub(crate) client: Hub,
    way: Way,
    settings: HubBuilder,
    worker: Option<Worker>,
    script: Arc<Script>,
}

/// What the activity `Do` has been given, and what it does with each input.
#[derive(Default)]
struct Script {
    log: Mutex<Vec<String>>,
    failures: Mutex<HashMap<String, usize>>,
    held: watch::Sender<HashSet<String>>,
}

impl Script {
    async fn act(self: Arc<Self>, context: ActivityContext, input: String) -> Outcome {
        self.log.lock().push(input.clone());
        let mut held = self.held.subscribe();
        tokio::select! {
            biased;
            _ = held.wait_for(|held| !held.contains(&input)) => {}
            () = context.cancelled() => self.log.lock().push(format!("{input} stopped")),
        }
        match self.failures.lock().get_mut(&input) {
            Some(left) if *left > 0 => {
                *left -= 1;
                Err(format!("{input} failed"))
            }
            _ => Ok(input),
        }
    }
}

/// An entity that adds to its balance, and replies with it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Account(i64);

impl Entity for Account {
    const NAME: &str = "account";
    type Operation = i64;
    type Reply = i64;

    fn apply(&mut self, amount: i64, _: &mut EntityContext) -> Result<i64, String> {
        self.0 += amount;
        Ok(self.0)
    }
}

pub(crate) fn account(key: &str) -> EntityId<Account> {
    EntityId::new(key)
}

pub(crate) fn step(context: &Context, input: impl Into<String>) -> DurableFuture<Outcome> {
    context.schedule_activity("Do", input.into())
}

/// `Step`, which does its input, and `Wait`, which returns the event `go`.
pub(crate) fn basics() -> Code {
    OrchestrationRegistry::builder()
        .register("Step", |context, input| step(&context, input))
        .register("Wait", async |context: Context, _| {
            Ok(context.schedule_wait("go").await)
        })
}

/// The [`basics`], and this as `Main`.
pub(crate) fn flow<F: Future<Output = Outcome> + Send + 'static>(
    main: impl Fn(Context, String) -> F + Send + Sync + 'static,
) -> Code {
    basics().register("Main", main)
}

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Lets the hub do and publish all that it can. Only Tokio's paused clock moves.
pub(crate) async fn settle() {
    sleep(seconds(3)).await;
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(seconds(300), work).await.expect("it never ended")
}

/// A counter that a workflow can share with its test.
#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<AtomicUsize>);

impl Tally {
    pub(crate) fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Site {
    pub(crate) async fn new(way: Way, code: Code) -> Self {
        Self::tuned(way, code, |settings| settings).await
    }

    pub(crate) async fn tuned(
        way: Way,
        code: Code,
        tune: impl FnOnce(HubBuilder) -> HubBuilder,
    ) -> Self {
        // A failed test shows how far it came.
        println!("{way:?}");
        let (store, queues) = (Store::in_memory(), Queues::in_memory());
        let time = ManualClock::new(SystemTime::UNIX_EPOCH + DAY * 20_000);
        let settings = Hub::builder("test").clock(time.clock()).entity::<Account>();
        let settings = tune(settings.replay_every_turn(way == Way::Replayed));
        let client = settings.clone().role(Role::Client).create_if_missing(true);
        let mut site = Self {
            client: client.open(&store, &queues).await.unwrap(),
            store,
            queues,
            time,
            way,
            settings,
            worker: None,
            script: Arc::default(),
        };
        site.deploy(code).await;
        site
    }

    /// Replaces the worker by one with this code.
    pub(crate) async fn deploy(&mut self, code: Code) {
        self.deploy_with(code, ActivityRegistry::builder().build())
            .await;
    }

    pub(crate) async fn deploy_with(&mut self, code: Code, others: ActivityRegistry) {
        self.stop().await;
        self.worker = Some(self.launch(code, others).await);
        settle().await;
    }

    /// A worker beside any that there is. Dropping it is a crash.
    pub(crate) async fn launch(&self, code: Code, others: ActivityRegistry) -> Worker {
        let script = Arc::clone(&self.script);
        let act = move |context, input| Arc::clone(&script).act(context, input);
        let activities = ActivityRegistry::builder()
            .register("Do", act)
            .merge(others);
        let opened = self.settings.clone().open(&self.store, &self.queues);
        let hub = opened.await.unwrap();
        let runtime = hub.start_runtime(activities.build(), code.build()).await;
        (hub, runtime)
    }

    pub(crate) async fn stop(&mut self) {
        if let Some((hub, runtime)) = self.worker.take() {
            runtime.shutdown(Some(0)).await;
            hub.shutdown().await.unwrap();
        }
    }

    pub(crate) fn worker(&self) -> &Hub {
        &self.worker.as_ref().unwrap().0
    }

    pub(crate) async fn skip(&self, span: Duration) {
        settle().await;
        testing::skip_time(self.worker(), &self.time, span)
            .await
            .unwrap();
        settle().await;
    }

    /// Has the activity fail for this input, so many times.
    pub(crate) fn fail(&self, input: &str, times: usize) {
        self.script.failures.lock().insert(input.into(), times);
    }

    /// Has it run on for this input, until it is released or told to stop.
    pub(crate) fn hold(&self, input: &str) {
        self.script
            .held
            .send_modify(|held| _ = held.insert(input.into()));
    }

    pub(crate) async fn release(&self, input: &str) {
        self.script.held.send_modify(|held| _ = held.remove(input));
        settle().await;
    }

    /// What it has done since this was last called.
    pub(crate) fn done(&self) -> Vec<String> {
        std::mem::take(&mut self.script.log.lock())
    }

    /// The same, where the order is open.
    pub(crate) fn done_sorted(&self) -> Vec<String> {
        let mut done = self.done();
        done.sort();
        done
    }

    /// Starts an instance, and lets it go as far as it can.
    pub(crate) async fn begin(&self, id: &str, orchestration: &str, input: &str) {
        self.start_with_id(id, orchestration, input).await.unwrap();
        settle().await;
    }

    pub(crate) async fn raise(&self, id: &str, name: &str, data: &str) {
        self.raise_event(id, name, data).await.unwrap();
        settle().await;
    }

    pub(crate) async fn state(&self, id: &str) -> InstanceState {
        self.status(id).await.unwrap().unwrap().state
    }

    /// The reason of an instance that must be in this state.
    pub(crate) async fn reason(&self, id: &str, state: InstanceState) -> String {
        let status = self.status(id).await.unwrap().unwrap();
        assert_eq!(status.state, state, "{status:?}");
        status.reason.unwrap()
    }

    /// The output of an instance that must end in this state.
    pub(crate) async fn ended(&self, id: &str, state: InstanceState) -> String {
        let status = self.wait_timeout(id, seconds(300)).await.unwrap();
        let now = self.status(id).await;
        assert_eq!(status.map(|it| it.state), Some(state), "{now:?}");
        self.output(id).await.unwrap().unwrap()
    }

    pub(crate) async fn completed(&self, id: &str) -> String {
        self.ended(id, InstanceState::Completed).await
    }

    pub(crate) async fn events(&self, id: &str) -> Vec<EventKind> {
        let history = self.history(id, None).await.unwrap();
        history.into_iter().map(|event| event.kind).collect()
    }

    pub(crate) async fn ids(&self, query: Query) -> Vec<String> {
        let ids = self.list(query).map_ok(|status| status.id);
        let mut ids: Vec<_> = ids.try_collect().await.unwrap();
        ids.sort();
        ids
    }

    pub(crate) async fn balance(&self, key: &str) -> i64 {
        let state = self.entity_state(&account(key)).await.unwrap();
        state.unwrap_or_default().0
    }

    /// The journals in a folder of the hub.
    pub(crate) async fn journals(&self, folder: &str) -> Vec<journal_core::JournalId> {
        let listing = self
            .store
            .list(ListOptions::prefix(format!("taskhubs/test/{folder}")));
        let entries = listing.into_sorted().await.unwrap();
        entries.into_iter().map(|entry| entry.id).collect()
    }

    /// Checks that no message, timer or activity is left anywhere, nor comes to be parked.
    pub(crate) async fn assert_idle(&self) {
        sleep(seconds(70)).await;
        for it in self.worker().partitions().await.unwrap() {
            assert_eq!((it.messages, it.timers, it.activities), (0, 0, 0));
        }
        assert_eq!(self.parked().await.unwrap(), []);
    }
}

impl Deref for Site {
    type Target = Hub;

    fn deref(&self) -> &Hub {
        match &self.worker {
            Some((hub, _)) if self.way != Way::Remote => hub,
            _ => &self.client,
        }
    }
}
