//! The metrics of workflows and activities.

use std::collections::BTreeMap;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::site::{Site, Way, account, basics, seconds};

#[tokio::test(start_paused = true)]
async fn starts_ends_and_blocks_are_counted_once_with_their_durations() {
    let recorder = DebuggingRecorder::new();
    let installed = metrics::set_default_local_recorder(&recorder);
    let code = || {
        basics().register("Main", |context: crate::site::Context, _| {
            context.schedule_activity("Missing", "")
        })
    };
    let mut site = Site::new(Way::Replayed, code()).await;
    site.fail("failed", 1);
    for id in ["completed", "failed", "cancelled", "terminated"] {
        site.hold(id);
        site.start_with_id(id, "Step", id).await.unwrap();
    }
    site.begin("unknown", "Unknown", "").await;
    site.time.advance(seconds(60));
    site.cancel("cancelled", "").await.unwrap();
    site.terminate("terminated", "").await.unwrap();
    site.release("completed").await;
    site.release("failed").await;
    site.signal_entity(&account("a"), &1).await.unwrap();
    // Neither a recovery nor a purge counts anything again.
    site.deploy(code()).await;
    site.purge("completed", false).await.unwrap();
    site.begin("missing", "Main", "").await;
    drop(installed);

    let (mut counts, mut spans) = (BTreeMap::new(), BTreeMap::new());
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        let name = key.key().name().trim_start_matches("journal_taskhub_");
        let labels = Vec::from_iter(
            key.key()
                .labels()
                .map(|it| format!("{}={}", it.key(), it.value())),
        );
        match (name, value) {
            ("workflows_total" | "activities_total", DebugValue::Counter(count)) => {
                counts.insert(labels.join(" "), count);
            }
            (
                "workflow_duration_seconds" | "activity_duration_seconds",
                DebugValue::Histogram(samples),
            ) => {
                spans.insert(
                    labels.join(" "),
                    Vec::from_iter(samples.iter().map(|it| it.0.round() as u64)),
                );
            }
            _ => {}
        }
    }
    let expected = [
        ("activity=Do outcome=started", 4, &[][..]),
        ("activity=Do outcome=completed", 1, &[3]),
        ("activity=Do outcome=failed", 1, &[6]),
        ("activity=Do outcome=cancelled", 2, &[3, 3]),
        ("activity=Missing outcome=started", 1, &[]),
        ("activity=Missing outcome=blocked", 1, &[0]),
        ("orchestration=Step outcome=started", 4, &[]),
        ("orchestration=Step outcome=completed", 1, &[60]),
        ("orchestration=Step outcome=failed", 1, &[60]),
        ("orchestration=Step outcome=cancelled", 1, &[60]),
        ("orchestration=Step outcome=terminated", 1, &[60]),
        ("orchestration=Unknown outcome=started", 1, &[]),
        ("orchestration=Unknown outcome=blocked", 1, &[]),
        ("orchestration=Main outcome=started", 1, &[]),
        ("orchestration=Main outcome=blocked", 1, &[]),
    ];
    assert_eq!(
        counts,
        expected
            .map(|(labels, count, _)| (labels.to_owned(), count))
            .into()
    );
    for (labels, _, expected) in expected {
        assert_eq!(
            spans.remove(labels).unwrap_or_default(),
            expected,
            "{labels}"
        );
    }
}
