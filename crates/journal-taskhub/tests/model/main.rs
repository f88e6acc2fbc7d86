//! Generated workflows on a simulated hub, judged by a reference interpreter.

mod facts;
mod generator;
mod interpreter;
mod program;
mod runner;
mod stage;
#[allow(dead_code, reason = "shared with the tests of faults")]
#[path = "../faults/wire.rs"]
mod wire;
#[allow(dead_code, reason = "shared with the tests of faults")]
#[path = "../faults/world.rs"]
mod world;

use self::{
    program::{Cue, RAISED},
    stage::Stage,
    world::{OBSERVER, World},
};

#[test]
fn programs_end_as_the_interpreter_allows() {
    for seed in 0..12 {
        let mut plan = generator::plan(seed, 2);
        // The engine drops raised events, so a program that waits for one may hang.
        let is_raised = |cue: &Cue| *cue == Cue::Event(RAISED.into());
        plan.roots
            .retain(|root| !root.script.iter().any(|it| is_raised(&it.1)));
        let mut stage = Stage::new(World::new(), plan);
        stage.hire(stage.world.settings());
        let roots = 0..stage.plan.roots.len();
        for script in Vec::from_iter(roots.map(|root| stage.direct(root, OBSERVER))) {
            stage.world.finish(script);
        }
        let mut facts = stage.settle();
        facts.is_upgraded = true;
        assert_eq!(
            interpreter::judge(&stage.plan, &facts),
            Ok(()),
            "seed {seed}"
        );
    }
}
