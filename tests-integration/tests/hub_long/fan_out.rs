//! Turns that are very wide, or very large.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use journal_connect::Config;
use journal_taskhub::{
    Activity, ActivityRegistry, EventKind, Hub, Orchestration, OrchestrationContext,
    OrchestrationRegistry, Queues, Store,
};
use journal_testkit::{azurite::Azurite, settings};

use crate::ALONE;

/// Takes the number of activities and the bytes of each one's input.
const FAN_OUT: Orchestration<(usize, usize), usize> = Orchestration::new("FanOut");
const MEASURE: Activity<(usize, String), (usize, usize)> = Activity::new("Measure");

/// Counts the results that are right, and in their place.
async fn fan_out(
    context: OrchestrationContext,
    (width, bytes): (usize, usize),
) -> Result<usize, String> {
    let call = |number| context.schedule_activity(MEASURE, &(number, "x".repeat(bytes)));
    let results = context.join((0..width).map(call).collect()).await;
    let is_right = |(number, result): &(usize, _)| *result == Ok((*number, bytes));
    Ok(results.into_iter().enumerate().filter(is_right).count())
}

async fn complete_both(store: Store, queues: Queues) {
    let builder = Hub::builder(format!("wide{:x}", rand::random::<u64>()));
    let hub = builder.open(&store, &queues).await.unwrap();
    let activities = ActivityRegistry::builder()
        .register(MEASURE, async |_, (number, text): (usize, String)| {
            Ok((number, text.len()))
        });
    let orchestrations = OrchestrationRegistry::builder().register(FAN_OUT, fan_out);
    let runtime = hub
        .start_runtime(activities.build(), orchestrations.build())
        .await;
    let epochs = async || Vec::from_iter(hub.partitions().await.unwrap().iter().map(|it| it.epoch));
    let first_epochs = epochs().await;

    for (width, bytes) in [(100_000, 0), (1000, 40_000)] {
        let started = Instant::now();
        let id = hub.start(FAN_OUT, &(width, bytes)).await.unwrap();
        let finished = hub
            .wait_timeout(&id, Duration::from_secs(1800))
            .await
            .unwrap();
        assert!(finished.is_some(), "{:?}", hub.status(&id).await);
        assert_eq!(hub.result(FAN_OUT, &id).await.unwrap(), Ok(width));
        println!(
            "{width} activities of {bytes} bytes: {:?}",
            started.elapsed()
        );

        hub.flush().await.unwrap();
        let history = hub.history(&id, None).await.unwrap();
        let results = history
            .iter()
            .filter(|it| matches!(it.kind, EventKind::TaskCompleted { .. }));
        assert_eq!(results.count(), width);
    }
    assert_eq!(epochs().await, first_epochs, "a partition was recovered");
    runtime.shutdown(None).await;
    hub.shutdown().await.unwrap();
}

async fn on(url: &str) {
    let _alone = ALONE.lock().await;
    let store = journal_connect::open(url).await.unwrap();
    complete_both(store, journal_connect::open_queues(url).await.unwrap()).await;
}

/// The emulator slows down as it ages, so each test has its own.
async fn on_azurite(scheme: &str) {
    let _alone = ALONE.lock().await;
    let azurite = Azurite::start().unwrap();
    let account = azurite.connection_string();
    let toml = format!("[stores.hub]\nurl = '{scheme}://hub'\nconnection_string = '{account}'");
    let config = Config::parse(&toml, Path::new("journal.toml"), []).unwrap();
    let location = config.location("hub").unwrap();
    let store = location.open().await.unwrap();
    complete_both(store, location.open_queues().await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `cargo xtask integration hub-long`"]
async fn wide_and_large_fan_outs_complete_on_sqlite() {
    let directory = tempfile::tempdir().unwrap();
    on(&format!(
        "sqlite:{}",
        directory.path().join("hub.db").display()
    ))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `cargo xtask integration hub-long`"]
async fn wide_and_large_fan_outs_complete_on_redis() {
    on(&settings::required(settings::REDIS)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `cargo xtask integration hub-long`"]
async fn wide_and_large_fan_outs_complete_on_blob() {
    on_azurite("azblob").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `cargo xtask integration hub-long`"]
async fn wide_and_large_fan_outs_complete_on_table() {
    on_azurite("aztable").await;
}
