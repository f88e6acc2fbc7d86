//! More events at once than the engine takes in one turn.

use journal_taskhub::{ActivityRegistry, OrchestrationContext, OrchestrationRegistry};

use crate::rig::{Rig, builder, result};

#[tokio::test(start_paused = true)]
async fn a_burst_of_queued_events_arrives_whole_and_in_order() {
    let hub = Rig::new().open(builder()).await;
    let events = Vec::from_iter((0..250).map(|number| format!("{number},")));
    for (place, event) in events.iter().enumerate() {
        if place == 50 {
            hub.start_with_id("a", "Collect", "").await.unwrap();
        }
        hub.enqueue_event("a", "events", event).await.unwrap();
    }
    let collect = |context: OrchestrationContext, mut all: String| async move {
        for _ in 0..250 {
            all += &context.dequeue_event("events").await;
        }
        Ok(all)
    };
    let orchestrations = OrchestrationRegistry::builder().register("Collect", collect);
    let activities = ActivityRegistry::builder().build();
    let _runtime = hub.start_runtime(activities, orchestrations.build()).await;
    assert_eq!(result(&hub, "a").await, events.concat());
}
