//! The check catches a broken version of each rule, on a plan that passes without the flaw.

use crate::{
    flaw::Flaw,
    interpreter::{Rule, Verdict, judge},
    program::{Action, Cue, NEVER, Number, Plan, Program, Root, Step, Work},
    runner::Deploy,
    stage::Stage,
    world::{LEASE, OBSERVER, World},
};

fn work(number: Number, millis: u64) -> Step {
    Step::Do(number, Action::Work(Work::plain(millis)))
}

fn wait(number: Number, name: &str) -> Step {
    Step::Do(number, Action::Wait(name.into()))
}

fn event() -> Cue {
    Cue::Event("a".into())
}

/// Program 1, with cues after its start.
fn plan(executions: impl Into<Vec<Step>>, cues: &[(u64, Cue)]) -> Plan {
    let program = Program::new(1, executions.into());
    let script = [&[(0, Cue::Start)], cues].concat();
    Plan {
        roots: vec![Root { program, script }],
    }
}

fn calmly(stage: &mut Stage) {
    let worker = stage.hire(stage.world.settings(), Deploy::Good);
    stage.world.hub(worker);
    stage.world.run(LEASE / 3);
    stage.direct_all(OBSERVER);
}

fn verdict(plan: &Plan, flaw: Option<Flaw>, play: impl Fn(&mut Stage)) -> Verdict {
    let mut stage = Stage::new(World::new(), plan.clone());
    stage.flaw = flaw;
    play(&mut stage);
    judge(plan, &stage.settle())
}

#[track_caller]
fn catches(flaw: Flaw, rule: Rule, plan: &Plan, play: impl Fn(&mut Stage)) {
    assert_eq!(verdict(plan, None, &play), Ok(()));
    let (broken, how) = verdict(plan, Some(flaw), &play).unwrap_err();
    assert_eq!(broken, rule, "{how}");
}

#[test]
fn rule_1_a_dropped_event_or_start() {
    let carried = plan([work(2, 500), wait(3, "a")], &[(0, event()), (0, event())]);
    catches(
        Flaw::LosesCarriedEvent,
        Rule::NothingIsDropped,
        &carried,
        calmly,
    );
    let detach = Step::Do(2, Action::Detach(Program::new(3, vec![work(4, 0)])));
    let detached = plan([detach, work(5, 0)], &[]);
    catches(
        Flaw::LosesDetachedStart,
        Rule::NothingIsDropped,
        &detached,
        calmly,
    );
}

#[test]
fn rule_2_a_timer_that_beats_an_earlier_event() {
    let race = Step::Race(vec![Step::Do(2, Action::Timer(1000)), wait(3, "a")]);
    let plan = plan([race], &[(200, event())]);
    catches(
        Flaw::OrdersByDelivery,
        Rule::TimeDecidesRaces,
        &plan,
        calmly,
    );
}

#[test]
fn rule_3_a_needless_replay() {
    let plan = plan([Step::Sequence(vec![work(2, 0), work(3, 0)])], &[]);
    let [kept, replayed] = [false, true].map(|replays| {
        verdict(&plan, None, |stage| {
            stage.noted.lock().is_undisturbed = true;
            stage.hire(
                stage.world.settings().replay_every_turn(replays),
                Deploy::Good,
            );
            stage.direct_all(OBSERVER);
        })
    });
    assert_eq!(kept, Ok(()));
    assert_eq!(replayed.unwrap_err().0, Rule::ReplayIsRareAndFaithful);
}

#[test]
fn rule_3_a_replay_that_sees_another_past() {
    let plan = plan(
        [Step::Sequence(vec![Step::Do(2, Action::Guid), work(3, 0)])],
        &[],
    );
    catches(
        Flaw::ReplaysDifferently,
        Rule::ReplayIsRareAndFaithful,
        &plan,
        |stage| {
            stage.hire(stage.world.settings().replay_every_turn(true), Deploy::Good);
            stage.direct_all(OBSERVER);
        },
    );
}

#[test]
fn rule_4_a_fan_out_that_never_commits() {
    let plan = plan([Step::Join((2..100).map(|it| work(it, 0)).collect())], &[]);
    catches(Flaw::ChokesOnFanOut, Rule::EveryTurnCommits, &plan, calmly);
}

#[test]
fn rule_5_a_bad_deploy_that_fails_a_workflow() {
    catches(
        Flaw::FailsOnBadCode,
        Rule::FaultsBlock,
        &plan([work(2, 0)], &[]),
        |stage| {
            let bad = stage.hire(stage.world.settings(), Deploy::Panicking);
            stage.direct_all(OBSERVER);
            stage.world.run(LEASE);
            stage.world.kill(bad);
            stage.hire(stage.world.settings(), Deploy::Good);
        },
    );
}

#[test]
fn rule_6_an_operator_who_is_not_obeyed() {
    let hanging = plan([wait(2, NEVER)], &[(500, Cue::Terminate)]);
    catches(
        Flaw::TerminatesByCancelling,
        Rule::OperatorsNeedNoCode,
        &hanging,
        calmly,
    );
    let cues = [(200, Cue::Suspend), (2000, Cue::Resume)];
    let suspended = plan([Step::Do(2, Action::Timer(1000))], &cues);
    catches(
        Flaw::IgnoresSuspension,
        Rule::OperatorsNeedNoCode,
        &suspended,
        calmly,
    );
}

#[test]
fn rule_7_a_result_that_reaches_a_later_run() {
    let steps = Step::Sequence(vec![Step::Do(2, Action::Guid), work(3, 2000)]);
    let plan = plan([steps], &[(500, Cue::Terminate), (0, Cue::Restart)]);
    catches(Flaw::MixesRuns, Rule::MessagesAreForOneRun, &plan, calmly);
}

#[test]
fn rule_8_a_start_that_lies() {
    let plan = plan([work(2, 0)], &[(0, Cue::Start)]);
    catches(Flaw::AlwaysCreates, Rule::CallsTellTheTruth, &plan, calmly);
}

#[test]
fn rule_9_a_child_that_ends_without_an_answer() {
    for cue in [Cue::TerminateChild(3), Cue::PurgeChild(3)] {
        let program = Program::new(3, vec![wait(4, NEVER)]);
        let child = Step::Do(
            2,
            Action::Child {
                program,
                is_named: true,
            },
        );
        catches(
            Flaw::SilencesChildren,
            Rule::ChildrenAnswer,
            &plan([child], &[(0, cue)]),
            calmly,
        );
    }
}

#[test]
fn a_lock_that_keeps_nobody_out() {
    let section = (2..).zip([Action::Call(0), Action::Sleep(2000), Action::Call(0)]);
    let section = section.map(|(number, action)| Step::Do(number, action));
    let mut plan = plan([Step::Locked(vec![0], section.collect())], &[]);
    plan.roots.push(Root {
        program: Program::new(5, vec![Step::Do(6, Action::Call(0))]),
        script: vec![(1000, Cue::Start)],
    });
    catches(Flaw::IgnoresLocks, Rule::Meaning, &plan, calmly);
}
