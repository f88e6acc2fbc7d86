//! Plans from seeds.

use fastrand::Rng;

use super::program::{Action, Cue, Number, Plan, Program, RAISED, Root, Route, Step, Work};

pub(crate) const ENTITIES: u8 = 3;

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
        let program = self.program(0);
        // An event for every wait, so that it ends whichever way its races go.
        let mut cues = Vec::new();
        for (_, action) in program.actions() {
            if let Action::Wait(name) = action {
                cues.push(Cue::Event(name.clone()));
            }
        }
        if self.one_in(5) {
            cues.push(Cue::Cancel);
        }
        self.rng.shuffle(&mut cues);
        cues.insert(0, Cue::Start);
        let script = cues.into_iter().map(|cue| (self.millis(), cue)).collect();
        Root { program, script }
    }

    fn program(&mut self, generation: u8) -> Program {
        let place = Place {
            depth: [3, 1, 0][usize::from(generation)],
            generation,
        };
        let executions = [1, 1, 2, 3][self.rng.usize(..4 - usize::from(generation))];
        Program {
            number: self.number(),
            executions: (0..executions).map(|_| self.step(place)).collect(),
            fails: self.one_in(6),
        }
    }

    fn step(&mut self, place: Place) -> Step {
        if place.depth == 0 || (place.depth < 3 && self.one_in(3)) {
            return Step::Do(self.number(), self.action(place));
        }
        let depth = place.depth - 1;
        let (kind, count) = (self.rng.u8(..8), self.rng.usize(2..4));
        if kind == 0 && place.generation == 0 {
            let mut deadline = [self.wait(), Action::Sleep(self.millis())];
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
            5..=7 => Action::Sleep(self.millis()),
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
