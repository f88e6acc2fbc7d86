//! Generated plans, in calm and in storms, with futures that stay in memory and ones that do not.
//!
//! Two runs of a plan may rightly break a tie in different ways. So the two modes are compared on one
//! history: each is exported and replayed, and must give the very result that the hub gave.

use journal_taskhub::HubBuilder;

use crate::{
    generator,
    interpreter::{Verdict, judge},
    runner::Deploy,
    stage::Stage,
    storm::{Site, Storm, check_seeds},
    world::{LEASE, OBSERVER, Pid, World},
};

const ROUNDS: usize = 10;

struct Theatre {
    stage: Stage,
    replays: bool,
    rng: fastrand::Rng,
    /// The workers whose code does not fit.
    misfits: Vec<Pid>,
}

impl Site for Theatre {
    fn world(&mut self) -> &mut World {
        &mut self.stage.world
    }

    fn hire(&mut self, settings: HubBuilder) -> Pid {
        let deploy = match self.rng.u8(..12) {
            0 => Deploy::Missing,
            1 => Deploy::Panicking,
            _ => Deploy::Good,
        };
        let worker = self
            .stage
            .hire(settings.replay_every_turn(self.replays), deploy);
        self.misfits
            .extend((deploy != Deploy::Good).then_some(worker));
        worker
    }
}

fn in_a_storm(seed: u64, replays: bool) -> Verdict {
    let mut storm = Storm::new(seed, |world| Theatre {
        stage: Stage::new(world, generator::plan(seed, ROUNDS)),
        replays,
        rng: fastrand::Rng::with_seed(!seed),
        misfits: Vec::new(),
    });
    for round in 0..ROUNDS {
        let client = storm.client();
        storm.site.stage.direct(round, client);
        storm.rage(round);
    }
    let Theatre {
        mut stage, misfits, ..
    } = storm.abate();
    misfits
        .into_iter()
        .for_each(|worker| stage.world.kill(worker));
    stage.hire(
        stage
            .world
            .settings()
            .app_name("blue")
            .replay_every_turn(replays),
        Deploy::Good,
    );
    stage.world.run(LEASE);
    stage.world.release();
    let facts = stage.settle();
    judge(&stage.plan, &facts)
}

#[test]
fn programs_end_as_allowed_in_a_storm() {
    check_seeds(4, |seed| in_a_storm(seed, false));
}

#[test]
fn programs_end_as_allowed_in_a_storm_if_every_turn_replays() {
    check_seeds(4, |seed| in_a_storm(seed, true));
}

fn in_calm(seed: u64, replays: bool) -> Verdict {
    let mut stage = Stage::new(World::new(), generator::plan(seed, 2));
    stage.noted.lock().is_undisturbed = !replays;
    stage.hire(
        stage.world.settings().replay_every_turn(replays),
        Deploy::Good,
    );
    stage.direct_all(OBSERVER);
    let facts = stage.settle();
    judge(&stage.plan, &facts)
}

#[test]
fn programs_end_as_allowed_in_calm_and_replay_only_when_told_to() {
    check_seeds(16, |seed| in_calm(seed, false).and(in_calm(seed, true)));
}
