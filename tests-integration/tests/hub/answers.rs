//! What a client is told, and the order of its events against timers.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use journal_taskhub::{
    ActivityRegistry, Answer, Either2, ErrorKind, Event, Hub, HubBuilder, InstanceState,
    Orchestration, OrchestrationContext, OrchestrationRegistry, Role, Runtime, Started,
    clock::ManualClock,
};
use tokio::time::sleep;

use crate::servers::{on_every_backend, open};

/// Gives the approval, or nothing after the deadline.
const APPROVE: Orchestration<(), Option<u32>> = Orchestration::new("Approve");
const APPROVAL: Event<u32> = Event::new("approval");
const DEADLINE: Duration = Duration::from_secs(3600);

async fn approve(context: OrchestrationContext, (): ()) -> Result<Option<u32>, String> {
    let deadline = context.schedule_timer(DEADLINE);
    match context
        .select2(deadline, context.schedule_wait(APPROVAL))
        .await
    {
        Either2::First(()) => Ok(None),
        Either2::Second(approval) => approval.map(Some),
    }
}

fn new_hub() -> HubBuilder {
    Hub::builder(format!("answers{:x}", rand::random::<u64>()))
        .partitions(2)
        .max_poll_interval(Duration::from_millis(200))
}

/// Each has connections of its own, as another process would.
async fn join(url: &str, builder: HubBuilder) -> Hub {
    let (store, queues) = open(url).await;
    builder.open(&store, &queues).await.unwrap()
}

struct Worker(Hub, Arc<Runtime>);

impl Worker {
    async fn start(url: &str, builder: &HubBuilder) -> Self {
        let hub = join(url, builder.clone()).await;
        let code = OrchestrationRegistry::builder().register(APPROVE, approve);
        let runtime = hub
            .start_runtime(ActivityRegistry::builder().build(), code.build())
            .await;
        Self(hub, runtime)
    }

    async fn stop(self) {
        self.1.shutdown(None).await;
        self.0.shutdown().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `cargo xtask test`"]
async fn an_event_before_the_deadline_wins_though_the_worker_returns_after_it() {
    on_every_backend(race_a_deadline).await;
}

async fn race_a_deadline(url: &str) {
    let clock = ManualClock::new(SystemTime::now());
    let builder = new_hub().clock(clock.clock());
    let worker = Worker::start(url, &builder).await;
    for id in (0..8).map(|number: u32| number.to_string()) {
        worker.0.start_with_id(&id, APPROVE, &()).await.unwrap();
        while worker.0.status(&id).await.unwrap().unwrap().state != InstanceState::Running {
            sleep(Duration::from_millis(10)).await;
        }
    }
    worker.stop().await;

    let impatient = builder.clone().answer_timeout(Duration::from_millis(50));
    let client = join(url, impatient.role(Role::Client)).await;
    for number in 0..8 {
        if number == 6 {
            clock.advance(2 * DEADLINE);
        }
        let answer = client
            .raise_event(&number.to_string(), APPROVAL, &number)
            .await;
        assert_eq!(answer.unwrap(), Answer::Queued);
    }

    let worker = Worker::start(url, &builder).await;
    for number in 0..8 {
        let result = client.result(APPROVE, &number.to_string()).await.unwrap();
        assert_eq!(result, Ok((number < 6).then_some(number)));
    }
    client.shutdown().await.unwrap();
    worker.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `cargo xtask test`"]
async fn a_client_gets_true_answers() {
    on_every_backend(ask).await;
}

async fn ask(url: &str) {
    let builder = new_hub().answer_timeout(Duration::from_secs(60));
    let worker = Worker::start(url, &builder).await;
    let client = join(url, builder.role(Role::Client)).await;
    let state = async || client.status("a").await.unwrap().unwrap().state;

    for started in [Started::Created, Started::Exists] {
        assert_eq!(
            client.start_with_id("a", APPROVE, &()).await.unwrap(),
            started
        );
        assert!(!state().await.is_finished());
    }
    for answer in [Answer::Accepted, Answer::Unchanged] {
        assert_eq!(client.suspend("a", "audit").await.unwrap(), answer);
        assert_eq!(state().await, InstanceState::Suspended);
        let raised = client.raise_event_with_id("a", APPROVAL, &7, "once").await;
        assert_eq!(raised.unwrap(), answer);
    }
    let refusal = client.rewind("a", "").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    assert_eq!(client.resume("a").await.unwrap(), Answer::Accepted);
    assert_eq!(client.result(APPROVE, "a").await.unwrap(), Ok(Some(7)));
    assert_eq!(
        client.raise_event("a", APPROVAL, &8).await.unwrap(),
        Answer::Finished
    );

    assert_eq!(client.cancel("none", "").await.unwrap(), Answer::NotFound);
    assert_eq!(
        client.wait("none").await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert_eq!(
        client.raise_event("none", APPROVAL, &9).await.unwrap(),
        Answer::AwaitsStart
    );
    client.shutdown().await.unwrap();
    worker.stop().await;
}
