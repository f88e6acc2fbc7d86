//! A workflow that uses every part of the hub, and whose right result follows from its number.
//! The `hub` trial of the torture run shares this file and the audit.

use std::{sync::Arc, time::Duration};

use journal_taskhub::{
    ActivityRegistry, Entity, EntityContext, EntityId, Hub, OrchestrationContext,
    OrchestrationRegistry,
};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

pub(crate) const TILLS: u64 = 5;
const ACTIVITY_TIME: Duration = Duration::from_millis(20);
const LARGE_BYTES: usize = 60_000;

/// Counts the orders that pay into it, and tells each its place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Till {
    pub(crate) payments: u64,
    pub(crate) sum: u64,
}

impl Entity for Till {
    const NAME: &str = "till";
    type Operation = u64;
    type Reply = u64;

    fn apply(&mut self, amount: u64, _: &mut EntityContext) -> Result<u64, String> {
        (self.payments, self.sum) = (self.payments + 1, self.sum + amount);
        Ok(self.payments)
    }
}

/// An order's output.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// Differs on every run of the activity that draws it, so it shows which run counted.
    pub(crate) ticket: String,
    pub(crate) digests: Vec<u64>,
    /// As they arrived.
    pub(crate) events: Vec<String>,
    pub(crate) place: Option<u64>,
}

/// One order, and what it is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Order(pub(crate) u64);

impl Order {
    pub(crate) fn id(self) -> String {
        format!("order-{}", self.0)
    }

    /// The input of each sub-orchestration.
    pub(crate) fn parts(self) -> Vec<String> {
        let mut rng = fastrand::Rng::with_seed(self.0);
        let first = if self.0 % 19 == 1 { LARGE_BYTES } else { 20 };
        let lengths = [Some(first), (self.0 % 4 == 1).then_some(20)];
        let text = |length| (0..length).map(|_| rng.alphanumeric()).collect();
        lengths.into_iter().flatten().map(text).collect()
    }

    pub(crate) fn events(self) -> Vec<String> {
        let count = [0, 3, 0, 1, 0, 0][self.0 as usize % 6];
        (0..count).map(|index| format!("event {index}")).collect()
    }

    pub(crate) fn till(self) -> Option<u64> {
        (self.0 % 3 == 1).then_some(self.0 % TILLS)
    }

    pub(crate) fn executions(self) -> u64 {
        if self.0 % 5 == 1 { 2 } else { 1 }
    }

    /// Starts it and sends its events, until each is accepted. Says whether any call had to be
    /// repeated. An event's id makes it count once, however often it is sent.
    pub(crate) async fn place(self, hub: &Hub) -> bool {
        let (id, input, mut was_resent) = (self.id(), self.0.to_string(), false);
        while hub.start_with_id(&id, "Order", &input).await.is_err() {
            was_resent = true;
            sleep(ACTIVITY_TIME).await;
        }
        for event in self.events() {
            while hub
                .raise_event_with_id(&id, "events", &event, &event)
                .await
                .is_err()
            {
                was_resent = true;
                sleep(ACTIVITY_TIME).await;
            }
        }
        was_resent
    }
}

pub(crate) fn till(number: u64) -> EntityId<Till> {
    EntityId::new(number.to_string())
}

pub(crate) fn reversed(text: &str) -> String {
    let mut bytes = text.as_bytes().to_vec();
    bytes.reverse();
    String::from_utf8_lossy(&bytes).into()
}

pub(crate) fn digest(text: &str) -> u64 {
    let mix = |hash: u64, byte| hash.wrapping_mul(31).wrapping_add(u64::from(byte));
    text.bytes().fold(0, mix)
}

/// `witness` hears `<order's id> <ticket>` whenever a ticket is acted on.
pub(crate) fn code(
    witness: impl Fn(String) + Send + Sync + 'static,
) -> (ActivityRegistry, OrchestrationRegistry) {
    let witness = Arc::new(witness);
    let activities = ActivityRegistry::builder()
        .register("Draw", |_, _| async {
            sleep(ACTIVITY_TIME).await;
            Ok(fastrand::u64(..).to_string())
        })
        .register("Redeem", move |_, claim| {
            witness(claim);
            async { Ok(String::new()) }
        })
        .register("Reverse", |_, text: String| async move {
            sleep(ACTIVITY_TIME).await;
            Ok(reversed(&text))
        });
    let orchestrations = OrchestrationRegistry::builder()
        .register("Order", fulfil)
        .register("Part", |context: OrchestrationContext, text| async move {
            context.schedule_activity("Reverse", text).await
        });
    (activities.build(), orchestrations.build())
}

async fn fulfil(context: OrchestrationContext, input: String) -> Result<String, String> {
    let order = Order(input.parse().map_err(|_| "not a number")?);
    if context.execution_id() < order.executions() {
        return context.continue_as_new(input).await;
    }
    let ticket = context.schedule_activity("Draw", "").await?;
    let claim = format!("{} {ticket}", order.id());
    let redemption = match order.0 % 7 {
        1 => context.schedule_activity_on_session("Redeem", claim, (order.0 % 3).to_string()),
        2 => context.schedule_activity("Redeem", claim).with_tag("rare"),
        _ => context.schedule_activity("Redeem", claim),
    };
    redemption.await?;

    let parts = order.parts().into_iter();
    let parts = parts.map(|text| context.schedule_sub_orchestration("Part", text));
    let parts = context.join(parts.collect()).await.into_iter();
    let digests = parts.map(|part| Ok(digest(&part?)));
    let digests = digests.collect::<Result<_, String>>()?;

    if order.0 % 4 == 1 {
        context.schedule_timer(Duration::from_millis(300)).await;
    }
    let mut events = Vec::new();
    while !order.events().iter().all(|event| events.contains(event)) {
        events.push(context.dequeue_event("events").await);
    }
    let place = match order.till() {
        Some(number) => Some(till(number).call(&context, &order.0).await?),
        None => None,
    };
    let receipt = Receipt {
        ticket,
        digests,
        events,
        place,
    };
    serde_json::to_string(&receipt).map_err(|error| error.to_string())
}
