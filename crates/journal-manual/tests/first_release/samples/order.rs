use journal_taskhub::{ActivityRegistry, Hub, OrchestrationContext, OrchestrationRegistry};

async fn example() -> anyhow::Result<()> {
    // This needs journal-connect's feature `queues`.
    let store = journal_connect::open("sqlite:journal.db").await?;
    let queues = journal_connect::open_queues("sqlite:journal.db").await?;
    let hub = Hub::builder("orders").open(&store, &queues).await?;

    let activities = ActivityRegistry::builder()
        .register("Ship", |_, item: String| async move { Ok(format!("shipped {item}")) })
        .build();
    let orchestrations = OrchestrationRegistry::builder()
        .register("Order", |context: OrchestrationContext, item: String| async move {
            context.dequeue_event("approval").await;
            context.schedule_activity("Ship", item).await
        })
        .build();
    let runtime = hub.start_runtime(activities, orchestrations).await;

    hub.start_with_id("order-7", "Order", "tea").await?;
    hub.enqueue_event("order-7", "approval", "yes").await?;
    hub.wait("order-7").await?;
    assert_eq!(hub.output("order-7").await?.as_deref(), Some("shipped tea"));

    runtime.shutdown(None).await;
    Ok(hub.shutdown().await?)
}
