//! Workflows as data, and what they report.
//!
//! Stored hubs hold these as inputs, so a field may be added only if it is left out by default.

use std::time::{SystemTime, UNIX_EPOCH};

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
    Terminate,
    Suspend,
    Resume,
    /// These two wait until it has finished.
    Restart,
    LateEvent,
    /// Of an id that nobody has started.
    CancelNothing,
    /// These two wait until that child exists.
    TerminateChild(Number),
    PurgeChild(Number),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) number: Number,
    /// It continues as new between these.
    pub(crate) executions: Vec<Step>,
    /// Whether it returns its log as an error.
    pub(crate) fails: bool,
    /// An activity that it runs if it is cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) compensation: Option<Number>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    Do(Number, Action),
    Sequence(Vec<Step>),
    Join(Vec<Step>),
    /// Of two or three. The losers are dropped.
    Race(Vec<Step>),
    /// A sequence, with these entities locked.
    Locked(Vec<u8>, Vec<Step>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Action {
    Work(Work),
    Sleep(u64),
    /// A sleep that logs when it is due, and gives the time at its end.
    Timer(u64),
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
/// Nobody sends an event of this name.
pub(crate) const NEVER: &str = "never";
/// What an activity or a child gave, if that was not a result of its own.
pub(crate) const CUT_SHORT: &str = "cut short";

/// One thing that a workflow did or saw. Its result is all of them, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Entry {
    Began(Number),
    Due(Number, u64),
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

pub(crate) fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap()
}

impl Work {
    pub(crate) fn plain(millis: u64) -> Self {
        Self {
            millis,
            failures: 0,
            route: Route::Plain,
        }
    }

    pub(crate) fn has_timeout(self) -> bool {
        matches!(
            self.route,
            Route::Retried {
                timeout: Some(_),
                ..
            }
        )
    }

    pub(crate) fn attempts(self) -> usize {
        match self.route {
            Route::Retried { attempts, .. } => attempts as usize,
            _ => 1,
        }
    }
}

impl Step {
    /// It and the steps within it, without those of the programs that it starts.
    pub(crate) fn steps(&self) -> Vec<&Self> {
        let (Self::Sequence(steps)
        | Self::Join(steps)
        | Self::Race(steps)
        | Self::Locked(_, steps)) = self
        else {
            return vec![self];
        };
        [self]
            .into_iter()
            .chain(steps.iter().flat_map(Self::steps))
            .collect()
    }

    pub(crate) fn actions(&self) -> Vec<(Number, &Action)> {
        let actions = self.steps().into_iter().filter_map(|step| match step {
            Self::Do(number, action) => Some((*number, action)),
            _ => None,
        });
        actions.collect()
    }
}

impl Program {
    pub(crate) fn new(number: Number, executions: Vec<Step>) -> Self {
        Self {
            number,
            executions,
            fails: false,
            compensation: None,
        }
    }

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
