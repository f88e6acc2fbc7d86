//! What steps cost on SQLite, against plain appends to the same disk.

use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use journal_taskhub::Hub;
use tokio::runtime::Runtime;

use super::workloads::{Worker, directory, run};
use crate::{
    appends,
    measure::{Row, Target, medians},
};

const IN_FLIGHT: u32 = 200;

/// Runs something on a new hub, in a task, as a service would.
fn on_new_hub<F>(runtime: &Runtime, work: impl FnOnce(Hub) -> F) -> Result<f64>
where
    F: Future<Output = Result<f64>> + Send + 'static,
{
    let directory = directory()?;
    runtime.block_on(async {
        let worker = Worker::on_sqlite(directory.path()).await?;
        let figure = tokio::spawn(work(worker.hub.clone())).await??;
        worker.stop().await.map(|()| figure)
    })
}

/// In seconds.
async fn time(hub: Hub, orchestration: &'static str, count: u32) -> Result<f64> {
    let started = Instant::now();
    run(&hub, orchestration, count).await?;
    Ok(started.elapsed().as_secs_f64())
}

/// Workflows a second, until the last is published.
async fn throughput(hub: Hub) -> Result<f64> {
    const EACH: u32 = 100;
    let started = Instant::now();
    let callers = (0..IN_FLIGHT).map(|_| {
        let hub = hub.clone();
        tokio::spawn(async move {
            for _ in 0..EACH {
                run(&hub, "Sequence", 3).await?;
            }
            anyhow::Ok(())
        })
    });
    (try_join_all(callers).await?.into_iter()).collect::<Result<()>>()?;
    hub.flush().await?;
    Ok(f64::from(IN_FLIGHT * EACH) / started.elapsed().as_secs_f64())
}

/// The median, in seconds.
async fn latency(hub: Hub) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..301 {
        times.push(time(hub.clone(), "Sequence", 3).await?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

pub(super) fn speed(runtime: &Runtime) -> Result<Vec<Row>> {
    let directory = directory()?;
    let store = runtime.block_on(journal_sqlite::open(directory.path().join("appends.db")))?;
    let [many, one, throughput, latency, long] = medians(|| {
        Ok([
            runtime.block_on(appends::rate(&store, 256, 250))?,
            1e6 / runtime.block_on(appends::rate(&store, 1, 2000))?,
            on_new_hub(runtime, throughput)?,
            1e6 * on_new_hub(runtime, latency)?,
            1e6 * on_new_hub(runtime, |hub| time(hub, "Sequence", 4000))? / 4000.0,
        ])
    })?;
    Ok(vec![
        Row::ratio(
            "hub.throughput",
            Target::AtLeast(0.04),
            throughput,
            many,
            "/s",
        ),
        Row::ratio("hub.latency", Target::AtMost(8.0), latency, one, "µs"),
        Row::ratio("hub.long", Target::AtMost(2.0), long, one, "µs a step"),
    ])
}

pub(super) fn growth(runtime: &Runtime) -> Result<Vec<Row>> {
    let millis = |name, count| {
        Ok::<_, anyhow::Error>(1e3 * on_new_hub(runtime, |hub| time(hub, name, count))?)
    };
    let [long, longer, wide, wider] = medians(|| {
        Ok([
            millis("Sequence", 4000)?,
            millis("Sequence", 40_000)?,
            millis("Fan", 10_000)?,
            millis("Fan", 100_000)?,
        ])
    })?;
    Ok(vec![
        Row::ratio("hub.long_growth", Target::AtMost(12.0), longer, long, "ms"),
        Row::ratio("hub.wide_growth", Target::AtMost(12.0), wider, wide, "ms"),
    ])
}
