//! `test` and `integration`.

use anyhow::Result;
use clap::ValueEnum;
use journal_testkit::settings;

use crate::{
    cargo::{self, cargo},
    servers::{Servers, Service},
};

/// A part of the tests that can run alone.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Part {
    Sqlite,
    #[value(alias = "redis-cluster")]
    Redis,
    #[value(aliases = ["blob", "table"])]
    Azure,
    State,
    Proof,
    Admin,
    Cache,
    Queue,
    Jobs,
    Hub,
    /// Takes minutes, so it runs only when it is named.
    HubLong,
}

impl Part {
    /// Its test target, and the servers that it needs.
    fn needs(self) -> (&'static str, &'static [Service]) {
        match self {
            Self::Sqlite => ("sqlite", &[]),
            Self::Redis => ("redis", &[Service::Redis]),
            Self::Azure => ("azure", &[Service::Azurite]),
            Self::State => ("state", Service::ALL),
            Self::Admin => ("admin", Service::ALL),
            Self::Jobs => ("jobs", Service::ALL),
            Self::Queue => ("queue", Service::ALL),
            Self::Hub => ("hub", Service::ALL),
            Self::HubLong => ("hub_long", &[Service::Redis]),
            Self::Cache => ("cache", &[Service::Azurite]),
            Self::Proof => ("proof", &[Service::Azurite]),
        }
    }
}

pub(crate) fn everything() -> Result<()> {
    run("test --workspace --no-fail-fast", Service::ALL, &[])
}

pub(crate) fn integration(part: Option<Part>, harness: &[String]) -> Result<()> {
    let parts = part
        .as_ref()
        .map_or(Part::value_variants(), std::slice::from_ref);
    // With `--workspace` the features, and so the build, are those of `test`.
    let mut arguments = String::from("test --workspace --no-fail-fast");
    let is_wanted = |each: &&Part| part.is_some() || !matches!(each, Part::HubLong);
    for part in parts.iter().filter(is_wanted) {
        arguments = format!("{arguments} --test {}", part.needs().0);
    }
    let services = part.map_or(Service::ALL, |part| part.needs().1);
    run(&arguments, services, harness)
}

fn run(arguments: &str, services: &[Service], harness: &[String]) -> Result<()> {
    let command = cargo::build("--all-targets", "journal")?;
    let servers = Servers::start(services)?;
    let mut tests = cargo(arguments);
    tests.args(["--", "--include-ignored"]).args(harness);
    tests.envs(servers.settings.clone());
    cargo::run(tests.env(settings::COMMAND, command))
}
