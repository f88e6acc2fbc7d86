//! What an execution records.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{message::is_zero, payload::Text};

/// An event as the hub keeps it, with large texts stored apart.
pub(crate) type Entry = Arc<HistoryEvent<Text>>;

/// One execution, with all that [`replay`](crate::testing::replay) needs to run it again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct History {
    /// The instance's id.
    pub instance: String,
    /// The execution's number, from 1.
    pub execution: u64,
    /// The key-values that it began with.
    #[serde(default)]
    pub values: BTreeMap<String, String>,
    /// The custom status that it began with.
    #[serde(default)]
    pub custom_status: Option<String>,
    /// What happened, in order.
    pub events: Vec<HistoryEvent>,
}

/// One thing that happened to a workflow, or that it asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEvent<T = String> {
    /// When it was recorded, in milliseconds since 1970 by the hub's clock.
    #[serde(rename = "at")]
    pub timestamp_ms: u64,
    /// What it is.
    pub kind: EventKind<T>,
}

/// The kinds of [`HistoryEvent`]. A `task` is the number of something that the workflow asked for,
/// which its answer repeats. Times are in milliseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant says what its fields are")]
pub enum EventKind<T = String> {
    /// The first turn began. `seed` is behind the execution's GUIDs and jitter.
    OrchestrationStarted {
        name: String,
        version: Option<String>,
        input: T,
        seed: u64,
        /// Whether the hub's format 1 recorded the start, so that its behaviour applies.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        format_1: bool,
    },
    /// The workflow called an activity.
    ActivityScheduled {
        task: u64,
        name: String,
        input: T,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tag: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        session: Option<String>,
    },
    /// It set a timer.
    TimerCreated { task: u64, due: u64 },
    /// It started a child, whose answer it may await.
    SubOrchestrationScheduled {
        task: u64,
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        version: Option<String>,
        instance: String,
        input: T,
    },
    /// It started an instance that is not its child.
    OrchestrationChained {
        task: u64,
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        version: Option<String>,
        instance: String,
        input: T,
    },
    /// It sent an entity an operation, whose reply it may await.
    EntityCalled {
        task: u64,
        entity: String,
        operation: T,
    },
    /// It sent an entity an operation without a reply, for the time `due` unless that is zero.
    EntitySignalled {
        task: u64,
        entity: String,
        operation: T,
        #[serde(default, skip_serializing_if = "is_zero")]
        due: u64,
    },
    /// It asked for the locks of these entities.
    LocksRequested { task: u64, entities: Vec<String> },
    /// It gave them up.
    LocksReleased { task: u64 },
    /// It called an activity, a timer or a child off.
    TaskCancelled {
        task: u64,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        timed_out: bool,
    },
    /// It took the new path of a patch.
    Patched { name: String },
    /// An activity, a child or an entity gave a result, or locks were granted.
    TaskCompleted { task: u64, result: T },
    /// An activity, a child or an entity gave none.
    TaskFailed { task: u64, cause: Cause, error: T },
    /// A timer fell due.
    TimerFired { task: u64 },
    /// An event arrived, with the `id` that makes it safe to repeat.
    EventRaised {
        name: String,
        data: T,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        id: Option<String>,
    },
    /// An event that an earlier execution left unread.
    EventCarried { name: String, data: T },
    /// The last `count` events of this name were unread when the instance ended.
    EventsUnread { name: String, count: u64 },
    /// The workflow was asked to stop.
    CancelRequested { reason: String },
    /// An operator suspended it.
    Suspended { reason: String },
    /// An operator resumed it.
    Resumed {},
    /// An operator cut the history off here. No task from now on has a number below `next_task`.
    Rewound { reason: String, next_task: u64 },
    /// It returned a result.
    OrchestrationCompleted { output: T },
    /// It returned an error.
    OrchestrationFailed { error: T },
    /// It stopped on request. `output` is what it returned, or else the reason.
    OrchestrationCancelled { reason: String, output: T },
    /// It was stopped by force.
    OrchestrationTerminated { reason: T },
    /// It handed over to a new execution.
    OrchestrationContinuedAsNew {
        input: T,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        version: Option<String>,
    },
    /// Format 1 only: it began to wait for an event, which is `queued` for `dequeue_event`.
    WaitBegan {
        task: u64,
        name: String,
        queued: bool,
    },
    /// Format 1 only: an event that counted only if `schedule_wait` was waiting for it.
    EventOffered { name: String, data: T },
    /// What format 1 recorded ends here.
    Upgraded {},
}

/// Why a task gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cause {
    /// Its code returned an error.
    Failed,
    /// The child was cancelled.
    Cancelled,
    /// The child was terminated or purged.
    Terminated,
    /// It could not be carried out, as when a child's id is taken.
    Refused,
}

/// Writes the two functions that must know which field of each kind is a user's text.
macro_rules! texts {
    (
        with { $($kind:ident { $text:ident $(, $field:ident)* })* }
        without { $($plain:ident { $($other:ident),* })* }
    ) => {
        impl<T> EventKind<T> {
            /// The input, result or data that it carries.
            pub(crate) fn text(&self) -> Option<&T> {
                match self {
                    $(Self::$kind { $text, .. } => Some($text),)*
                    _ => None,
                }
            }

            pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> EventKind<U> {
                match self {
                    $(Self::$kind { $text $(, $field)* } => {
                        EventKind::$kind { $text: convert($text) $(, $field)* }
                    })*
                    $(Self::$plain { $($other),* } => EventKind::$plain { $($other),* },)*
                }
            }
        }
    };
}

texts! {
    with {
        OrchestrationStarted { input, name, version, seed, format_1 }
        ActivityScheduled { input, task, name, tag, session }
        SubOrchestrationScheduled { input, task, name, version, instance }
        OrchestrationChained { input, task, name, version, instance }
        EntityCalled { operation, task, entity }
        EntitySignalled { operation, task, entity, due }
        TaskCompleted { result, task }
        TaskFailed { error, task, cause }
        EventRaised { data, name, id }
        EventCarried { data, name }
        EventOffered { data, name }
        OrchestrationCompleted { output }
        OrchestrationFailed { error }
        OrchestrationCancelled { output, reason }
        OrchestrationTerminated { reason }
        OrchestrationContinuedAsNew { input, version }
    }
    without {
        TimerCreated { task, due }
        LocksRequested { task, entities }
        LocksReleased { task }
        TaskCancelled { task, timed_out }
        Patched { name }
        TimerFired { task }
        EventsUnread { name, count }
        CancelRequested { reason }
        Suspended { reason }
        Resumed {}
        Rewound { reason, next_task }
        WaitBegan { task, name, queued }
        Upgraded {}
    }
}

impl<T> EventKind<T> {
    /// The task that it asks for.
    pub fn begins(&self) -> Option<u64> {
        match self {
            Self::ActivityScheduled { task, .. }
            | Self::TimerCreated { task, .. }
            | Self::SubOrchestrationScheduled { task, .. }
            | Self::OrchestrationChained { task, .. }
            | Self::EntityCalled { task, .. }
            | Self::EntitySignalled { task, .. }
            | Self::LocksRequested { task, .. }
            | Self::WaitBegan { task, .. } => Some(*task),
            _ => None,
        }
    }

    /// The task that it answers.
    pub fn answers(&self) -> Option<u64> {
        match self {
            Self::TaskCompleted { task, .. }
            | Self::TaskFailed { task, .. }
            | Self::TimerFired { task } => Some(*task),
            _ => None,
        }
    }

    /// Whether it ends the execution.
    pub fn is_terminal(&self) -> bool {
        matches!(
            self,
            Self::OrchestrationCompleted { .. }
                | Self::OrchestrationFailed { .. }
                | Self::OrchestrationCancelled { .. }
                | Self::OrchestrationTerminated { .. }
                | Self::OrchestrationContinuedAsNew { .. }
        )
    }

    /// Whether the workflow's code is given it, and runs on.
    pub(crate) fn is_input(&self) -> bool {
        self.answers().is_some()
            || matches!(
                self,
                Self::OrchestrationStarted { .. }
                    | Self::EventRaised { .. }
                    | Self::CancelRequested { .. }
                    | Self::EventOffered { .. }
                    | Self::Upgraded {}
            )
    }

    /// The activity, orchestration, entity or event that it names.
    pub(crate) fn subject(&self) -> &str {
        match self {
            Self::ActivityScheduled { name, .. }
            | Self::SubOrchestrationScheduled { name, .. }
            | Self::OrchestrationChained { name, .. }
            | Self::WaitBegan { name, .. } => name,
            Self::EntityCalled { entity, .. } | Self::EntitySignalled { entity, .. } => entity,
            _ => "",
        }
    }
}

impl EventKind<Text> {
    pub(crate) fn at(self, timestamp_ms: u64) -> Entry {
        Arc::new(HistoryEvent {
            timestamp_ms,
            kind: self,
        })
    }
}
