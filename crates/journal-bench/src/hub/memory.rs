//! The rows of memory. Each has a process of its own, whose resident size Linux reports.

use std::{env, fs, process::Command, time::Duration};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use journal_taskhub::{Hub, InstanceState, Query};
use journal_testkit::process::output_of;
use tokio::{runtime::Runtime, time::sleep};

use super::workloads::{LARGE_BYTES, Worker, directory, run};
use crate::measure::{Row, Target};

const WANTED: &str = "HUB_BENCH_MEMORY";
const SLEEPERS: u32 = 1_000_000;
const RESULTS: u32 = 20;

pub(super) fn sleeping() -> Result<Vec<Row>> {
    let ours = measure("sleeping")? / f64::from(SLEEPERS);
    Ok(vec![Row {
        name: "hub.sleeping",
        value: ours / 1000.0,
        target: Target::AtMost(0.5),
        ours,
        yardstick: None,
        unit: "bytes an instance",
    }])
}

pub(super) fn payloads() -> Result<Vec<Row>> {
    let (peak, size) = (
        measure("payloads")?,
        f64::from(RESULTS) * LARGE_BYTES as f64,
    );
    Ok(vec![Row::ratio(
        "hub.payloads",
        Target::AtMost(1.5),
        peak / 1e6,
        size / 1e6,
        "MB",
    )])
}

fn measure(what: &str) -> Result<f64> {
    let mut command = Command::new(env::current_exe()?);
    Ok(
        output_of(command.args(["hub", "--json"]).env(WANTED, what))?
            .trim()
            .parse()?,
    )
}

/// In the process that [`measure`] starts, prints the bytes and exits.
pub(super) fn measure_if_asked() -> Result<()> {
    let Ok(what) = env::var(WANTED) else {
        return Ok(());
    };
    let directory = directory()?;
    let bytes = Runtime::new()?.block_on(async {
        let worker = Worker::on_sqlite(directory.path()).await?;
        if what == "sleeping" {
            put_to_sleep(&worker.hub).await?;
            return resident("VmRSS:");
        }
        run(&worker.hub, "Gather", RESULTS).await?;
        worker.hub.flush().await?;
        resident("VmHWM:")
    })?;
    drop(directory);
    println!("{bytes}");
    std::process::exit(0)
}

async fn put_to_sleep(hub: &Hub) -> Result<()> {
    let starts = stream::iter(0..SLEEPERS).map(|_| hub.start("Sleep", ""));
    (starts.buffer_unordered(500).try_for_each(async |_| Ok(()))).await?;
    while hub.count(Query::all()).await?.of(InstanceState::Running) < SLEEPERS.into() {
        sleep(Duration::from_millis(100)).await;
    }
    Ok(hub.flush().await?)
}

/// Of the whole process, in bytes.
fn resident(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib: f64 = line
        .context("no such field")?
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    Ok(kib * 1024.0)
}
