//! Workflows as data, and what they report.
//!
//! Stored hubs hold these as inputs, so a field may be added only if it is left out by default.

use serde::{Deserialize, Serialize};

/// Names one action or program of a plan.
pub(crate) type Number = u32;

/// Some workflows, and what a client does to them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) roots: Vec<Root>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Root {
    pub(crate) program: Program,
    /// Each after a pause, in milliseconds.
    pub(crate) script: Vec<(u64, Cue)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cue {
    Start,
    /// Its data is its place among those of its name.
    Event(String),
    Cancel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) number: Number,
    /// It continues as new between these.
    pub(crate) executions: Vec<Step>,
    /// Whether it returns its log as an error.
    pub(crate) fails: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    Do(Number, Action),
    Sequence(Vec<Step>),
    Join(Vec<Step>),
    /// Of two or three. The losers are dropped.
    Race(Vec<Step>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Action {
    Work(Work),
    Sleep(u64),
    Wait(String),
    Now,
    Guid,
    Child {
        program: Program,
        is_named: bool,
    },
    Detach(Program),
    Call(u8),
    Signal(u8),
    /// Sets a key-value and the custom status to its number, and gives what they were.
    Swap,
}

/// An activity.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) millis: u64,
    /// How many of its first runs fail.
    pub(crate) failures: usize,
    pub(crate) route: Route,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Route {
    Plain,
    Tagged,
    Session,
    Retried {
        attempts: u32,
        backoff: u64,
        timeout: Option<u64>,
    },
}

/// The events of this name use `raise_event` and `schedule_wait`, and the others the queue's names.
pub(crate) const RAISED: &str = "raised";
/// What an activity or a child gave, if that was not a result of its own.
pub(crate) const CUT_SHORT: &str = "cut short";

/// One thing that a workflow did or saw. Its result is all of them, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Entry {
    Began(Number),
    Ended(Number, String),
}

/// One run of an activity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) number: Number,
    /// The [`digest`] of the log when the workflow asked for it.
    pub(crate) view: u32,
    /// No two runs have the same.
    pub(crate) result: Result<String, String>,
}

pub(crate) fn digest(log: &[Entry]) -> u32 {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    json(&log).bytes().fold(0x811c_9dc5, mix)
}

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap()
}

impl Work {
    pub(crate) fn attempts(self) -> usize {
        match self.route {
            Route::Retried { attempts, .. } => attempts as usize,
            _ => 1,
        }
    }
}

impl Step {
    /// Its own actions, without those of the programs that it starts.
    pub(crate) fn actions(&self) -> Vec<(Number, &Action)> {
        match self {
            Self::Do(number, action) => vec![(*number, action)],
            Self::Sequence(steps) | Self::Join(steps) | Self::Race(steps) => {
                steps.iter().flat_map(Self::actions).collect()
            }
        }
    }
}

impl Program {
    /// Its instance's id, unless that is automatic.
    pub(crate) fn id(&self) -> String {
        format!("p{}", self.number)
    }

    /// Each program has a name of its own, by which a listing shows its instances.
    pub(crate) fn orchestration(&self) -> String {
        format!("Program{}", self.number)
    }

    pub(crate) fn actions(&self) -> Vec<(Number, &Action)> {
        self.executions.iter().flat_map(Step::actions).collect()
    }

    /// It and all that it may start.
    pub(crate) fn family(&self) -> Vec<&Self> {
        let mut family = vec![self];
        for (_, action) in self.actions() {
            if let Action::Child { program, .. } | Action::Detach(program) = action {
                family.extend(program.family());
            }
        }
        family
    }
}

impl Plan {
    pub(crate) fn programs(&self) -> impl Iterator<Item = &Program> {
        self.roots.iter().flat_map(|root| root.program.family())
    }
}
