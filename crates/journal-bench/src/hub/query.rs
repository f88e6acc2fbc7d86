//! What a client's query costs as a hub grows.

use std::{ops::Range, path::Path, time::Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use journal_taskhub::{Hub, InstanceState, Query, Role};
use tokio::runtime::Runtime;

use super::workloads::{Worker, directory, open_sqlite};
use crate::measure::{Row, Target, medians};

/// So few fail that each lies in a part of the index of its own.
const ONE_FAILS_IN: u64 = 1000;

async fn fill(directory: &Path, numbers: Range<u64>) -> Result<()> {
    let worker = Worker::on_sqlite(directory).await?;
    let hub = &worker.hub;
    let judge = |number: u64| async move {
        let verdict = if number.is_multiple_of(ONE_FAILS_IN) {
            "out of stock"
        } else {
            ""
        };
        hub.wait(&hub.start("Judge", verdict).await?)
            .await
            .map(drop)
    };
    (stream::iter(numbers)
        .map(judge)
        .buffer_unordered(500)
        .try_collect::<()>())
    .await?;
    worker.stop().await
}

/// Milliseconds for the counts and the first 50 that failed.
async fn query(directory: &Path, instances: u64) -> Result<f64> {
    let (store, queues) = open_sqlite(directory).await?;
    let client = Hub::builder("bench")
        .role(Role::Client)
        .open(&store, &queues)
        .await?;
    let started = Instant::now();
    let counts = client.count(Query::all()).await?;
    let failed = client.list(Query::all().state(InstanceState::Failed));
    let failed: Vec<_> = failed.take(50).try_collect().await?;
    let time = started.elapsed();
    let found = (
        counts.workflows(),
        counts.of(InstanceState::Failed),
        failed.len(),
    );
    ensure!(
        found == (instances, instances / ONE_FAILS_IN, 50),
        "found {found:?}"
    );
    Ok(time.as_secs_f64() * 1e3)
}

pub(super) fn rows(runtime: &Runtime) -> Result<Vec<Row>> {
    let (small, large) = (directory()?, directory()?);
    runtime.block_on(fill(small.path(), 0..100_000))?;
    runtime.block_on(fill(large.path(), 0..1_000_000))?;
    let [small, large] = medians(|| {
        Ok([
            runtime.block_on(query(small.path(), 100_000))?,
            runtime.block_on(query(large.path(), 1_000_000))?,
        ])
    })?;
    Ok(vec![Row::ratio(
        "hub.query",
        Target::AtMost(2.0),
        large,
        small,
        "ms",
    )])
}
