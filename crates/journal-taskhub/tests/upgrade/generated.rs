//! Generated programs that the first release ran up to a random point.
//!
//! `JOURNAL_TEST_CORPUS` names a directory with more of them than the fixtures have.

use std::{env, fs, path::PathBuf};

use serde::Deserialize;

use crate::{
    model::{
        facts::Call,
        interpreter::judge,
        program::{Action, Plan, Run},
        runner::Deploy,
        stage::Stage,
    },
    stored::{StoredHub, fixtures},
    world::OBSERVER,
};

/// What had happened when the hub was stopped.
#[derive(Deserialize)]
pub(crate) struct Play {
    plan: Plan,
    runs: Vec<Run>,
    calls: Vec<Call>,
    /// The results and errors of activities that their partitions had committed.
    recorded: Vec<String>,
}

fn finish(stored: &StoredHub, replays: bool) -> Result<(), String> {
    let play = stored.play.as_ref().unwrap();
    let mut stage = Stage::new(stored.world(), play.plan.clone());
    {
        let mut noted = stage.noted.lock();
        (noted.runs, noted.calls) = (play.runs.clone(), play.calls.clone());
        noted.is_upgraded = true;
    }
    stage.hire(
        stage.world.settings().replay_every_turn(replays),
        Deploy::Good,
    );
    stage.direct_all(OBSERVER);
    let facts = stage.settle();
    judge(&play.plan, &facts).map_err(|objection| format!("{objection:?}"))?;

    for (number, action) in play.plan.programs().flat_map(|it| it.actions()) {
        let Action::Work(work) = action else {
            continue;
        };
        let count = |kind| {
            let start = format!("<{kind} {number}.");
            play.recorded
                .iter()
                .filter(|it| it.starts_with(&start))
                .count()
        };
        let since = facts.runs[play.runs.len()..].iter();
        let since = since.filter(|run| run.number == number).count();
        let attempts_left = match (count("result"), count("failure")) {
            (0, 0) => continue,
            (0, failures) => work.attempts().saturating_sub(failures),
            _ => 0,
        };
        if since > attempts_left {
            return Err(format!("{number} was recorded, and ran again"));
        }
    }
    Ok(())
}

#[test]
fn generated_programs_finish_as_allowed_and_repeat_no_recorded_step() {
    let directory = env::var_os("JOURNAL_TEST_CORPUS").map_or_else(fixtures, PathBuf::from);
    let (mut hubs, mut failures) = (0, Vec::new());
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with("hub-1-seed-") {
            let stored = StoredHub::read(&entry.path());
            hubs += 1;
            for replays in [false, true] {
                let failure = finish(&stored, replays).err();
                failures.extend(failure.map(|it| format!("{name}, replays {replays}: {it}")));
            }
        }
    }
    assert!(hubs >= 4, "only {hubs} hubs were found");
    assert!(failures.is_empty(), "of {hubs} hubs: {failures:#?}");
}
