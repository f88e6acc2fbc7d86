//! What the client may be told, and what its calls must bring about.

use super::{
    super::{
        facts::{End, Facts},
        program::{Cue, Program},
    },
    Rule, Verdict,
};

pub(super) fn judge(root: &Program, facts: &Facts) -> Verdict {
    let (number, mut starts, mut is_created) = (root.number, 0, false);
    for call in facts.calls.iter().filter(|call| call.root == number) {
        starts += usize::from(call.cue == Cue::Start);
        let Some(reply) = &call.reply else {
            continue;
        };
        let (cue, answer) = (&call.cue, reply.answer.as_str());
        let allowed: &[_] = match cue {
            Cue::Start if starts > 1 => &["Exists"],
            Cue::Start if reply.was_repeated => &["Created", "Exists"],
            Cue::Start => &["Created"],
            Cue::CancelNothing => &["NotFound"],
            Cue::LateEvent => &["Finished"],
            Cue::PurgeChild(_) => &["Purged"],
            Cue::Restart | Cue::TerminateChild(_) if !reply.was_repeated => &["Accepted"],
            Cue::Event(_) | Cue::Terminate if !reply.was_repeated => &["Accepted", "Finished"],
            _ => &["Accepted", "Unchanged", "Finished"],
        };
        let is_true = allowed.contains(&answer) || answer == "Queued";
        require!(
            is_true,
            CallsTellTheTruth,
            "{cue:?} of {number} said {answer}"
        );
        is_created |= matches!(answer, "Created" | "Exists");
        require!(
            reply.was_found || !is_created,
            CallsTellTheTruth,
            "{number} was not found"
        );
    }

    let end = facts.ends_of(root);
    let is_terminated = end == [End::Terminated];
    let Some(termination) = facts.reply_to(root, &Cue::Terminate) else {
        return Ok(());
    };
    if facts.reply_to(root, &Cue::Restart).is_some() {
        require!(
            !is_terminated,
            MessagesAreForOneRun,
            "the second run of {number} was terminated"
        );
    } else if termination.answer == "Accepted" {
        require!(
            is_terminated,
            OperatorsNeedNoCode,
            "{number} was terminated, and is {end:?}"
        );
    }
    Ok(())
}
