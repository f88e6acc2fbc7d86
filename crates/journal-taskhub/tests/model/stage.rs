//! Plays a plan on a simulated hub, and collects the facts.

use std::{sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use journal_taskhub::{
    EventKind, History, Hub, HubBuilder, InstanceState, InstanceStatus, OrchestrationRegistry,
    Query, testing::replay,
};
use parking_lot::Mutex;
use tokio::{task::JoinHandle, time::sleep};

use super::{
    client::Client,
    facts::{Call, End, Facts},
    flaw::Flaw,
    generator::ENTITIES,
    program::Plan,
    runner::{self, Deploy, Ledger, ledger},
};
use crate::world::{LEASE, OBSERVER, Pid, World};

pub(crate) struct Stage {
    pub(crate) world: World,
    pub(crate) plan: Plan,
    /// What the workers and clients have noted so far.
    pub(crate) noted: Arc<Mutex<Facts>>,
    pub(crate) flaw: Option<Flaw>,
    scripts: Vec<JoinHandle<()>>,
}

impl Stage {
    pub(crate) fn new(world: World, plan: Plan) -> Self {
        Self {
            world,
            plan,
            noted: Arc::default(),
            flaw: None,
            scripts: Vec::new(),
        }
    }

    pub(crate) fn hire(&mut self, settings: HubBuilder, deploy: Deploy) -> Pid {
        let code = runner::code(&self.plan, &self.noted, deploy, self.flaw);
        self.world.start(settings.entity::<Ledger>(), Some(code))
    }

    /// Has a process carry out what is left of a root's script.
    pub(crate) fn direct(&mut self, root: usize, client: Pid) {
        let (root, noted) = (self.plan.roots[root].clone(), Arc::clone(&self.noted));
        let (clock, flaw, number) = (self.world.time.clock(), self.flaw, root.program.number);
        let done = noted
            .lock()
            .calls
            .iter()
            .filter(|it| it.root == number)
            .count();
        self.scripts
            .push(self.world.spawn(client, async move |hub| {
                let client = Client {
                    hub,
                    clock,
                    root: root.program,
                    flaw,
                };
                for (place, (pause, cue)) in root.script.iter().enumerate().skip(done) {
                    sleep(Duration::from_millis(*pause)).await;
                    let earlier = root.script[..place].iter().filter(|it| it.1 == *cue);
                    let reply = Some(client.carry_out(cue, earlier.count()).await);
                    noted.lock().calls.push(Call {
                        root: number,
                        cue: cue.clone(),
                        may_be_lost: false,
                        reply,
                    });
                }
            }));
    }

    pub(crate) fn direct_all(&mut self, client: Pid) {
        (0..self.plan.roots.len()).for_each(|root| self.direct(root, client));
    }

    /// Waits until nothing is left to do. If patience runs out, the facts show what is stuck.
    pub(crate) fn settle(&mut self) -> Facts {
        // Until it is taken over, a dead worker's partition shows what it last told.
        self.world.run(LEASE * 2);
        let mut calm = 0;
        self.world.reaches(|world| {
            world.run(LEASE / 2);
            let is_over = self.scripts.iter().all(JoinHandle::is_finished);
            calm = if is_over && world.call(OBSERVER, is_at_rest) {
                calm + 1
            } else {
                0
            };
            calm == 2
        });
        let noted = self.noted.lock().clone();
        let in_replay = Arc::new(Mutex::new(noted.clone()));
        in_replay.lock().returned.clear();
        let (_, code) = runner::code(&self.plan, &in_replay, Deploy::Good, self.flaw);
        let mut facts = self.world.call(OBSERVER, |hub| observe(hub, code, noted));
        facts.returned = in_replay.lock().returned.clone();
        facts
    }
}

async fn listing(hub: &Hub) -> Vec<InstanceStatus> {
    hub.list(Query::all().prefix("p"))
        .try_collect()
        .await
        .unwrap()
}

async fn is_at_rest(hub: Hub) -> bool {
    let partitions = hub.partitions().await.unwrap();
    partitions
        .iter()
        .all(|it| it.owner.is_some() && it.messages + it.activities == 0)
        && listing(&hub).await.iter().all(|it| it.state.is_finished())
        && hub
            .queue_depths()
            .await
            .unwrap()
            .iter()
            .all(|it| it.messages == 0)
}

fn is_all_of_format_1(history: &History) -> bool {
    let mut kinds = history.events.iter().map(|event| &event.kind);
    matches!(
        kinds.next(),
        Some(EventKind::OrchestrationStarted { format_1: true, .. })
    ) && !kinds.any(|kind| matches!(kind, EventKind::Upgraded {}))
}

async fn observe(hub: Hub, code: OrchestrationRegistry, mut facts: Facts) -> Facts {
    for status in listing(&hub).await {
        for execution in hub.executions(&status.id).await.unwrap() {
            let mut history = hub.export(&status.id, Some(execution)).await.unwrap();
            if is_all_of_format_1(&history) {
                // The release kept no record of the key-values that an ended execution began with.
                let swapped = history.custom_status.clone();
                history.values.extend(swapped.map(|it| ("key".into(), it)));
            }
            let refusal = replay(&code, &history).err();
            facts.unreplayable.extend(refusal.map(|it| it.to_string()));
        }
        let output = hub.output(&status.id).await.unwrap().unwrap_or_default();
        let is_error = status.state == InstanceState::Failed;
        let end = match (status.state, serde_json::from_str(&output)) {
            (InstanceState::Cancelled, _) => End::Cancelled,
            (InstanceState::Terminated, _) => End::Terminated,
            (state, _) if !state.is_finished() => {
                eprintln!("{status:?}");
                End::Unfinished(state.to_string())
            }
            (_, Ok(log)) => End::Returned { log, is_error },
            // As the first release recorded it.
            _ if facts.is_upgraded && output.starts_with("canceled: ") => End::Cancelled,
            _ => End::Failed(output),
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
    let parked = hub.parked().await.unwrap();
    facts.parked = parked.iter().map(|it| format!("{it:?}")).collect();
    facts
}
