//! `bench`. The benchmarks start their own servers.

use anyhow::{Result, bail};

use crate::cargo::{self, cargo};

pub(crate) fn run(group: Option<&str>, json: bool) -> Result<()> {
    // One group needs only its own backend built.
    let features = match group {
        None => "default",
        Some(group @ ("cache" | "hub" | "jobs" | "queue" | "redis" | "sqlite" | "state")) => group,
        Some("blob" | "table") => "azure",
        Some(group) if group.starts_with("survey") => return survey(group, json),
        Some(group) => {
            bail!(
                "no group {group:?}; there are blob, cache, hub, jobs, queue, redis, sqlite, state, survey and table"
            )
        }
    };
    if matches!(group, None | Some("jobs")) {
        build_yardstick("apalis")?;
    }
    let what = format!("--release --package journal-bench --no-default-features -F {features}");
    // The main program runs the others.
    cargo::run(&mut cargo(&format!("build {what} --bins")))?;
    let mut bench = cargo(&format!("run {what} --bin journal-bench --"));
    cargo::run(bench.args(group).args(json.then_some("--json")))
}

/// Builds a peer's program, which is kept out of the workspace, beside the benchmarks.
fn build_yardstick(name: &str) -> Result<()> {
    let manifest = format!("crates/journal-bench/yardsticks/{name}/Cargo.toml");
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    let mut build = cargo(&format!("build --release --manifest-path {manifest}"));
    cargo::run(build.arg("--target-dir").arg(target))
}

/// The survey also times the `journal` command, which it finds beside itself.
fn survey(rows: &str, json: bool) -> Result<()> {
    cargo::run(&mut cargo("build --release --package journal-cli"))?;
    let mut bench = cargo("run --release --package journal-bench --bin journal-bench --");
    cargo::run(bench.arg(rows).args(json.then_some("--json")))
}
