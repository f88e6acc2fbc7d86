//! Plans from seeds.

use fastrand::Rng;

use super::program::{Action, Cue, NEVER, Number, Plan, Program, RAISED, Root, Route, Step, Work};

pub(crate) const ENTITIES: u8 = 3;
/// More than a batch of messages.
const FAN_OUT: usize = 70;

struct Generator {
    rng: Rng,
    last: Number,
}

/// Where a step stands.
#[derive(Clone, Copy)]
struct Place {
    /// How many more levels of steps may lie within it.
    depth: u8,
    /// How many programs lie above it. Only a root gets events.
    generation: u8,
}

pub(crate) fn plan(seed: u64, roots: usize) -> Plan {
    let rng = Rng::with_seed(seed);
    let mut generator = Generator { rng, last: 0 };
    let roots = (0..roots).map(|_| generator.root()).collect();
    Plan { roots }
}

impl Generator {
    fn number(&mut self) -> Number {
        self.last += 1;
        self.last
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    fn millis(&mut self) -> u64 {
        let most = [1, 5, 30, 150][self.rng.usize(..4)];
        self.rng.u64(..most) * 10
    }

    fn root(&mut self) -> Root {
        let (program, mut cues) = match self.rng.u8(..12) {
            0 => self.restarted(),
            _ => self.scripted(),
        };
        cues.insert(0, Cue::Start);
        if self.one_in(4) {
            cues.push(
                [Cue::LateEvent, Cue::CancelNothing, Cue::Start][self.rng.usize(..3)].clone(),
            );
        }
        let script = cues.into_iter().map(|cue| (self.millis(), cue)).collect();
        Root { program, script }
    }

    fn scripted(&mut self) -> (Program, Vec<Cue>) {
        let mut program = self.program(0);
        // An event for every wait, so that it ends whichever way its races go.
        let mut cues = Vec::new();
        for (_, action) in program.actions() {
            if let Action::Wait(name) = action {
                cues.push(Cue::Event(name.clone()));
            }
        }
        self.rng.shuffle(&mut cues);
        if self.one_in(4) {
            let from = self.rng.usize(..=cues.len());
            cues.insert(self.rng.usize(from..=cues.len()), Cue::Resume);
            cues.insert(from, Cue::Suspend);
        }
        match self.rng.u8(..10) {
            kind @ 0..=2 => {
                let stop = if kind == 0 {
                    Cue::Terminate
                } else {
                    Cue::Cancel
                };
                cues.insert(self.rng.usize(..=cues.len()), stop);
                if self.rng.bool() {
                    program.executions.push(self.hang());
                }
            }
            kind @ (3 | 4) => {
                let child = Program::new(self.number(), vec![self.hang()]);
                cues.push(
                    [Cue::TerminateChild, Cue::PurgeChild][usize::from(kind - 3)](child.number)
                );
                let child = Action::Child {
                    program: child,
                    is_named: true,
                };
                program.executions.push(Step::Do(self.number(), child));
            }
            _ => {}
        }
        (program, cues)
    }

    /// Both runs ask for the same steps, and only the id that each draws tells them apart.
    fn restarted(&mut self) -> (Program, Vec<Cue>) {
        let mut steps = vec![Step::Do(self.number(), Action::Guid)];
        for _ in 0..3 {
            let work = Work::plain(self.millis());
            steps.push(Step::Do(self.number(), Action::Work(work)));
        }
        let program = Program::new(self.number(), vec![Step::Sequence(steps)]);
        (program, vec![Cue::Terminate, Cue::Restart])
    }

    fn hang(&mut self) -> Step {
        Step::Do(self.number(), Action::Wait(NEVER.into()))
    }

    fn program(&mut self, generation: u8) -> Program {
        let executions = [1, 1, 2, 3][self.rng.usize(..4 - usize::from(generation))];
        Program {
            number: self.number(),
            executions: (0..executions)
                .map(|_| self.execution(generation))
                .collect(),
            fails: self.one_in(6),
            compensation: self.one_in(3).then(|| self.number()),
        }
    }

    fn execution(&mut self, generation: u8) -> Step {
        let depth = [3, 1, 0][usize::from(generation)];
        let mut steps = vec![self.step(Place { depth, generation })];
        // Locks stand here, as nothing beside them may start a child or call another entity.
        if self.one_in(4) {
            steps.push(self.locked());
        }
        if generation == 0 && self.one_in(40) {
            let work = Action::Work(Work::plain(0));
            let fan = (0..FAN_OUT).map(|_| Step::Do(self.number(), work.clone()));
            steps.push(Step::Join(fan.collect()));
        }
        self.rng.shuffle(&mut steps);
        Step::Sequence(steps)
    }

    fn locked(&mut self) -> Step {
        let mut keys = Vec::from_iter(0..ENTITIES);
        self.rng.shuffle(&mut keys);
        keys.truncate(self.rng.usize(1..=keys.len()));
        let calls = || keys.iter().map(|key| Action::Call(*key));
        let actions = calls().chain([Action::Sleep(self.millis())]).chain(calls());
        let steps = actions.map(|it| Step::Do(self.number(), it)).collect();
        let locked = Step::Locked(keys, steps);
        if self.one_in(3) {
            let deadline = Step::Do(self.number(), Action::Timer(self.millis()));
            return Step::Race(vec![locked, deadline]);
        }
        locked
    }

    fn step(&mut self, place: Place) -> Step {
        if place.depth == 0 || (place.depth < 3 && self.one_in(3)) {
            return Step::Do(self.number(), self.action(place));
        }
        let depth = place.depth - 1;
        let (kind, count) = (self.rng.u8(..8), self.rng.usize(2..4));
        if kind == 0 && place.generation == 0 {
            let mut deadline = [self.wait(), Action::Timer(self.millis())];
            self.rng.shuffle(&mut deadline);
            return Step::Race(deadline.map(|it| Step::Do(self.number(), it)).into());
        }
        let count = count + usize::from(self.one_in(6) && kind > 2);
        let steps = (0..count).map(|_| self.step(Place { depth, ..place }));
        match kind {
            0..=2 => Step::Race(steps.collect()),
            3 | 4 => Step::Join(steps.collect()),
            _ => Step::Sequence(steps.collect()),
        }
    }

    fn wait(&mut self) -> Action {
        Action::Wait(["a", "b", RAISED][self.rng.usize(..3)].into())
    }

    fn action(&mut self, Place { generation, .. }: Place) -> Action {
        match self.rng.u8(..24) {
            0..=4 if generation == 0 => self.wait(),
            5..=7 => Action::Timer(self.millis()),
            8..=10 if generation < 2 => Action::Child {
                program: self.program(generation + 1),
                is_named: self.rng.bool(),
            },
            11 if generation < 2 => Action::Detach(self.program(generation + 1)),
            12 | 13 => Action::Call(self.rng.u8(..ENTITIES)),
            14 => Action::Signal(self.rng.u8(..ENTITIES)),
            15 => [Action::Now, Action::Guid][self.rng.usize(..2)].clone(),
            16 => Action::Swap,
            _ => Action::Work(self.work()),
        }
    }

    fn work(&mut self) -> Work {
        let route = match self.rng.u8(..8) {
            0 => Route::Tagged,
            1 => Route::Session,
            2 | 3 => Route::Retried {
                attempts: self.rng.u32(1..4),
                backoff: self.millis(),
                timeout: self.one_in(3).then(|| 10 + self.millis()),
            },
            _ => Route::Plain,
        };
        let failures = match route {
            Route::Retried { .. } => self.rng.usize(..4),
            _ => usize::from(self.one_in(5)),
        };
        Work {
            millis: self.millis() / 2,
            failures,
            route,
        }
    }
}
