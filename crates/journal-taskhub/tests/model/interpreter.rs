//! The reference: says whether a plan may end as it did. It knows nothing of the hub.
//!
//! A workflow's result is the log of what it began and saw. The interpreter steps through the
//! program along that log, and objects to the first entry that the rules do not allow there.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    facts::{End, Facts},
    program::{Action, CUT_SHORT, Cue, Entry, Number, Plan, Program, Route, Step, Work, digest},
};

/// The rule that was broken, and how.
pub(crate) type Objection = (Rule, String);
type Verdict = Result<(), Objection>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// The program's own meaning: what follows what, and with which values.
    Meaning,
    NothingIsDropped,
    ReplayIsFaithful,
    ChildrenAnswer,
}

macro_rules! require {
    ($holds:expr, $rule:ident, $($why:tt)*) => {
        if !$holds {
            return Err((Rule::$rule, format!($($why)*)));
        }
    };
}

pub(crate) fn judge(plan: &Plan, facts: &Facts) -> Verdict {
    for root in &plan.roots {
        let is_cancelled = root.script.iter().any(|(_, cue)| *cue == Cue::Cancel);
        judge_instance(&root.program, facts, Due::Yes, is_cancelled)?;
    }
    Ok(())
}

/// Whether something had to happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Due {
    Yes,
    Maybe,
    No,
}

impl Due {
    fn check(self, times: usize, number: Number) -> Verdict {
        require!(
            times > 0 || self != Self::Yes,
            NothingIsDropped,
            "{number} never happened"
        );
        require!(
            times <= usize::from(self != Self::No),
            Meaning,
            "{number} happened {times} times"
        );
        Ok(())
    }
}

fn judge_instance(program: &Program, facts: &Facts, due: Due, may_stop: bool) -> Verdict {
    let (number, ends) = (program.number, facts.ends_of(program));
    due.check(ends.len(), number)?;
    let mut machine = Machine::new(program, facts, may_stop);
    let unbegun = match ends.first() {
        None => Due::No,
        Some(End::Stopped) => {
            require!(may_stop, Meaning, "nobody stopped {number}");
            Due::Maybe
        }
        Some(End::Returned { log, is_error }) => {
            require!(
                *is_error == program.fails,
                Meaning,
                "{number} ended the wrong way"
            );
            machine.follow(log)?;
            Due::No
        }
        Some(End::Unfinished(state)) => return machine.explain(state),
        Some(End::Other(how)) => return Err((Rule::Meaning, format!("{number} ended {how}"))),
    };
    let last = program
        .executions
        .last()
        .map(Step::actions)
        .unwrap_or_default();
    for (number, action) in program.actions() {
        let has_ended = machine.ended.contains(&number);
        // The release cancelled what was dropped, and lost what was sent as it continued as new.
        let is_unsure = facts.is_upgraded
            && match action {
                Action::Detach(_) | Action::Signal(_) => last.iter().all(|it| it.0 != number),
                _ => !has_ended,
            };
        let due = match machine.begun.contains(&number) {
            true if is_unsure => Due::Maybe,
            true => Due::Yes,
            false => unbegun,
        };
        match action {
            Action::Work(work) => {
                let may_be_withdrawn = may_stop || work.has_timeout();
                let due = if may_be_withdrawn && due == Due::Yes {
                    Due::Maybe
                } else {
                    due
                };
                due.check(facts.runs_of(number).count().min(1), number)?;
            }
            Action::Child { program, .. } => {
                judge_instance(program, facts, due, may_stop || is_unsure)?;
            }
            Action::Detach(program) => judge_instance(program, facts, due, false)?,
            Action::Call(key) | Action::Signal(key) => {
                let ledger = facts.ledgers[usize::from(*key)].iter();
                due.check(ledger.filter(|it| **it == number).count(), number)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// One instance, part of the way through its log.
struct Machine<'a> {
    program: &'a Program,
    facts: &'a Facts,
    may_stop: bool,
    begun: BTreeSet<Number>,
    ended: BTreeSet<Number>,
    /// The place of the next event of each name.
    next_event: BTreeMap<&'a str, usize>,
    /// The place of its latest operation in each ledger.
    last_operation: BTreeMap<u8, usize>,
    swapped: String,
}

impl<'a> Machine<'a> {
    fn new(program: &'a Program, facts: &'a Facts, may_stop: bool) -> Self {
        Self {
            program,
            facts,
            may_stop,
            begun: BTreeSet::new(),
            ended: BTreeSet::new(),
            next_event: BTreeMap::new(),
            last_operation: BTreeMap::new(),
            swapped: String::new(),
        }
    }

    /// The actions of a step that may begin or end now. None, if it is over.
    fn open(&self, step: &'a Step) -> Vec<(Number, &'a Action)> {
        match step {
            Step::Do(number, _) if self.ended.contains(number) => Vec::new(),
            Step::Do(number, action) => vec![(*number, action)],
            Step::Sequence(steps) => self.first_open(steps),
            Step::Race(steps) if steps.iter().any(|it| self.open(it).is_empty()) => Vec::new(),
            Step::Join(steps) | Step::Race(steps) => {
                steps.iter().flat_map(|it| self.open(it)).collect()
            }
        }
    }

    fn first_open(&self, steps: &'a [Step]) -> Vec<(Number, &'a Action)> {
        let mut open = steps.iter().map(|step| self.open(step));
        open.find(|it| !it.is_empty()).unwrap_or_default()
    }

    fn follow(&mut self, log: &[Entry]) -> Verdict {
        for (place, entry) in log.iter().enumerate() {
            let open = self.first_open(&self.program.executions);
            let (Entry::Began(number) | Entry::Ended(number, _)) = *entry;
            let Some((_, action)) = open.iter().find(|it| it.0 == number) else {
                return Err((Rule::Meaning, format!("{entry:?} is out of turn")));
            };
            match entry {
                Entry::Began(_) => {
                    require!(self.begun.insert(number), Meaning, "{number} began twice");
                    self.begin(number, action, &log[..=place])?;
                }
                Entry::Ended(_, value) => {
                    require!(
                        self.begun.contains(&number),
                        Meaning,
                        "{number} never began"
                    );
                    self.end(number, action, value)?;
                    self.ended.insert(number);
                }
            }
        }
        let open = self.first_open(&self.program.executions);
        require!(open.is_empty(), Meaning, "it ended before {open:?}");
        Ok(())
    }

    fn begin(&mut self, number: Number, action: &Action, log: &[Entry]) -> Verdict {
        match action {
            Action::Work(_) => {
                let is_same = self.facts.runs_of(number).all(|it| it.view == digest(log));
                require!(
                    is_same,
                    ReplayIsFaithful,
                    "{number} was asked for after another past"
                );
            }
            Action::Call(key) | Action::Signal(key) => {
                if let Some(place) = self.facts.place_in(*key, number) {
                    let is_in_order = self.last_operation.insert(*key, place) < Some(place);
                    require!(
                        is_in_order,
                        Meaning,
                        "{number} overtook an earlier operation"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, number: Number, action: &'a Action, value: &str) -> Verdict {
        let is_allowed = match action {
            Action::Work(work) => self.may_give(number, *work, value),
            Action::Wait(name) => return self.receive(name, value),
            Action::Child { program, .. } => match self.facts.ends_of(program) {
                [End::Returned { log, is_error }] => {
                    let word = if *is_error { "error" } else { "ok" };
                    value == format!("{word} {}", digest(log))
                }
                _ => value == CUT_SHORT,
            },
            Action::Call(key) => {
                let place = self.facts.place_in(*key, number);
                place.is_some_and(|place| value == place.to_string())
            }
            Action::Swap => {
                let before = std::mem::replace(&mut self.swapped, number.to_string());
                value == format!("{before} {before}")
            }
            Action::Now => value.parse::<u64>().is_ok(),
            Action::Guid => value.len() >= 32,
            Action::Sleep(_) | Action::Detach(_) | Action::Signal(_) => value.is_empty(),
        };
        require!(is_allowed, Meaning, "{number} cannot give {value:?}");
        Ok(())
    }

    fn may_give(&self, number: Number, work: Work, value: &str) -> bool {
        let runs = || self.facts.runs_of(number);
        let is_exhausted = work.has_timeout() || runs().count() >= work.attempts();
        let gave_it = runs().any(|run| match &run.result {
            Ok(result) => value == format!("ok {result}"),
            Err(error) => value == format!("error {error}") && is_exhausted,
        });
        gave_it || (value == CUT_SHORT && work.has_timeout())
    }

    fn receive(&mut self, name: &'a str, value: &str) -> Verdict {
        let sent = self.facts.events_of(self.program, name);
        let next = self.next_event.entry(name).or_default();
        let place = value.parse().unwrap_or(usize::MAX);
        require!(
            (*next..sent.len()).contains(&place),
            Meaning,
            "{name} {value} is not to come"
        );
        let is_next = sent[*next..place].iter().all(|it| it.may_be_lost);
        require!(
            is_next,
            NothingIsDropped,
            "{name} {value} came in place of {next}"
        );
        *next = place + 1;
        Ok(())
    }

    /// Blames an instance that never finished on a child that did not either, if there is one.
    fn explain(&self, state: &str) -> Verdict {
        for (_, action) in self.program.actions() {
            if let Action::Child { program, .. } = action
                && let [End::Unfinished(state)] = self.facts.ends_of(program)
            {
                return Machine::new(program, self.facts, self.may_stop).explain(state);
            }
        }
        Err((
            Rule::ChildrenAnswer,
            format!("{} is still {state}", self.program.number),
        ))
    }
}

impl Work {
    fn has_timeout(self) -> bool {
        matches!(
            self.route,
            Route::Retried {
                timeout: Some(_),
                ..
            }
        )
    }
}
