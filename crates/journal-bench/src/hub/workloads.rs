//! A worker, and the workflows that the rows run. Each takes a count as its input.

use std::{
    env,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use journal_queue::SqliteQueues;
use journal_taskhub::{
    ActivityRegistry, Entity, EntityContext, Hub, HubBuilder, InstanceState, OrchestrationContext,
    OrchestrationRegistry, Queues, Runtime, Store,
};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub(super) const LARGE_BYTES: usize = 10_000_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Counter(pub(super) u32);

impl Entity for Counter {
    const NAME: &str = "counter";
    type Operation = u32;
    type Reply = u32;

    fn apply(&mut self, amount: u32, _: &mut EntityContext) -> Result<u32, String> {
        self.0 += amount;
        Ok(self.0)
    }
}

/// What a worker's activities have done.
#[derive(Default)]
pub(super) struct Seen {
    /// When the first and the last `Nothing` ran.
    pub(super) span: Mutex<Option<(Instant, Instant)>>,
    /// How many times `Wait` has ended.
    pub(super) waits: AtomicU64,
}

pub(super) struct Worker {
    pub(super) hub: Hub,
    pub(super) seen: Arc<Seen>,
    runtime: Arc<Runtime>,
}

impl Worker {
    pub(super) async fn start(
        builder: HubBuilder,
        (store, queues): (Store, Queues),
    ) -> Result<Self> {
        let hub = builder.entity::<Counter>().open(&store, &queues).await?;
        let seen = Arc::default();
        let runtime = hub.start_runtime(activities(&seen), orchestrations()).await;
        Ok(Self { hub, seen, runtime })
    }

    /// With default settings, on a SQLite file in a directory.
    pub(super) async fn on_sqlite(directory: &Path) -> Result<Self> {
        Self::start(Hub::builder("bench"), open_sqlite(directory).await?).await
    }

    pub(super) async fn stop(self) -> Result<()> {
        self.runtime.shutdown(Some(0)).await;
        Ok(self.hub.shutdown().await?)
    }
}

/// Beside the program, as the temporary directory is often in memory, where a sync costs nothing.
pub(super) fn directory() -> Result<TempDir> {
    let program = env::current_exe()?;
    Ok(tempfile::tempdir_in(
        program.parent().context("no directory")?,
    )?)
}

pub(super) async fn open_sqlite(directory: &Path) -> Result<(Store, Queues)> {
    let path = directory.join("hub.db");
    Ok((
        journal_sqlite::open(&path).await?,
        SqliteQueues::beside(&path).await?,
    ))
}

pub(super) async fn completion(hub: &Hub, id: &str) -> Result<()> {
    let is_completed = hub.wait(id).await?.state == InstanceState::Completed;
    ensure!(is_completed, "it failed: {:?}", hub.output(id).await?);
    Ok(())
}

pub(super) async fn run(hub: &Hub, orchestration: &str, count: u32) -> Result<()> {
    let id = hub.start(orchestration, count.to_string()).await?;
    completion(hub, &id).await?;
    let output = hub.output(&id).await?;
    ensure!(output == Some(count.to_string()), "it returned {output:?}");
    Ok(())
}

fn activities(seen: &Arc<Seen>) -> ActivityRegistry {
    let (timed, counted) = (Arc::clone(seen), Arc::clone(seen));
    ActivityRegistry::builder()
        .register("Nothing", move |_, input: String| {
            let (now, mut span) = (Instant::now(), timed.span.lock().expect("no panics"));
            *span = Some((span.map_or(now, |(first, _)| first), now));
            async { Ok(input) }
        })
        .register("Large", |_, _| async {
            // Random letters and digits, of which compression saves only a quarter.
            let mut rng = fastrand::Rng::new();
            let mut text = String::with_capacity(LARGE_BYTES);
            text.extend((0..LARGE_BYTES).map(|_| rng.alphanumeric()));
            Ok(text)
        })
        .register("Wait", move |_, input: String| {
            let seen = Arc::clone(&counted);
            async move {
                // Spread from 100 to 300 ms, so that the slots do not end in waves.
                static STARTED: AtomicU64 = AtomicU64::new(0);
                let millis = 100 + STARTED.fetch_add(1, Ordering::Relaxed) * 77 % 201;
                tokio::time::sleep(Duration::from_millis(millis)).await;
                seen.waits.fetch_add(1, Ordering::Relaxed);
                Ok(input)
            }
        })
        .build()
}

fn steps(count: &str) -> Result<std::ops::Range<u32>, String> {
    Ok(0..count.parse().map_err(|_| "the input is a count")?)
}

async fn sequence(
    context: OrchestrationContext,
    activity: &str,
    count: String,
) -> Result<String, String> {
    for step in steps(&count)? {
        context
            .schedule_activity(activity, step.to_string())
            .await?;
    }
    Ok(count)
}

fn orchestrations() -> OrchestrationRegistry {
    OrchestrationRegistry::builder()
        .register("Sequence", |context, count| {
            sequence(context, "Nothing", count)
        })
        .register("Sleep", |context: OrchestrationContext, input| async move {
            context.schedule_timer(Duration::from_secs(24 * 3600)).await;
            Ok(input)
        })
        .register("Judge", |_, verdict: String| async move {
            verdict.is_empty().then(String::new).ok_or(verdict)
        })
        .register(
            "Gather",
            |context: OrchestrationContext, count: String| async move {
                let calls = steps(&count)?.map(|_| context.schedule_activity("Large", ""));
                let results = context.join(calls.collect()).await;
                let whole = |result: &&Result<String, String>| {
                    result.as_ref().is_ok_and(|it| it.len() == LARGE_BYTES)
                };
                Ok(results.iter().filter(whole).count().to_string())
            },
        )
        .register("Waits", |context, count| sequence(context, "Wait", count))
        .register(
            "Fan",
            |context: OrchestrationContext, count: String| async move {
                let call = |step: u32| context.schedule_activity("Nothing", step.to_string());
                let results = context.join(steps(&count)?.map(call).collect()).await;
                results
                    .into_iter()
                    .try_for_each(|result| result.map(drop))?;
                Ok(count)
            },
        )
        .register(
            "Events",
            |context: OrchestrationContext, count: String| async move {
                for _ in steps(&count)? {
                    context.dequeue_event("events").await;
                }
                Ok(count)
            },
        )
        .build()
}
