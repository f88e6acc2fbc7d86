//! Printing what a hub tells, as text or as JSON, from one list of fields.

use std::{
    collections::HashMap,
    io::{self, BufWriter, IsTerminal, Stdout, Write},
    time::{Duration, SystemTime},
};

use journal_taskhub::{
    Counts, HistoryEvent, InstanceState, InstanceStatus, ParkedMessage, PartitionStatus, Purged,
    QueueStatus, WorkerStatus,
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::output::{printable, write_json};

pub(super) struct Fields(pub(super) Vec<(&'static str, Value)>);

macro_rules! fields {
    ($($name:ident: $value:expr),* $(,)?) => {
        Fields(vec![$((stringify!($name), json!($value))),*])
    };
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

pub(super) struct Printer {
    out: BufWriter<Stdout>,
    json: bool,
    /// Scripts get no heading.
    owes_heading: bool,
}

impl Printer {
    pub(super) fn new(json: bool) -> Self {
        Self {
            out: BufWriter::new(io::stdout()),
            json,
            owes_heading: io::stdout().is_terminal(),
        }
    }

    /// One line, with tabs between the fields.
    pub(super) fn row(&mut self, fields: impl Into<Fields>) -> io::Result<()> {
        let fields = fields.into();
        if self.json {
            return write_json(&mut self.out, &fields);
        }
        let (names, values): (Vec<_>, Vec<_>) = fields
            .0
            .iter()
            .map(|(name, value)| (*name, text(value)))
            .unzip();
        if std::mem::take(&mut self.owes_heading) {
            writeln!(self.out, "{}", names.join("\t"))?;
        }
        writeln!(self.out, "{}", values.join("\t"))
    }

    pub(super) fn rows(&mut self, all: Vec<impl Into<Fields>>) -> io::Result<()> {
        all.into_iter().try_for_each(|fields| self.row(fields))
    }

    /// One field per line.
    pub(super) fn block(&mut self, fields: Fields) -> io::Result<()> {
        if self.json {
            return write_json(&mut self.out, &fields);
        }
        let mut facts = fields.0.iter().filter(|(_, value)| !value.is_null());
        facts.try_for_each(|(name, value)| writeln!(self.out, "{name:<15}{}", text(value)))
    }

    /// JSON, whether or not that was asked for.
    pub(super) fn document(&mut self, document: &impl Serialize) -> io::Result<()> {
        write_json(&mut self.out, document)
    }

    pub(super) fn is_json(&self) -> bool {
        self.json
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => printable(text).into(),
        other => printable(&other.to_string()).into(),
    }
}

fn time(time: SystemTime) -> String {
    /// The formatter fails after the year 9999.
    const LATEST: Duration = Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.min(SystemTime::UNIX_EPOCH + LATEST)).to_string()
}

fn seconds(age: Option<Duration>) -> Option<f64> {
    age.map(|age| age.as_millis() as f64 / 1000.0)
}

impl From<InstanceStatus> for Fields {
    fn from(status: InstanceStatus) -> Self {
        fields! {
            id: status.id,
            state: status.state.as_str(),
            orchestration: status.orchestration,
            version: status.version,
            created: time(status.created),
            finished: status.finished.map(time),
            parent: status.parent,
            reason: status.reason,
        }
    }
}

/// Numbers the events from 1, and has each answer name the event that asked for it.
pub(super) fn events(history: Vec<HistoryEvent>) -> Vec<Fields> {
    let mut asked_by = HashMap::new();
    let row = |(number, event): (u64, HistoryEvent)| {
        asked_by.extend(event.kind.begins().zip(Some(number)));
        let tagged = json!(event.kind);
        let (kind, details) = tagged.as_object().and_then(|it| it.iter().next()).unzip();
        let at = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(event.timestamp_ms));
        fields! {
            event: number,
            time: at.map(time),
            kind: kind,
            answers: event.kind.answers().and_then(|task| asked_by.get(&task)),
            details: details,
        }
    };
    (1..).zip(history).map(row).collect()
}

/// An entity has no history, so its state stands in for one.
pub(super) fn entity_event(state: String) -> Fields {
    let details = json!({ "state": state });
    fields! { event: 1, time: (), kind: "EntityState", answers: (), details: details }
}

pub(super) fn counts(counts: &Counts, entities: u64) -> Fields {
    let by_state = InstanceState::ALL.map(|state| (state.as_str(), json!(counts.of(state))));
    let totals = fields! { workflows: counts.workflows(), entities: entities };
    Fields(by_state.into_iter().chain(totals.0).collect())
}

impl From<PartitionStatus> for Fields {
    fn from(partition: PartitionStatus) -> Self {
        fields! {
            partition: partition.index,
            owner: partition.owner,
            epoch: partition.epoch,
            running: partition.running_instances,
            messages: partition.messages,
            timers: partition.timers,
            activities: partition.activities,
            oldest_seconds: seconds(partition.oldest_age),
        }
    }
}

impl From<QueueStatus> for Fields {
    fn from(queue: QueueStatus) -> Self {
        fields! {
            queue: queue.name,
            partition: queue.partition,
            messages: queue.messages,
            oldest_seconds: seconds(queue.oldest_age),
        }
    }
}

impl From<WorkerStatus> for Fields {
    fn from(worker: WorkerStatus) -> Self {
        fields! { id: worker.id, role: worker.role, app: worker.app, standby: worker.is_standby }
    }
}

impl From<ParkedMessage> for Fields {
    fn from(message: ParkedMessage) -> Self {
        fields! {
            id: message.id,
            parked: time(message.parked_at),
            instance: message.instance,
            reason: message.reason,
        }
    }
}

impl From<Purged> for Fields {
    fn from(purged: Purged) -> Self {
        fields! {
            instances: purged.instances,
            executions: purged.executions,
            events: purged.events,
        }
    }
}
