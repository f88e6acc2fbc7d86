//! The task hub on real servers. `hub_long` has the slower cases.

mod answers;
mod backup;
mod servers;

use std::time::Duration;

use futures_util::future::try_join_all;
use journal_taskhub::{
    ActivityRegistry, Hub, HubBuilder, OrchestrationContext, OrchestrationRegistry, Query, Role,
};
use tokio::time::sleep;

use crate::servers::{on_every_backend, open};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `cargo xtask test`"]
async fn workers_and_a_client_share_a_hub_on_every_backend() {
    on_every_backend(share_a_hub).await;
}

/// Only an activities-only worker runs activities, and the ids and payloads are awkward.
async fn share_a_hub(url: &str) {
    let name = format!("shared{:x}", rand::random::<u64>());
    let join = async |tune: fn(HubBuilder) -> HubBuilder| {
        let (store, queues) = open(url).await;
        let builder = Hub::builder(&name).max_poll_interval(Duration::from_millis(200));
        let builder = builder.lease_duration(Duration::from_secs(9));
        let hub = tune(builder).open(&store, &queues).await.unwrap();
        let activities =
            ActivityRegistry::builder().register("Echo", |_, input| async { Ok(input) });
        (
            hub.start_runtime(activities.build(), orchestrations())
                .await,
            hub,
        )
    };
    let workers = [
        join(|builder| builder.max_concurrent_activities(0)).await,
        join(|builder| builder.max_concurrent_activities(0)).await,
        join(|builder| builder.role(Role::Activities)).await,
    ];
    let (_, client) = join(|builder| builder.role(Role::Client)).await;
    while workers[1].1.owned_partitions().len() != 2 {
        sleep(Duration::from_millis(50)).await;
    }

    let long = "é/ ".repeat(1000);
    let cases = [
        ("plain", "\"".repeat(15_000)),
        ("a/../b?#%", "x".repeat(3 << 20)),
        (&long, "".into()),
    ];
    let run = async |(id, input): &(&str, String)| {
        client.start_with_id(id, "Parent", input).await?;
        client.wait(id).await?;
        client
            .output(id)
            .await
            .map(|output| assert!(output.as_ref() == Some(input)))
    };
    try_join_all(cases.iter().map(run)).await.unwrap();
    for (_, hub) in &workers {
        hub.flush().await.unwrap();
    }
    assert_eq!(
        client.purge_finished(Query::all()).await.unwrap().instances,
        6
    );
    for (runtime, hub) in workers {
        runtime.shutdown(Some(0)).await;
        hub.shutdown().await.unwrap();
    }
    assert!(
        client
            .partitions()
            .await
            .unwrap()
            .iter()
            .all(|partition| partition.owner.is_none())
    );
    client.shutdown().await.unwrap();
}

fn orchestrations() -> OrchestrationRegistry {
    OrchestrationRegistry::builder()
        .register(
            "Parent",
            |context: OrchestrationContext, input: String| async move {
                context.schedule_sub_orchestration("Child", input).await
            },
        )
        .register(
            "Child",
            |context: OrchestrationContext, input: String| async move {
                context
                    .schedule_activity_on_session("Echo", input, "a/session")
                    .await
            },
        )
        .build()
}
