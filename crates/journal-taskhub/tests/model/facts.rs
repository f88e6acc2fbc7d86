//! What could be seen of a plan's run from outside.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::program::{Cue, Entry, Number, Program, Run};

#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// How the instances of each orchestration ended.
    pub(crate) ends: BTreeMap<String, Vec<End>>,
    pub(crate) runs: Vec<Run>,
    pub(crate) calls: Vec<Call>,
    pub(crate) ledgers: Vec<Vec<Number>>,
    /// Whether the first release ran a part of it.
    pub(crate) is_upgraded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Returned {
        log: Vec<Entry>,
        is_error: bool,
    },
    /// By a cancellation.
    Stopped,
    Unfinished(String),
    Other(String),
}

/// A cue that the client carried out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) root: Number,
    pub(crate) cue: Cue,
    /// The first release dropped a raised event that no wait was ready for.
    pub(crate) may_be_lost: bool,
}

impl Facts {
    pub(crate) fn ends_of(&self, program: &Program) -> &[End] {
        self.ends.get(&program.orchestration()).map_or(&[], |it| it)
    }

    pub(crate) fn runs_of(&self, number: Number) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.number == number)
    }

    pub(crate) fn events_of(&self, program: &Program, name: &str) -> Vec<&Call> {
        let cue = Cue::Event(name.into());
        let calls = self.calls.iter();
        calls
            .filter(|it| it.root == program.number && it.cue == cue)
            .collect()
    }

    pub(crate) fn place_in(&self, key: u8, number: Number) -> Option<usize> {
        self.ledgers[usize::from(key)]
            .iter()
            .position(|it| *it == number)
    }
}
