//! The order workflow, its activities, and the entity that counts sales.

use std::time::Duration;

use journal_taskhub::{
    Activity, ActivityContext, ActivityRegistry, Either2, Entity, EntityContext, EntityId, Event,
    Orchestration, OrchestrationContext, OrchestrationRegistry,
};
use serde::{Deserialize, Serialize};

pub(crate) const ORDER: Orchestration<Vec<String>, String> = Orchestration::new("Order");
pub(crate) const APPROVAL: Event<bool> = Event::new("approval");
const RESERVE: Activity<String, ()> = Activity::new("Reserve");
const RELEASE: Activity<String, ()> = Activity::new("Release");
const SHIP: Activity<Vec<String>, ()> = Activity::new("Ship");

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

/// This is replayed from the start after a restart, so all that it does goes through `context`.
async fn order(context: OrchestrationContext, items: Vec<String>) -> Result<String, String> {
    for_each(&context, RESERVE, &items).await?;
    context.schedule_timer(COOLING_OFF).await;

    context.set_custom_status(AWAITING_APPROVAL);
    let approval = context.schedule_wait(APPROVAL);
    let answer = context
        .select2(approval, context.schedule_timer(APPROVAL_DEADLINE))
        .await;
    context.reset_custom_status();
    if answer != Either2::First(Ok(true)) {
        for_each(&context, RELEASE, &items).await?;
        return Ok("not approved".into());
    }

    context.schedule_activity(SHIP, &items).await?;
    let sold = EntityId::<Sales>::new("shop")
        .call(&context, &items.len())
        .await?;
    Ok(format!(
        "shipped {}; {sold} items sold in all",
        items.join(", ")
    ))
}

/// Runs an activity for all items at once.
async fn for_each(
    context: &OrchestrationContext,
    activity: Activity<String, ()>,
    items: &[String],
) -> Result<(), String> {
    let calls = items
        .iter()
        .map(|item| context.schedule_activity(activity, item));
    context.join(calls.collect()).await.into_iter().collect()
}

pub(crate) fn orchestrations() -> OrchestrationRegistry {
    OrchestrationRegistry::builder()
        .register(ORDER, order)
        .build()
}

pub(crate) fn activities() -> ActivityRegistry {
    ActivityRegistry::builder()
        .register(RESERVE, tell_warehouse)
        .register(RELEASE, tell_warehouse)
        .register(SHIP, |context, items| {
            tell_warehouse(context, items.join(", "))
        })
        .build()
}

/// An activity runs again if its process dies before the result is stored, so a real one would hand
/// the order's id to the warehouse as an idempotency key.
async fn tell_warehouse(context: ActivityContext, what: String) -> Result<(), String> {
    println!(
        "{}: {} {what}",
        context.instance_id(),
        context.activity_name()
    );
    tokio::time::sleep(Duration::from_millis(200)).await;
    Ok(())
}
