//! Finished instances leave memory.

#![cfg(target_os = "linux")]

use futures_util::{StreamExt, stream};
use journal_taskhub::{
    ActivityRegistry, Hub, InstanceState, OrchestrationContext, OrchestrationRegistry,
};

use crate::ALONE;

const ROUNDS: usize = 10;
const PER_ROUND: usize = 10_000;

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `cargo xtask integration hub-long`"]
async fn memory_stays_flat_over_100_000_finished_instances() {
    let _alone = ALONE.lock().await;
    let directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", directory.path().join("hub.db").display());
    let store = journal_connect::open(&url).await.unwrap();
    let queues = journal_connect::open_queues(&url).await.unwrap();
    let hub = &Hub::builder("memory").open(&store, &queues).await.unwrap();
    let activities = ActivityRegistry::builder().register("Echo", |_, input| async { Ok(input) });
    // The timer loses its race, and must not stay behind.
    let orchestrations = OrchestrationRegistry::builder().register(
        "Race",
        |context: OrchestrationContext, input: String| async move {
            let timer = context.schedule_timer(std::time::Duration::from_secs(24 * 3600));
            context
                .select2(context.schedule_activity("Echo", &input), timer)
                .await;
            Ok(input)
        },
    );
    let runtime = hub
        .start_runtime(activities.build(), orchestrations.build())
        .await;

    let run = |_| async move {
        let id = hub.start("Race", "x".repeat(200)).await.unwrap();
        assert_eq!(hub.wait(&id).await.unwrap().state, InstanceState::Completed);
    };
    let mut sizes = Vec::new();
    for _ in 0..ROUNDS {
        stream::iter(0..PER_ROUND)
            .for_each_concurrent(200, run)
            .await;
        sizes.push(resident_kib());
    }
    println!("KiB resident after each {PER_ROUND} instances: {sizes:?}");
    // The allocator settles in the first rounds. After them, 200 bytes an instance would show.
    let settled = sizes[..ROUNDS / 2].iter().max().unwrap();
    assert!(sizes[ROUNDS - 1] < settled + 10_000, "{sizes:?}");
    runtime.shutdown(Some(0)).await;
    hub.shutdown().await.unwrap();
}
