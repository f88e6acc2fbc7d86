//! Entities, signalled and called by clients, orchestrations and each other.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use journal_taskhub::{
    ActivityRegistry, Entity, EntityContext, EntityId, ErrorKind, Hub, HubBuilder, InstanceState,
    OrchestrationContext, OrchestrationRegistry, Query, Queues, Role, Runtime, Store,
};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Log(Vec<String>);

#[derive(Serialize, Deserialize)]
enum Do {
    Push(String),
    Count,
    PushOwnKey,
    Forward(String),
    Refuse,
    Panic,
}

impl Entity for Log {
    const NAME: &str = "log";
    type Operation = Do;
    type Reply = usize;

    fn apply(&mut self, operation: Do, context: &mut EntityContext) -> Result<usize, String> {
        match operation {
            Do::Push(text) => self.0.push(text),
            Do::Count => {}
            Do::PushOwnKey => self.0.push(context.key().into()),
            Do::Forward(key) => {
                context.signal(&log(&key), &push("forwarded"))?;
                context.start("started-by-entity", "Call", key)?;
            }
            Do::Refuse | Do::Panic => {
                self.0.push("undone".into());
                context.signal(&log(context.key()), &push("unsent"))?;
                assert!(matches!(operation, Do::Refuse), "as asked");
                return Err("refused".into());
            }
        }
        Ok(self.0.len())
    }
}

/// The same entities, as code that knows other operations sees them.
#[derive(Clone, Default, Serialize, Deserialize)]
struct LaterLog(Vec<String>);

impl Entity for LaterLog {
    const NAME: &str = "log";
    type Operation = u32;
    type Reply = ();

    fn apply(&mut self, number: u32, _: &mut EntityContext) -> Result<(), String> {
        self.0.push(number.to_string());
        Ok(())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Ratio(Option<f64>);

impl Entity for Ratio {
    const NAME: &str = "ratio";
    type Operation = (f64, f64);
    type Reply = ();

    fn apply(&mut self, (part, whole): (f64, f64), _: &mut EntityContext) -> Result<(), String> {
        *self.0.get_or_insert(0.0) += part / whole;
        Ok(())
    }
}

fn log(key: &str) -> EntityId<Log> {
    EntityId::new(key)
}

fn push(text: impl ToString) -> Do {
    Do::Push(text.to_string())
}

fn orchestrations() -> OrchestrationRegistry {
    OrchestrationRegistry::builder()
        .register(
            "Call",
            |context: OrchestrationContext, key: String| async move {
                let entity = log(&key);
                entity.signal(&context, &push("signal"))?;
                let refusal = entity.call(&context, &Do::Refuse).await;
                assert_eq!(refusal, Err("refused".into()));
                let calls = Vec::from_iter((0..3).map(|_| entity.call(&context, &push("call"))));
                let counts = context.join(calls).await.into_iter();
                Ok(format!("{:?}", counts.collect::<Result<Vec<_>, _>>()?))
            },
        )
        .register(
            "Loop",
            |context: OrchestrationContext, left: String| async move {
                log("loop").signal(&context, &push(&left))?;
                match left.parse::<u32>().unwrap() {
                    0 => Ok(String::new()),
                    left => context.continue_as_new((left - 1).to_string()).await,
                }
            },
        )
        .build()
}

struct Site(Store, Queues);

struct Worker(Hub, std::sync::Arc<Runtime>);

impl Site {
    fn new() -> Self {
        Self(Store::in_memory(), Queues::in_memory())
    }

    async fn worker_with(&self, builder: HubBuilder) -> Worker {
        let builder = builder
            .max_concurrent_activities(1)
            .max_concurrent_orchestrations(2);
        let hub = builder.open(&self.0, &self.1).await.unwrap();
        let activities = ActivityRegistry::builder().build();
        let runtime = hub.start_runtime(activities, orchestrations()).await;
        Worker(hub, runtime)
    }

    async fn worker(&self) -> Worker {
        self.worker_with(Hub::builder("hub").entity::<Log>()).await
    }

    async fn client(&self) -> Hub {
        let builder = Hub::builder("hub").role(Role::Client);
        builder.open(&self.0, &self.1).await.unwrap()
    }
}

impl Worker {
    async fn stop(self) {
        self.1.shutdown(Some(0)).await;
        self.0.shutdown().await.unwrap();
    }
}

async fn soon<T>(work: impl Future<Output = journal_taskhub::Result<T>>) -> T {
    let done = timeout(Duration::from_secs(600), work).await;
    done.expect("it never ended").unwrap()
}

async fn settled(hub: &Hub, key: &str) -> Vec<String> {
    sleep(Duration::from_secs(5)).await;
    let count = soon(hub.call_entity(&log(key), &Do::Count)).await;
    let Log(entries) = hub.entity_state(&log(key)).await.unwrap().unwrap();
    assert_eq!(count, Ok(entries.len()));
    entries
}

#[tokio::test(start_paused = true)]
async fn signals_are_applied_once_and_in_order_across_hand_overs() {
    let site = Site::new();
    let (mut worker, client) = (site.worker().await, site.client().await);
    assert_eq!(client.entity_state(&log("a")).await.unwrap(), None);
    for number in 0..600 {
        client
            .signal_entity(&log("a"), &push(number))
            .await
            .unwrap();
        if number % 200 == 150 {
            worker.stop().await;
            worker = site.worker().await;
        } else if number < 100 {
            sleep(Duration::from_millis(1)).await;
        }
    }
    let expected = Vec::from_iter((0..600).map(|number| number.to_string()));
    assert_eq!(settled(&client, "a").await, expected);
    let executions = client.executions("@log@a").await.unwrap();
    assert!(executions.is_empty(), "earlier states are not kept");
}

#[tokio::test(start_paused = true)]
async fn each_call_gets_its_own_reply_and_leaves_nothing_behind() {
    let site = Site::new();
    let (worker, client) = (site.worker().await, site.client().await);
    let (entity, operation) = (log("a"), push("x"));
    let callers = [&worker.0, &client].repeat(50);
    let calls = callers
        .iter()
        .map(|hub| hub.call_entity(&entity, &operation));
    let mut counts = soon(try_join_all(calls)).await;
    counts.sort();
    assert_eq!(counts, Vec::from_iter((1..=100).map(Ok)));
    sleep(Duration::from_secs(5)).await;
    assert_eq!(client.list(Query::all()).count().await, 0);
    let left: Vec<_> = client.list(Query::entities()).try_collect().await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|s| &*s.id)), ["@log@a"]);
}

#[tokio::test(start_paused = true)]
async fn an_orchestration_calls_in_order_and_its_purge_spares_the_entity() {
    let Worker(hub, _runtime) = Site::new().worker().await;
    let id = hub.start("Call", "a").await.unwrap();
    soon(hub.wait(&id)).await;
    assert_eq!(hub.output(&id).await.unwrap().unwrap(), "[2, 3, 4]");
    assert_eq!(hub.purge(&id, false).await.unwrap().instances, 1);
    assert_eq!(settled(&hub, "a").await, ["signal", "call", "call", "call"]);

    hub.purge(log("a").instance_id(), true).await.unwrap();
    assert_eq!(soon(hub.call_entity(&log("a"), &Do::Count)).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_signal_just_before_continue_as_new_is_sent() {
    let Worker(hub, _runtime) = Site::new().worker().await;
    let id = hub.start("Loop", "3").await.unwrap();
    assert_eq!(soon(hub.wait(&id)).await.state, InstanceState::Completed);
    assert_eq!(settled(&hub, "loop").await, ["3", "2", "1", "0"]);
}

#[tokio::test(start_paused = true)]
async fn an_entity_signals_another_and_starts_an_orchestration() {
    let Worker(hub, _runtime) = Site::new().worker().await;
    let forward = Do::Forward("b".into());
    hub.signal_entity(&log("a"), &forward).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    soon(hub.wait("started-by-entity")).await;
    let mut entries = settled(&hub, "b").await;
    entries.sort();
    assert_eq!(entries, ["call", "call", "call", "forwarded", "signal"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_operation_changes_nothing_and_spares_its_neighbours() {
    let Worker(hub, _runtime) = Site::new().worker().await;
    let entity = log("a");
    let operations = [push(1), Do::Refuse, Do::Panic, push(2)];
    let signals = operations.iter().map(|o| hub.signal_entity(&entity, o));
    try_join_all(signals).await.unwrap();
    let refusal = hub.cancel(entity.instance_id(), "").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    let reply = soon(hub.call_entity(&entity, &Do::Panic)).await;
    assert_eq!(reply, Err("the operation panicked".into()));
    assert_eq!(settled(&hub, "a").await, ["1", "2"]);
    let parked = hub.parked().await.unwrap();
    let reasons = Vec::from_iter(parked.iter().map(|message| &*message.reason));
    assert_eq!(reasons, ["the operation panicked"]);
}

#[tokio::test(start_paused = true)]
async fn an_operation_whose_state_cannot_be_stored_fails_alone() {
    let builder = Hub::builder("hub").entity::<Ratio>();
    let Worker(hub, _runtime) = Site::new().worker_with(builder).await;
    let (entity, operations) = (EntityId::<Ratio>::new("a"), [(1., 2.), (0., 0.), (1., 4.)]);
    let calls = operations.iter().map(|o| hub.call_entity(&entity, o));
    let replies = soon(try_join_all(calls)).await;
    assert!(replies.iter().map(Result::is_ok).eq([true, false, true]));
    let Ratio(sum) = hub.entity_state(&entity).await.unwrap().unwrap();
    assert_eq!(sum, Some(0.75));
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_the_code_cannot_take_is_parked_until_it_can() {
    let (site, entity) = (Site::new(), EntityId::<LaterLog>::new("a"));
    let worker = site.worker().await;
    worker.0.signal_entity(&entity, &7).await.unwrap();
    sleep(Duration::from_secs(400)).await;
    let [parked] = &worker.0.parked().await.unwrap()[..] else {
        panic!("one message should be parked");
    };
    worker.stop().await;

    let later = site
        .worker_with(Hub::builder("hub").entity::<LaterLog>())
        .await;
    later.0.replay_parked(&parked.id).await.unwrap();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(
        later.0.entity_state(&entity).await.unwrap().unwrap().0,
        ["7"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_entity_of_an_unknown_type_is_blocked_until_that_is_registered() {
    let site = Site::new();
    let worker = site.worker_with(Hub::builder("hub")).await;
    worker.0.signal_entity(&log("a"), &push(7)).await.unwrap();
    sleep(Duration::from_secs(400)).await;
    let status = worker.0.status("@log@a").await.unwrap().unwrap();
    assert_eq!(status.state, InstanceState::Blocked);
    assert!(status.reason.unwrap().contains("not registered"));
    assert_eq!(worker.0.parked().await.unwrap(), []);
    worker.stop().await;

    assert_eq!(settled(&site.worker().await.0, "a").await, ["7"]);
}

#[tokio::test(start_paused = true)]
async fn any_text_is_a_key_and_a_state_may_be_large() {
    let Worker(hub, _runtime) = Site::new().worker().await;
    for key in ["", "a@b", "x::sub::1", ":::", "%3A%3A", "::", "é/\n"] {
        hub.signal_entity(&log(key), &Do::PushOwnKey).await.unwrap();
        let id = hub.start("Call", key).await.unwrap();
        soon(hub.wait(&id)).await;
        assert_eq!(
            settled(&hub, key).await,
            [key, "signal", "call", "call", "call"]
        );
    }
    let large = "x".repeat(200_000);
    for _ in 0..2 {
        soon(hub.call_entity(&log("large"), &push(&large)))
            .await
            .unwrap();
    }
    assert!(settled(&hub, "large").await == [&*large; 2]);
}

#[tokio::test]
async fn clashing_names_and_reserved_ids_are_refused() {
    let site = Site::new();
    let both = Hub::builder("hub").entity::<Log>().entity::<LaterLog>();
    let clash = both.open(&site.0, &site.1).await.unwrap_err();
    assert!(clash.to_string().contains("two entity types"), "{clash}");
    let reserved = site
        .worker()
        .await
        .0
        .start_with_id("@log@a", "Call", "")
        .await;
    assert_eq!(reserved.unwrap_err().kind(), ErrorKind::InvalidInput);
}
