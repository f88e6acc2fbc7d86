//! Runs a program as an orchestration.
//!
//! Stored hubs are replayed against this, so an action must go on asking for the same things.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use journal_taskhub::{
    Entity, EntityContext, EntityId,
    duroxide::{
        BackoffStrategy, OrchestrationContext, OrchestrationRegistry, RetryPolicy,
        runtime::registry::ActivityRegistry,
    },
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::program::{
    Action, CUT_SHORT, Entry, Number, Plan, Program, RAISED, Route, Run, Step, Work, digest, json,
};

/// Every run of an activity, in any process.
pub(crate) type Runs = Arc<Mutex<Vec<Run>>>;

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

pub(crate) fn code(plan: &Plan, runs: &Runs) -> (ActivityRegistry, OrchestrationRegistry) {
    let runs = Arc::clone(runs);
    let activities = ActivityRegistry::builder().register("Work", move |_, input: String| {
        let (number, view, millis, failures) = serde_json::from_str(&input).unwrap();
        let mut runs = runs.lock();
        let earlier = runs.iter().filter(|run| run.number == number).count();
        let result = match earlier < failures {
            true => Err(format!("<failure {number}.{earlier}>")),
            false => Ok(format!("<result {number}.{earlier}>")),
        };
        runs.push(Run {
            number,
            view,
            result: result.clone(),
        });
        sleep(Duration::from_millis(millis)).map(|()| result)
    });
    let mut orchestrations = OrchestrationRegistry::builder();
    for program in plan.programs() {
        orchestrations = orchestrations.register(program.orchestration(), execute);
    }
    (activities.build(), orchestrations.build())
}

async fn execute(context: OrchestrationContext, input: String) -> Result<String, String> {
    let (mut program, log): (Program, Vec<Entry>) = serde_json::from_str(&input).unwrap();
    let log = Mutex::new(log);
    let runner = Runner { context, log };
    runner.step(&program.executions.remove(0)).await;
    let log = runner.log.lock().clone();
    if !program.executions.is_empty() {
        return runner.context.continue_as_new(json(&(program, log))).await;
    }
    match program.fails {
        true => Err(json(&log)),
        false => Ok(json(&log)),
    }
}

struct Runner {
    context: OrchestrationContext,
    log: Mutex<Vec<Entry>>,
}

impl Runner {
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
                Step::Join(steps) => match &steps[..] {
                    [a, b] => _ = context.join2(run(a), run(b)).await,
                    [a, b, c @ Step::Do(..)] => _ = context.join3(run(a), run(b), run(c)).await,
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
            Action::Now => {
                let now = context.utc_now().await.unwrap();
                let now = now.duration_since(std::time::UNIX_EPOCH).unwrap();
                return now.as_millis().to_string();
            }
            Action::Guid => return context.new_guid().await.unwrap(),
            Action::Child { program, is_named } => return self.child(program, *is_named).await,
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

    async fn work(&self, number: Number, work: Work) -> String {
        let (context, view) = (&self.context, digest(&self.log.lock()));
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
                let mut policy =
                    RetryPolicy::new(attempts).with_backoff(BackoffStrategy::Fixed { delay });
                if let Some(timeout) = timeout {
                    policy = policy.with_timeout(Duration::from_millis(timeout));
                }
                context
                    .schedule_activity_with_retry("Work", input, policy)
                    .await
            }
        };
        match result {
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
            Err(_) => CUT_SHORT.into(),
        }
    }
}
