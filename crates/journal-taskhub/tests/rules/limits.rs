//! No turn is too large, and past a stated limit one instance blocks.

use std::{future::poll_fn, task::Poll};

use journal_taskhub::{ErrorKind, InstanceState::Blocked, Query};

use crate::site::{Context, Outcome, Site, Way, basics, flow, step};

#[tokio::test(start_paused = true)]
async fn a_fan_out_of_a_thousand_inputs_of_40_kb_completes_without_a_recovery() {
    let code = flow(async |context, _| {
        let steps = (0..1000).map(|it| step(&context, format!("{it:40000}")));
        let results = context.join(steps.collect()).await.into_iter();
        Ok(results
            .eq((0..1000).map(|it| Ok(format!("{it:40000}"))))
            .to_string())
    });
    let site = Site::tuned(Way::Local, code, |it| it.partitions(1)).await;
    let epoch = async || site.partitions().await.unwrap()[0].epoch;
    let before = epoch().await;
    site.begin("a", "Main", "").await;
    assert_eq!(site.completed("a").await, "true");
    assert_eq!((site.done().len(), epoch().await), (1000, before));
}

async fn exceed(context: Context, limit: String) -> Outcome {
    drop(step(&context, "never"));
    match &*limit {
        "actions" => loop {
            drop(step(&context, ""));
        },
        "polls" => {
            let spin = poll_fn(|cx| {
                cx.waker().wake_by_ref();
                Poll::Pending
            });
            return spin.await;
        }
        "value" => context.set_kv_value("key", "x".repeat((256 << 10) + 1)),
        "status" => context.set_custom_status("x".repeat((256 << 10) + 1)),
        "name" => drop(context.schedule_activity("x".repeat(4097), "")),
        "id" => context.schedule_orchestration("Step", "x".repeat(4097), ""),
        _ => drop(step(&context, too_large())),
    }
    Ok(limit)
}

fn too_large() -> String {
    String::from_utf8(vec![0; (256 << 20) + 1]).unwrap()
}

#[tokio::test(start_paused = true)]
async fn past_a_limit_that_one_instance_blocks_and_the_reason_states_it() {
    let site = Site::tuned(Way::Local, flow(exceed), |it| it.partitions(1)).await;
    for (limit, stated) in [
        ("actions", "1000000"),
        ("polls", "spins"),
        ("value", "262144"),
        ("status", "262144"),
        ("name", "4096"),
        ("id", "4096"),
        ("payload", "268435456"),
    ] {
        site.begin(limit, "Main", limit).await;
        let reason = site.reason(limit, Blocked).await;
        assert!(reason.contains(stated), "{limit}: {reason}");
        site.terminate(limit, "").await.unwrap();
    }
    site.begin("other", "Step", "fine").await;
    assert_eq!(site.completed("other").await, "fine");
    assert_eq!(site.done(), ["fine"]);
}

#[tokio::test(start_paused = true)]
async fn what_is_just_within_a_limit_works() {
    let code = flow(async |context, _| {
        context.set_kv_value("key", "x".repeat(256 << 10));
        context.set_custom_status("x".repeat(256 << 10));
        context.schedule_sub_orchestration("Step", "child").await
    });
    let (site, id) = (Site::new(Way::Remote, code).await, "x".repeat(4096));
    site.begin(&id, "Main", "").await;
    assert_eq!(site.completed(&id).await, "child");
    assert_eq!(site.kv_values(&id).await.unwrap()["key"].len(), 256 << 10);
    assert_eq!(
        site.custom_status(&id).await.unwrap().unwrap().len(),
        256 << 10
    );
}

#[tokio::test(start_paused = true)]
async fn a_bound_is_checked_before_acceptance() {
    for way in [Way::Local, Way::Remote] {
        let (site, long) = (Site::new(way, basics()).await, "x".repeat(4097));
        site.begin("a", "Wait", "").await;
        for refused in [
            site.raise_event("a", &*long, "").await,
            site.raise_event_with_id("a", "go", "", &long).await,
            site.raise_event(&long, "go", "").await,
            site.cancel("a", &*long).await,
            site.terminate("a", &*long).await,
        ] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        let event = site.raise_event("a", "go", too_large()).await;
        assert_eq!(event.unwrap_err().kind(), ErrorKind::TooLarge);
        let start = site.start_with_id("b", "Step", too_large()).await;
        assert_eq!(start.unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(site.ids(Query::all()).await, ["a"]);
        assert_eq!(site.events("a").await.len(), 1);
        site.assert_idle().await;
    }
}
