//! What must be true of a hub once its [orders](super::orders) have run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    time::Duration,
};

use futures_util::TryStreamExt;
use journal_conformance::history::Breach;
use journal_taskhub::{EventKind, HistoryEvent, Hub, InstanceState, Query, Result};
use tokio::time::{Instant, sleep, timeout};

use super::orders::{Order, Receipt, TILLS, Till, digest, reversed, till};

const LOOK_AGAIN: Duration = Duration::from_millis(250);

type Findings = Vec<(Breach, String)>;

#[derive(Default)]
pub(crate) struct Audit {
    pub(crate) findings: Findings,
    /// `None` if it has no result.
    receipts: BTreeMap<Order, Option<Receipt>>,
    /// The orders and their sub-orchestrations, unless they have been purged.
    instances: BTreeSet<String>,
}

impl Audit {
    /// Waits for one order to finish, and goes through its result and histories.
    pub(crate) async fn of_order(hub: &Hub, order: Order, patience: Duration) -> Self {
        let mut audit = Self::default();
        audit.receipts.insert(order, None);
        match timeout(patience, audit.inspect(hub, order)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => audit.found(Breach::Lost, &order.id(), error),
            Err(_) => audit.found(Breach::Lost, &order.id(), "it never finished"),
        }
        audit
    }

    /// From now on its instances must not exist.
    #[allow(dead_code, reason = "only the simulation purges")]
    pub(crate) fn note_purge(&mut self) {
        self.instances.clear();
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.receipts.extend(other.receipts);
        self.instances.extend(other.instances);
    }

    /// Checks what spans the orders. `witnessed` is all that the workers' witnesses heard.
    pub(crate) async fn close(
        mut self,
        hub: &Hub,
        witnessed: &[String],
        patience: Duration,
    ) -> Findings {
        let mut unseen = BTreeSet::new();
        let mut places = BTreeSet::new();
        for (order, receipt) in std::mem::take(&mut self.receipts) {
            if let Some(receipt) = &receipt {
                unseen.insert(format!("{} {}", order.id(), receipt.ticket));
                if let Some(place) = order.till().zip(receipt.place)
                    && !places.insert(place)
                {
                    self.found(
                        Breach::Lost,
                        &order.id(),
                        "another has its place at the till",
                    );
                }
            }
            self.receipts.insert(order, receipt);
        }
        let witnessed = BTreeSet::from_iter(witnessed.iter().cloned());
        // An order without a result has been reported, and has no ticket to compare.
        if self.receipts.values().all(Option::is_some) {
            for claim in witnessed.difference(&unseen) {
                self.found(Breach::FalseOutcome, claim, "acted on, but in no history");
            }
        }
        for claim in unseen.difference(&witnessed) {
            self.found(Breach::FalseOutcome, claim, "recorded, but never acted on");
        }

        let give_up = Instant::now() + patience;
        loop {
            let leftovers = self.leftovers(hub).await;
            let leftovers = leftovers.unwrap_or_else(|e| vec![(Breach::Lost, e.to_string())]);
            if leftovers.is_empty() || Instant::now() >= give_up {
                self.findings.extend(leftovers);
                return self.findings;
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    fn found(&mut self, breach: Breach, id: &str, fault: impl Display) {
        self.findings.push((breach, format!("{id}: {fault}")));
    }

    async fn inspect(&mut self, hub: &Hub, order: Order) -> Result<()> {
        let id = order.id();
        let history = self.inspect_instance(hub, &id, order.executions()).await?;
        let is_unread = |it: &HistoryEvent| matches!(it.kind, EventKind::EventsUnread { .. });
        if history.iter().any(is_unread) {
            self.found(Breach::Duplicated, &id, "it had events to spare");
        }
        for event in history {
            if let EventKind::SubOrchestrationScheduled { name, instance, .. } = event.kind
                && name == "Part"
            {
                self.inspect_instance(hub, &instance, 1).await?;
            }
        }
        let output = hub.output(&id).await?.unwrap_or_default();
        let Ok(receipt) = serde_json::from_str::<Receipt>(&output) else {
            self.found(Breach::FalseOutcome, &id, format!("it ended with {output}"));
            return Ok(());
        };
        let digests = order.parts().into_iter().map(|p| digest(&reversed(&p)));
        if !digests.eq(receipt.digests.iter().copied()) {
            self.found(Breach::FalseOutcome, &id, "its result is wrong");
        }
        if let Some(breach) = flaw_of_events(order, &receipt.events) {
            self.found(breach, &id, format!("it received {:?}", receipt.events));
        }
        self.receipts.insert(order, Some(receipt));
        Ok(())
    }

    /// Returns the history of the last execution.
    async fn inspect_instance(
        &mut self,
        hub: &Hub,
        id: &str,
        last: u64,
    ) -> Result<Vec<HistoryEvent>> {
        self.instances.insert(id.to_owned());
        let state = hub.wait(id).await?.state;
        let mut history = Vec::new();
        for execution in 1..=last {
            history = hub.history(id, Some(execution)).await?;
            if let Some((breach, fault)) = flaw_of(&history) {
                self.found(breach, id, format!("execution {execution} {fault}"));
            }
        }
        let has_completed = history
            .iter()
            .any(|event| matches!(event.kind, EventKind::OrchestrationCompleted { .. }));
        if state != InstanceState::Completed || !has_completed {
            self.found(Breach::FalseOutcome, id, "it did not complete");
        }
        Ok(history)
    }

    /// What is amiss now, but may only be waiting for an owner to catch up.
    async fn leftovers(&self, hub: &Hub) -> Result<Findings> {
        let mut rest = Self::default();
        for number in 0..TILLS {
            let payers = self.receipts.keys().filter(|it| it.till() == Some(number));
            let right = Till {
                payments: payers.clone().count() as u64,
                sum: payers.map(|order| order.0).sum(),
            };
            let found = hub.entity_state(&till(number)).await?.unwrap_or_default();
            if found != right {
                let breach = match found.payments > right.payments {
                    true => Breach::Duplicated,
                    false => Breach::Lost,
                };
                let fault = format!("{found:?} should be {right:?}");
                rest.found(breach, till(number).instance_id(), fault);
            }
        }
        let mut unlisted = self.instances.clone();
        for status in hub
            .list(Query::all().prefix("order-"))
            .try_collect::<Vec<_>>()
            .await?
        {
            if !unlisted.remove(&status.id) || !status.state.is_finished() {
                let fault = format!("it should not be listed as {}", status.state);
                rest.found(Breach::FalseOutcome, &status.id, fault);
            }
        }
        for id in unlisted {
            rest.found(Breach::Lost, &id, "it is not listed");
        }
        for parked in hub.parked().await? {
            let id = parked.instance.unwrap_or(parked.id);
            rest.found(Breach::Lost, &id, format!("parked: {}", parked.reason));
        }
        for it in hub.partitions().await? {
            if it.owner.is_none() || it.messages + it.timers + it.activities > 0 {
                rest.found(Breach::Lost, "never at rest", format!("{it:?}"));
            }
        }
        for it in hub.queue_depths().await? {
            if it.messages > 0 {
                rest.found(Breach::Lost, "never emptied", format!("{it:?}"));
            }
        }
        Ok(rest.findings)
    }
}

/// Every event arrives once, and in order.
fn flaw_of_events(order: Order, received: &[String]) -> Option<Breach> {
    let sent = order.events();
    if sent.iter().any(|event| !received.contains(event)) {
        Some(Breach::Lost)
    } else if received.len() > sent.len() {
        Some(Breach::Duplicated)
    } else {
        (received != sent).then_some(Breach::FalseOutcome)
    }
}

/// A finished execution has one start and one end. It asked for each task once, with no gap in
/// their numbers, and has one answer to each.
pub(crate) fn flaw_of(history: &[HistoryEvent]) -> Option<(Breach, String)> {
    let count =
        |is_it: &dyn Fn(&EventKind) -> bool| history.iter().filter(|it| is_it(&it.kind)).count();
    let mut counts = vec![
        count(&|kind| matches!(kind, EventKind::OrchestrationStarted { .. })),
        count(&EventKind::is_terminal),
    ];
    let tasks = history
        .iter()
        .filter_map(|it| it.kind.begins().or(it.kind.answers()));
    for task in 1..=tasks.max().unwrap_or(0) {
        counts.push(count(&|kind| kind.begins() == Some(task)));
        counts.push(count(&|kind| kind.answers() == Some(task)));
    }
    let count = counts.into_iter().find(|count| *count != 1)?;
    Some(match count {
        0 => (
            Breach::Lost,
            "lacks a start, an end, a task or an answer".into(),
        ),
        _ => (
            Breach::Duplicated,
            "repeats a start, an end, a task or an answer".into(),
        ),
    })
}
