//! The project's benchmarks. Run them with `cargo xtask bench [GROUP] [--json]`.

#[cfg(any(feature = "hub", feature = "redis", feature = "sqlite"))]
mod appends;
#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "cache")]
mod cache;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "jobs")]
mod jobs;
mod measure;
#[cfg(feature = "queue")]
mod queue;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "state")]
mod state;
#[cfg(feature = "survey")]
mod survey;

use anyhow::{Result, ensure};

use crate::measure::Row;

type Group = fn() -> Result<Vec<Row>>;

const GROUPS: &[(&str, Group)] = &[
    #[cfg(feature = "redis")]
    ("redis", redis::rows),
    #[cfg(feature = "sqlite")]
    ("sqlite", sqlite::rows),
    #[cfg(feature = "state")]
    ("state", state::rows),
    #[cfg(feature = "azure")]
    ("blob", azure::blob_rows),
    #[cfg(feature = "azure")]
    ("table", azure::table_rows),
    #[cfg(feature = "jobs")]
    ("jobs", jobs::rows),
    #[cfg(feature = "hub")]
    ("hub", hub::rows),
    #[cfg(feature = "cache")]
    ("cache", cache::rows),
    #[cfg(feature = "queue")]
    ("queue", queue::rows),
];

fn main() -> Result<()> {
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    let json = arguments.extract_if(.., |word| word == "--json").count() > 0;
    #[cfg(feature = "survey")]
    if let [wanted] = &arguments[..]
        && wanted.starts_with("survey")
    {
        return survey::run(wanted, json);
    }
    let names: Vec<&str> = GROUPS.iter().map(|(name, _)| *name).collect();
    for wanted in &arguments {
        let known = names.contains(&wanted.as_str());
        ensure!(known, "no group {wanted:?}; there are {}", names.join(", "));
    }
    if !json {
        Row::print_heading();
    }
    for (name, rows) in GROUPS {
        if arguments.is_empty() || arguments.iter().any(|wanted| wanted == name) {
            for row in rows()? {
                row.print(json);
            }
        }
    }
    Ok(())
}
