//! The reference: says whether a plan may end as it did. It knows nothing of the hub.

/// Objects, in the name of a rule, unless something holds.
macro_rules! require {
    ($holds:expr, $rule:ident, $($why:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err((Rule::$rule, format!($($why)*)));
        }
    };
}

mod answers;
mod machine;

use self::machine::Machine;
use super::{
    facts::{End, Facts},
    program::{Action, Cue, Number, Plan, Program, Step},
};

/// The rule that was broken, and how.
pub(crate) type Verdict = Result<(), (Rule, String)>;

/// The program's own meaning, and then the nine rules that a workflow may rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Meaning,
    NothingIsDropped,
    TimeDecidesRaces,
    ReplayIsRareAndFaithful,
    EveryTurnCommits,
    FaultsBlock,
    OperatorsNeedNoCode,
    MessagesAreForOneRun,
    CallsTellTheTruth,
    ChildrenAnswer,
}

pub(crate) fn judge(plan: &Plan, facts: &Facts) -> Verdict {
    for root in &plan.roots {
        answers::judge(&root.program, facts)?;
        let is_cancelled = !facts.calls_to(&root.program, &Cue::Cancel).is_empty();
        judge_instance(&root.program, facts, Due::Yes, is_cancelled)?;
    }
    require!(
        facts.unreplayable.is_empty(),
        ReplayIsRareAndFaithful,
        "{:?}",
        facts.unreplayable
    );
    require!(
        facts.parked.is_empty(),
        NothingIsDropped,
        "parked: {:?}",
        facts.parked
    );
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

fn judge_instance(program: &Program, facts: &Facts, due: Due, may_be_cancelled: bool) -> Verdict {
    let (number, ends) = (program.number, facts.ends_of(program));
    if facts.has_call(&Cue::PurgeChild(number)) {
        require!(
            ends.is_empty(),
            OperatorsNeedNoCode,
            "{number} outlived its purge"
        );
        return Ok(());
    }
    due.check(ends.len(), number)?;
    let mut machine = Machine::new(program, facts);
    match ends.first() {
        None => {}
        Some(End::Cancelled) => {
            require!(may_be_cancelled, Meaning, "nobody cancelled {number}");
        }
        Some(End::Terminated) => {
            // A parent's termination reaches its children.
            let is_meant = may_be_cancelled
                || facts.has_call(&Cue::TerminateChild(number))
                || !facts.calls_to(program, &Cue::Terminate).is_empty();
            require!(is_meant, Meaning, "nobody terminated {number}");
        }
        Some(End::Returned { log, is_error }) => {
            require!(
                *is_error == program.fails,
                Meaning,
                "{number} ended the wrong way"
            );
            machine.follow(log)?;
            let replayed = facts.returned.get(&number);
            require!(
                replayed == Some(log),
                ReplayIsRareAndFaithful,
                "{log:?} replays as {replayed:?}"
            );
        }
        Some(End::Failed(how)) => return Err((Rule::FaultsBlock, format!("{number}: {how}"))),
        Some(End::Unfinished(state)) => return Err(explain(program, facts, state)),
    }
    let runs = 1 + facts.calls_to(program, &Cue::Restart).len();
    let entries = facts.entries.get(&number).copied().unwrap_or_default();
    // A suspension evicts.
    let evictions = facts.calls_to(program, &Cue::Suspend).len();
    let is_kept = entries <= runs * program.executions.len() + evictions || !facts.is_undisturbed;
    require!(
        is_kept,
        ReplayIsRareAndFaithful,
        "{number} was entered {entries} times"
    );
    judge_compensation(program, facts)?;
    judge_locks(program, facts)?;
    judge_effects(program, facts, &machine)
}

/// What an instance asked for happened once, and nothing else did.
fn judge_effects(program: &Program, facts: &Facts, machine: &Machine) -> Verdict {
    let is_stopped = matches!(facts.ends_of(program), [End::Cancelled | End::Terminated]);
    let last = program
        .executions
        .last()
        .map(Step::actions)
        .unwrap_or_default();
    for (number, action) in program.actions() {
        // The release cancelled what was dropped, and lost what was sent as it continued as new.
        let may_be_lost = facts.is_upgraded
            && match action {
                Action::Detach(_) | Action::Signal(_) => last.iter().all(|it| it.0 != number),
                _ => !machine.ended.contains(&number),
            };
        let due = match machine.begun.contains(&number) {
            _ if is_stopped => Due::Maybe,
            true if may_be_lost => Due::Maybe,
            true => Due::Yes,
            false => Due::No,
        };
        match action {
            // A time-out withdraws its attempt.
            Action::Work(work) if work.has_timeout() && due != Due::No => {}
            Action::Work(_) => due.check(facts.runs_of(number).count().min(1), number)?,
            Action::Child { program, .. } => {
                judge_instance(program, facts, due, is_stopped || may_be_lost)?;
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

fn judge_compensation(program: &Program, facts: &Facts) -> Verdict {
    let Some(compensation) = program.compensation else {
        return Ok(());
    };
    let has_run = |number| facts.runs_of(number).next().is_some();
    // Before an execution's first turn, no code is there to see a cancellation.
    let last = program
        .executions
        .last()
        .map(Step::actions)
        .unwrap_or_default();
    let due = match facts.ends_of(program) {
        [End::Cancelled] if last.iter().any(|it| has_run(it.0)) => Due::Yes,
        [End::Cancelled] => Due::Maybe,
        _ => Due::No,
    };
    due.check(has_run(compensation).into(), compensation)
}

/// No other operation comes between those of one critical section.
fn judge_locks(program: &Program, facts: &Facts) -> Verdict {
    for step in program.executions.iter().flat_map(Step::steps) {
        let Step::Locked(keys, _) = step else {
            continue;
        };
        for key in keys {
            let calls = step.actions().into_iter();
            let places = Vec::from_iter(calls.filter_map(|it| facts.place_in(*key, it.0)));
            let is_unbroken = places.windows(2).all(|pair| pair[0] + 1 == pair[1]);
            require!(
                is_unbroken,
                Meaning,
                "{} shared its lock on {key}",
                program.number
            );
        }
    }
    Ok(())
}

/// Finds who is to blame for an instance that never finished.
fn explain(program: &Program, facts: &Facts, state: &str) -> (Rule, String) {
    let mut rule = match state {
        "Blocked" => Rule::FaultsBlock,
        "Suspended" => Rule::OperatorsNeedNoCode,
        _ => Rule::EveryTurnCommits,
    };
    for (_, action) in program.actions() {
        if let Action::Child { program, .. } = action {
            match facts.ends_of(program) {
                [End::Unfinished(state)] => return explain(program, facts, state),
                [End::Cancelled | End::Terminated] => rule = Rule::ChildrenAnswer,
                _ if facts.has_call(&Cue::PurgeChild(program.number)) => {
                    rule = Rule::ChildrenAnswer
                }
                _ => {}
            }
        }
    }
    (rule, format!("{} is still {state}", program.number))
}
