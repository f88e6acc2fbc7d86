//! What could be seen of a plan's run from outside.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::program::{Cue, Entry, Number, Program, Run};

#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// How the instances of each orchestration ended.
    pub(crate) ends: BTreeMap<String, Vec<End>>,
    pub(crate) runs: Vec<Run>,
    pub(crate) calls: Vec<Call>,
    pub(crate) ledgers: Vec<Vec<Number>>,
    pub(crate) parked: Vec<String>,
    /// Why exported histories could not be replayed.
    pub(crate) unreplayable: Vec<String>,
    /// What each program's code returned last. In the end, that is in a replay of its history.
    pub(crate) returned: BTreeMap<Number, Vec<Entry>>,
    /// How often each program's code was run from its beginning.
    pub(crate) entries: BTreeMap<Number, usize>,
    /// Whether nothing was evicted or taken over.
    pub(crate) is_undisturbed: bool,
    /// Whether the first release ran a part of it.
    pub(crate) is_upgraded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Returned {
        log: Vec<Entry>,
        is_error: bool,
    },
    Cancelled,
    Terminated,
    /// With an error that is not the program's.
    Failed(String),
    Unfinished(String),
}

/// A cue that the client carried out.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Call {
    pub(crate) root: Number,
    pub(crate) cue: Cue,
    /// The first release dropped a raised event that no wait was ready for.
    pub(crate) may_be_lost: bool,
    /// The first release gave none.
    pub(crate) reply: Option<Reply>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Reply {
    pub(crate) answer: String,
    /// The hub's time before the first try and after the last.
    pub(crate) sent: u64,
    pub(crate) accepted: u64,
    /// Whether a try failed, which may still have counted.
    pub(crate) was_repeated: bool,
    /// Whether the instance had a status right afterwards.
    pub(crate) was_found: bool,
}

impl Facts {
    pub(crate) fn ends_of(&self, program: &Program) -> &[End] {
        self.ends.get(&program.orchestration()).map_or(&[], |it| it)
    }

    pub(crate) fn runs_of(&self, number: Number) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.number == number)
    }

    pub(crate) fn calls_to(&self, program: &Program, cue: &Cue) -> Vec<&Call> {
        let calls = self.calls.iter();
        calls
            .filter(|it| it.root == program.number && it.cue == *cue)
            .collect()
    }

    pub(crate) fn reply_to(&self, program: &Program, cue: &Cue) -> Option<&Reply> {
        self.calls_to(program, cue).first()?.reply.as_ref()
    }

    pub(crate) fn has_call(&self, cue: &Cue) -> bool {
        self.calls.iter().any(|call| call.cue == *cue)
    }

    pub(crate) fn place_in(&self, key: u8, number: Number) -> Option<usize> {
        self.ledgers[usize::from(key)]
            .iter()
            .position(|it| *it == number)
    }
}
