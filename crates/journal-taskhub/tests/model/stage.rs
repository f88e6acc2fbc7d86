//! Plays a plan on a simulated hub, and collects the facts.

use std::{sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use journal_taskhub::{Hub, HubBuilder, InstanceState, Query};
use parking_lot::Mutex;
use tokio::{task::JoinHandle, time::sleep};

use super::{
    facts::{Call, End, Facts},
    generator::ENTITIES,
    program::{Cue, Plan, Program, RAISED},
    runner::{self, Ledger, Runs, ledger},
};
use crate::world::{LEASE, OBSERVER, Pid, World};

pub(crate) struct Stage {
    pub(crate) world: World,
    pub(crate) plan: Plan,
    pub(crate) runs: Runs,
    pub(crate) calls: Arc<Mutex<Vec<Call>>>,
}

impl Stage {
    pub(crate) fn new(world: World, plan: Plan) -> Self {
        let (runs, calls) = Default::default();
        Self {
            world,
            plan,
            runs,
            calls,
        }
    }

    pub(crate) fn hire(&mut self, settings: HubBuilder) -> Pid {
        let code = runner::code(&self.plan, &self.runs);
        self.world.start(settings.entity::<Ledger>(), Some(code))
    }

    /// Has a process carry out what is left of a root's script.
    pub(crate) fn direct(&mut self, root: usize, client: Pid) -> JoinHandle<()> {
        let (root, calls) = (self.plan.roots[root].clone(), Arc::clone(&self.calls));
        self.world.spawn(client, async move |hub| {
            let number = root.program.number;
            let done = calls.lock().iter().filter(|it| it.root == number).count();
            for (place, (pause, cue)) in root.script.iter().enumerate().skip(done) {
                sleep(Duration::from_millis(*pause)).await;
                let earlier = root.script[..place]
                    .iter()
                    .filter(|it| it.1 == *cue)
                    .count();
                send(&hub, &root.program, cue, earlier).await;
                calls.lock().push(Call {
                    root: number,
                    cue: cue.clone(),
                    may_be_lost: *cue == Cue::Event(RAISED.into()),
                });
            }
        })
    }

    /// Waits until nothing is left to do, or patience runs out.
    pub(crate) fn settle(&mut self) -> Facts {
        // Until it is taken over, a dead worker's partition shows what it last told.
        self.world.run(LEASE * 2);
        let mut calm = 0;
        self.world.reaches(|world| {
            world.run(LEASE / 2);
            calm = if world.call(OBSERVER, is_at_rest) {
                calm + 1
            } else {
                0
            };
            calm == 2
        });
        let mut facts = self.world.call(OBSERVER, observe);
        (facts.runs, facts.calls) = (self.runs.lock().clone(), self.calls.lock().clone());
        facts
    }
}

async fn send(hub: &Hub, program: &Program, cue: &Cue, earlier: usize) {
    let (id, data) = (&program.id(), earlier.to_string());
    let sent = match cue {
        Cue::Start => {
            hub.start_with_id(id, &program.orchestration(), runner::input(program))
                .await
        }
        Cue::Event(name) if name == RAISED => hub.raise_event(id, name, data).await,
        Cue::Event(name) => hub.enqueue_event(id, name, data).await,
        Cue::Cancel => hub.cancel(id, "by the script").await,
    };
    sent.unwrap();
}

async fn is_at_rest(hub: Hub) -> bool {
    let listed: Vec<_> = hub
        .list(Query::all().prefix("p"))
        .try_collect()
        .await
        .unwrap();
    let partitions = hub.partitions().await.unwrap();
    listed.iter().all(|it| it.state.is_finished())
        && partitions
            .iter()
            .all(|it| it.owner.is_some() && it.messages + it.activities == 0)
        && hub
            .queue_depths()
            .await
            .unwrap()
            .iter()
            .all(|it| it.messages == 0)
}

async fn observe(hub: Hub) -> Facts {
    let mut facts = Facts::default();
    let listed: Vec<_> = hub
        .list(Query::all().prefix("p"))
        .try_collect()
        .await
        .unwrap();
    for status in listed {
        let output = hub.output(&status.id).await.unwrap().unwrap_or_default();
        let is_error = status.state == InstanceState::Failed;
        let end = match serde_json::from_str(&output) {
            _ if !status.state.is_finished() => End::Unfinished(status.state.to_string()),
            Ok(log) => End::Returned { log, is_error },
            Err(_) if is_error && output.starts_with("canceled") => End::Stopped,
            Err(_) => End::Other(format!("{} with {output}", status.state)),
        };
        facts
            .ends
            .entry(status.orchestration)
            .or_default()
            .push(end);
    }
    for key in 0..ENTITIES {
        let state = hub.entity_state(&ledger(key)).await.unwrap();
        facts.ledgers.push(state.unwrap_or_default().0);
    }
    facts
}
