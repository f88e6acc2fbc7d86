//! Runs a program as an orchestration.
//!
//! Stored hubs are replayed against this, so an action must go on asking for the same things.

use std::{future::pending, panic::resume_unwind, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use journal_taskhub::{
    ActivityRegistry, BackoffStrategy, Either2, Entity, EntityContext, EntityId, Lockable,
    OrchestrationContext, OrchestrationRegistry, RetryPolicy,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{
    facts::Facts,
    flaw::Flaw,
    program::{
        Action, CUT_SHORT, Entry, Number, Plan, Program, RAISED, Route, Run, Step, Work, digest,
        json, millis,
    },
};

/// Which orchestrations a worker has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deploy {
    Good,
    Missing,
    Panicking,
}

/// Lists the actions that reached it, and tells each its place.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger(pub(crate) Vec<Number>);

impl Entity for Ledger {
    const NAME: &str = "ledger";
    type Operation = Number;
    type Reply = usize;

    fn apply(&mut self, number: Number, _: &mut EntityContext) -> Result<usize, String> {
        self.0.push(number);
        Ok(self.0.len() - 1)
    }
}

pub(crate) fn ledger(key: u8) -> EntityId<Ledger> {
    EntityId::new(key.to_string())
}

pub(crate) fn input(program: &Program) -> String {
    json(&(program, [(); 0]))
}

pub(crate) fn code(
    plan: &Plan,
    noted: &Arc<Mutex<Facts>>,
    deploy: Deploy,
    flaw: Option<Flaw>,
) -> (ActivityRegistry, OrchestrationRegistry) {
    let facts = Arc::clone(noted);
    let activities = ActivityRegistry::builder().register("Work", move |_, input: String| {
        let (number, view, millis, failures) = serde_json::from_str(&input).unwrap();
        let mut facts = facts.lock();
        let earlier = facts.runs_of(number).count();
        let result = match earlier < failures {
            true => Err(format!("<failure {number}.{earlier}>")),
            false => Ok(format!("<result {number}.{earlier}>")),
        };
        facts.runs.push(Run {
            number,
            view,
            result: result.clone(),
        });
        sleep(Duration::from_millis(millis)).map(|()| result)
    });
    let mut orchestrations = OrchestrationRegistry::builder();
    for program in plan.programs().filter(|_| deploy != Deploy::Missing) {
        let noted = Arc::clone(noted);
        let execute = move |context, input: String| {
            let (program, log): (Program, _) = serde_json::from_str(&input).unwrap();
            let (log, noted) = (Mutex::new(log), Arc::clone(&noted));
            Runner {
                context,
                log,
                noted,
                flaw,
            }
            .execute(program, deploy)
        };
        orchestrations = orchestrations.register(program.orchestration(), execute);
    }
    (activities.build(), orchestrations.build())
}

struct Runner {
    context: OrchestrationContext,
    log: Mutex<Vec<Entry>>,
    noted: Arc<Mutex<Facts>>,
    flaw: Option<Flaw>,
}

impl Runner {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    async fn execute(self, mut program: Program, deploy: Deploy) -> Result<String, String> {
        match deploy {
            Deploy::Good => *self.noted.lock().entries.entry(program.number).or_default() += 1,
            _ if self.has(Flaw::FailsOnBadCode) => return Err("the code does not fit".into()),
            // Unlike `panic!`, this prints nothing.
            _ => resume_unwind(Box::new("a bad deploy")),
        }
        let (context, body) = (&self.context, program.executions.remove(0));
        match program.compensation {
            None => self.step(&body).await,
            Some(number) => {
                let race = context.select2(context.cancelled(), self.step(&body));
                if let Either2::First(_) = race.await {
                    return Ok(self.work(number, Work::plain(20)).await);
                }
            }
        }
        let log = self.log.lock().clone();
        if !program.executions.is_empty() {
            if self.has(Flaw::LosesCarriedEvent) {
                context.dequeue_event("a").await;
            }
            return context.continue_as_new(json(&(program, log))).await;
        }
        self.noted
            .lock()
            .returned
            .insert(program.number, log.clone());
        match program.fails {
            true => Err(json(&log)),
            false => Ok(json(&log)),
        }
    }

    fn step<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, ()> {
        let (context, run) = (&self.context, |step| self.step(step));
        Box::pin(async move {
            match step {
                Step::Do(number, action) => {
                    self.log.lock().push(Entry::Began(*number));
                    let value = self.act(*number, action).await;
                    self.log.lock().push(Entry::Ended(*number, value));
                }
                Step::Sequence(steps) => {
                    for step in steps {
                        run(step).await;
                    }
                }
                Step::Locked(keys, steps) => {
                    let ledgers = Vec::from_iter(keys.iter().map(|key| ledger(*key)));
                    let ledgers = Vec::from_iter(ledgers.iter().map(|it| it as &dyn Lockable));
                    let _guard = match self.has(Flaw::IgnoresLocks) {
                        true => None,
                        false => Some(context.lock_entities(&ledgers).await.unwrap()),
                    };
                    for step in steps {
                        run(step).await;
                    }
                }
                Step::Join(steps) if steps.len() > 50 && self.has(Flaw::ChokesOnFanOut) => {
                    pending().await
                }
                Step::Join(steps) => match &steps[..] {
                    [a, b] => _ = context.join2(run(a), run(b)).await,
                    [a, b, c @ Step::Do(..)] => _ = context.join3(run(a), run(b), run(c)).await,
                    // Wakers decide what this polls, where the context's join is the hub's own.
                    _ if steps.len() > 50 => {
                        _ = futures_util::future::join_all(steps.iter().map(run)).await
                    }
                    _ => _ = context.join(steps.iter().map(run).collect()).await,
                },
                Step::Race(steps) => match &steps[..] {
                    [a, b] => _ = context.select2(run(a), run(b)).await,
                    [a, b, c] => _ = context.select3(run(a), run(b), run(c)).await,
                    _ => panic!("a race is of two or three"),
                },
            }
        })
    }

    async fn act(&self, number: Number, action: &Action) -> String {
        let context = &self.context;
        match action {
            Action::Work(work) => return self.work(number, *work).await,
            Action::Sleep(millis) => context.schedule_timer(Duration::from_millis(*millis)).await,
            Action::Wait(name) if name == RAISED => return context.schedule_wait(name).await,
            Action::Wait(name) => return context.dequeue_event(name).await,
            Action::Timer(delay) => {
                let due = self.now().await + delay;
                self.log.lock().push(Entry::Due(number, due));
                context.schedule_timer(Duration::from_millis(*delay)).await;
                return self.now().await.to_string();
            }
            Action::Now => return self.now().await.to_string(),
            Action::Guid if self.has(Flaw::ReplaysDifferently) => {
                return format!("{:032x}", fastrand::u128(..));
            }
            Action::Guid => return context.new_guid().await.unwrap(),
            Action::Child { program, is_named } => return self.child(program, *is_named).await,
            Action::Detach(_) if self.has(Flaw::LosesDetachedStart) => {}
            Action::Detach(program) => {
                context.schedule_orchestration(
                    program.orchestration(),
                    program.id(),
                    input(program),
                );
            }
            Action::Call(key) => {
                let place = ledger(*key).call(context, &number).await;
                return place.map_or_else(|error| error, |place| place.to_string());
            }
            Action::Signal(key) => ledger(*key).signal(context, &number).unwrap(),
            Action::Swap => {
                let before = [context.get_kv_value("key"), context.get_custom_status()];
                context.set_kv_value("key", number.to_string());
                context.set_custom_status(number.to_string());
                return before.map(Option::unwrap_or_default).join(" ");
            }
        }
        String::new()
    }

    async fn now(&self) -> u64 {
        millis(self.context.utc_now().await.unwrap())
    }

    async fn work(&self, number: Number, work: Work) -> String {
        let (context, view) = (&self.context, digest(&self.log.lock()));
        // A replay that asked for something else would only block.
        let first = self.noted.lock().runs_of(number).next().cloned();
        let view = first
            .filter(|_| self.has(Flaw::ReplaysDifferently))
            .map_or(view, |run| run.view);
        let input = json(&(number, view, work.millis, work.failures));
        let result = match work.route {
            Route::Plain => context.schedule_activity("Work", input).await,
            Route::Tagged => {
                context
                    .schedule_activity("Work", input)
                    .with_tag("rare")
                    .await
            }
            Route::Session => {
                context
                    .schedule_activity_on_session("Work", input, "s")
                    .await
            }
            Route::Retried {
                attempts,
                backoff,
                timeout,
            } => {
                let delay = Duration::from_millis(backoff);
                let mut policy = RetryPolicy::new(attempts)
                    .with_backoff(BackoffStrategy::Fixed { delay })
                    .with_jitter(0.0);
                if let Some(timeout) = timeout {
                    policy = policy.with_timeout(Duration::from_millis(timeout));
                }
                context
                    .schedule_activity_with_retry("Work", input, policy)
                    .await
            }
        };
        let first = || {
            self.noted
                .lock()
                .runs_of(number)
                .next()
                .unwrap()
                .result
                .clone()
        };
        match if self.has(Flaw::MixesRuns) {
            first()
        } else {
            result
        } {
            Ok(result) => format!("ok {result}"),
            Err(error) if error.starts_with("<failure") => format!("error {error}"),
            Err(_) => CUT_SHORT.into(),
        }
    }

    async fn child(&self, program: &Program, is_named: bool) -> String {
        let (context, name, input) = (&self.context, program.orchestration(), input(program));
        let result = match is_named {
            true => {
                context
                    .schedule_sub_orchestration_with_id(name, program.id(), input)
                    .await
            }
            false => context.schedule_sub_orchestration(name, input).await,
        };
        let word = if result.is_ok() { "ok" } else { "error" };
        match serde_json::from_str::<Vec<Entry>>(&result.unwrap_or_else(|error| error)) {
            Ok(log) => format!("{word} {}", digest(&log)),
            Err(_) if self.has(Flaw::SilencesChildren) => pending().await,
            Err(_) => CUT_SHORT.into(),
        }
    }
}
