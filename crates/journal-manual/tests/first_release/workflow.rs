//! The order workflow, its activities, and the entity that counts sales.

use std::time::Duration;

use journal_taskhub::{
    ActivityContext, ActivityRegistry, Either2, Entity, EntityContext, EntityId,
    OrchestrationContext, OrchestrationRegistry,
};
use serde::{Deserialize, Serialize};

pub(crate) const AWAITING_APPROVAL: &str = "awaiting approval";
const COOLING_OFF: Duration = Duration::from_millis(500);
const APPROVAL_DEADLINE: Duration = Duration::from_secs(24 * 60 * 60);

/// How many items have been sold.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sales(usize);

impl Entity for Sales {
    const NAME: &str = "sales";
    type Operation = usize;
    type Reply = usize;

    fn apply(&mut self, items: usize, _: &mut EntityContext) -> Result<usize, String> {
        self.0 += items;
        Ok(self.0)
    }
}

/// This is replayed from the start on every turn, so all that it does goes through `context`.
async fn order(context: OrchestrationContext, items: String) -> Result<String, String> {
    let for_each_item = async |activity| {
        let calls = items
            .split(',')
            .map(|item| context.schedule_activity(activity, item));
        let results = context.join(Vec::from_iter(calls)).await;
        results.into_iter().collect::<Result<Vec<_>, _>>()
    };
    let reserved = for_each_item("Reserve").await?;
    context.schedule_timer(COOLING_OFF).await;

    context.set_custom_status(AWAITING_APPROVAL);
    let approval = context.dequeue_event("approval");
    let answer = context
        .select2(approval, context.schedule_timer(APPROVAL_DEADLINE))
        .await;
    context.reset_custom_status();
    if !matches!(answer, Either2::First(answer) if answer == "yes") {
        for_each_item("Release").await?;
        return Ok("not approved".into());
    }

    let shipped = context
        .schedule_activity("Ship", reserved.join(", "))
        .await?;
    let sold = EntityId::<Sales>::new("shop")
        .call(&context, &reserved.len())
        .await?;
    Ok(format!("shipped {shipped}; {sold} items sold in all"))
}

pub(crate) fn orchestrations() -> OrchestrationRegistry {
    OrchestrationRegistry::builder()
        .register("Order", order)
        .build()
}

/// An activity runs again if its process dies before the result is stored, so a real one would hand
/// the order's id to the warehouse as an idempotency key.
pub(crate) fn activities() -> ActivityRegistry {
    let mut registry = ActivityRegistry::builder();
    for name in ["Reserve", "Release", "Ship"] {
        registry = registry.register(
            name,
            move |context: ActivityContext, what: String| async move {
                println!("{}: {name} {what}", context.instance_id());
                tokio::time::sleep(Duration::from_millis(200)).await;
                Ok(what)
            },
        );
    }
    registry.build()
}
