//! The command line of `hub`.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use clap::{Args, Subcommand};
use journal_taskhub::{InstanceState, Query};

#[derive(Args)]
#[command(after_help = "Examples:
  journal hub --hub orders list --state failed,blocked --limit 20
  journal hub --hub orders raise order-7 approval true
  journal hub --hub orders purge --finished-before 30days

A TIME is an age such as 90min, or a UTC time such as 2027-01-31T08:00:00Z or 2027-01-31.")]
pub(crate) struct HubArgs {
    /// The task hub's name
    #[arg(long, global = true, value_name = "NAME", env = "JOURNAL_HUB")]
    pub(super) hub: Option<String>,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// How long to wait for a worker's answer, before saying that a request is queued
    #[arg(long, global = true, value_name = "SPAN", default_value = "2s")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(super) wait: Duration,
    #[command(subcommand)]
    pub(super) command: HubCommand,
}

#[derive(Subcommand)]
pub(super) enum HubCommand {
    /// List workflows, roughly the newest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// List entities instead
        #[arg(long)]
        entities: bool,
        /// Stop after this many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Count workflows by state, and entities apart
    Count(Filter),
    /// Show an instance's state and the reason for it, its custom status and its output
    Status {
        /// The instance or entity
        id: String,
    },
    /// Show an instance's events
    History(Execution),
    /// Print an execution as JSON, to replay it against new code
    Export(Execution),
    /// Start an instance, and print its id
    Start(StartArgs),
    /// Send an event, which waits until the workflow asks for it
    Raise(RaiseArgs),
    /// Ask an instance to stop, which lets it undo its work first
    Cancel(Reasoned),
    /// Stop an instance and its sub-orchestrations at once
    Terminate(Reasoned),
    /// Give an instance no turn until it is resumed
    Suspend(Reasoned),
    /// Let a suspended instance go on, or try a blocked one again
    Resume {
        /// The instance
        id: String,
    },
    /// Have a failed instance try its failed steps again
    Rewind(Reasoned),
    /// Have a finished instance begin again with its first input
    Restart {
        /// The instance
        id: String,
    },
    /// Have the workers rebuild the index that list and count read
    Reindex,
    /// Delete instances with their sub-orchestrations; the hub's workers must be running
    Purge(PurgeArgs),
    /// Show the depth of each queue between processes
    Queues,
    /// Show each partition's owner and backlog
    Partitions,
    /// Show the processes that have joined the hub
    Workers,
    /// List, replay or discard the messages that were set aside
    Parked {
        #[command(subcommand)]
        command: Option<ParkedCommand>,
    },
}

#[derive(Args)]
pub(super) struct Execution {
    /// The instance
    pub(super) id: String,
    /// An earlier execution of one that has continued as new or been restarted
    #[arg(long, value_name = "N")]
    pub(super) execution: Option<u64>,
}

#[derive(Args)]
#[command(disable_version_flag = true)]
pub(super) struct StartArgs {
    /// The orchestration's name
    pub(super) orchestration: String,
    #[command(flatten)]
    pub(super) data: Data,
    /// The id [default: a random one]; nothing happens if it exists
    #[arg(long)]
    pub(super) id: Option<String>,
    /// The orchestration's version, such as 1.2.0 [default: the highest]
    #[arg(long)]
    pub(super) version: Option<String>,
    /// Begin at this UTC time, or after a delay such as 90min
    #[arg(long, value_name = "WHEN", value_parser = later)]
    pub(super) at: Option<SystemTime>,
}

#[derive(Args)]
pub(super) struct RaiseArgs {
    /// The instance
    pub(super) id: String,
    /// The event's name
    pub(super) name: String,
    #[command(flatten)]
    pub(super) data: Data,
    /// Makes it safe to repeat: an instance takes each id once
    #[arg(long, value_name = "ID")]
    pub(super) event_id: Option<String>,
    /// Changes nothing; scripts for the first release pass it
    #[arg(long = "queued", hide = true)]
    _queued: bool,
}

#[derive(Args)]
pub(super) struct Reasoned {
    /// The instance
    pub(super) id: String,
    /// What its history is to say [default: that an operator did it]
    #[arg(long)]
    pub(super) reason: Option<String>,
}

#[derive(Subcommand)]
pub(super) enum ParkedCommand {
    /// List them, oldest first; this is the default
    List,
    /// Send them again
    Replay(Chosen),
    /// Delete them
    Discard(Chosen),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct Chosen {
    /// A message's id, as `list` shows it
    #[arg(value_name = "ID")]
    pub(super) ids: Vec<String>,
    /// Every parked message
    #[arg(long)]
    pub(super) all: bool,
}

#[derive(Args)]
pub(super) struct Data {
    /// The text to pass [default: none]
    #[arg(value_name = "DATA", allow_negative_numbers = true)]
    pub(super) text: Option<String>,
    /// Take the text from a file, or with - from standard input
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    pub(super) file: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct PurgeArgs {
    /// One instance or entity
    #[arg(required_unless_present = "finished_before", conflicts_with = "Filter")]
    pub(super) id: Option<String>,
    /// Delete that one even if it has not finished
    #[arg(long, conflicts_with = "Filter")]
    pub(super) force: bool,
    #[command(flatten)]
    pub(super) filter: Filter,
}

#[derive(Args, Clone, Default, PartialEq)]
pub(super) struct Filter {
    /// Only ids that start with this text
    #[arg(long, value_name = "P")]
    prefix: Option<String>,
    /// Only those of this orchestration
    #[arg(long, value_name = "NAME")]
    orchestration: Option<String>,
    /// Only those that are pending, running, blocked, suspended, completed, failed, cancelled or
    /// terminated; may repeat
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',')]
    states: Vec<InstanceState>,
    /// Only those created at this time or later
    #[arg(long, value_name = "TIME", value_parser = time)]
    created_from: Option<SystemTime>,
    /// Only those created before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    created_before: Option<SystemTime>,
    /// Only those that finished before this time; 0s is now
    #[arg(long, value_name = "TIME", value_parser = time)]
    finished_before: Option<SystemTime>,
}

impl Filter {
    pub(super) fn narrow(self, query: Query) -> Query {
        let query = query.prefix(self.prefix.unwrap_or_default());
        let query = self
            .orchestration
            .into_iter()
            .fold(query, Query::orchestration);
        let query = self.states.into_iter().fold(query, Query::state);
        let query = self
            .created_from
            .into_iter()
            .fold(query, Query::created_from);
        let query = self
            .created_before
            .into_iter()
            .fold(query, Query::created_before);
        self.finished_before
            .into_iter()
            .fold(query, Query::finished_before)
    }
}

fn time(text: &str) -> Result<SystemTime, &'static str> {
    moment(text, SystemTime::checked_sub)
        .ok_or("write an age such as 30days, or a UTC time such as 2027-01-31T08:00:00Z")
}

fn later(text: &str) -> Result<SystemTime, &'static str> {
    moment(text, SystemTime::checked_add)
        .ok_or("write a delay such as 90min, or a UTC time such as 2027-01-31T08:00:00Z")
}

/// A UTC time, or a span by which to `shift` the present.
fn moment(
    text: &str,
    shift: fn(&SystemTime, Duration) -> Option<SystemTime>,
) -> Option<SystemTime> {
    let text = text.trim();
    humantime::parse_rfc3339_weak(&text.to_ascii_uppercase())
        .or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")))
        .ok()
        .or_else(|| shift(&SystemTime::now(), humantime::parse_duration(text).ok()?))
}
