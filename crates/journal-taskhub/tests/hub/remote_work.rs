//! Activities in other processes than their partitions' owners.

use std::collections::HashSet;

use futures_util::future::join_all;
use journal_taskhub::{HubBuilder, Role, TagFilter};
use tokio::time::{Instant, sleep};

use crate::rig::{Rig, Worker, builder, eventually, result, run, seconds};

fn helper() -> HubBuilder {
    builder().role(Role::Activities)
}

/// A worker that runs no activities.
async fn conductor(rig: &Rig) -> Worker {
    rig.worker(builder().max_concurrent_activities(0)).await
}

#[tokio::test(start_paused = true)]
async fn activities_scale_beyond_the_partitions() {
    for queues_block in [true, false] {
        let mut rig = Rig::new();
        if !queues_block {
            rig.queues = rig.queues.polling();
        }
        let tuned = |builder: HubBuilder| {
            builder
                .max_concurrent_activities(4)
                .max_poll_interval(seconds(1))
        };
        let hub = &rig.worker(tuned(builder().partitions(1))).await.hub;
        let _helpers = join_all([(); 3].map(|()| rig.worker(tuned(helper())))).await;
        sleep(seconds(15)).await;
        let started = Instant::now();
        assert_eq!(run(hub, "wide", "Naps", "480").await, "480");
        // One worker would take 120 s.
        assert!(started.elapsed() < seconds(34), "{:?}", started.elapsed());
        assert_eq!(rig.log().len(), 480);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_reaches_a_worker_that_takes_it() {
    let rig = Rig::new();
    let hub = &rig.worker(builder()).await.hub;
    hub.start_with_id("gpu", "Tagged", "gpu").await.unwrap();
    sleep(seconds(100)).await;
    assert_eq!(rig.log(), []);
    let gpu = rig
        .worker(helper().activity_tags(TagFilter::tags(["gpu"])))
        .await;
    assert_eq!(result(hub, "gpu").await, "gpu");
    let any = rig.worker(helper().activity_tags(TagFilter::Any)).await;
    assert_eq!(run(hub, "odd", "Tagged", "a/b c").await, "a/b c");
    let workers = Vec::from_iter(rig.log().into_iter().map(|(worker, _)| worker));
    assert_eq!(workers, [gpu.hub.worker_id(), any.hub.worker_id()]);
}

#[tokio::test(start_paused = true)]
async fn a_remote_activity_knows_its_caller_runs_long_and_can_be_cancelled() {
    let rig = Rig::new();
    let (hub, _helper) = (&conductor(&rig).await.hub, rig.worker(helper()).await);
    assert_eq!(run(hub, "asks", "Call", "Caller").await, "Call");
    assert_eq!(run(hub, "long", "Call", "Nap 200").await, "200");
    assert_eq!(rig.log().len(), 1);

    hub.start_with_id("lingers", "Call", "Linger")
        .await
        .unwrap();
    eventually(async || rig.log().len() == 2).await;
    hub.cancel("lingers", "enough").await.unwrap();
    eventually(async || rig.log().last().unwrap().1 == "cancelled").await;
    eventually(async || {
        hub.queue_depths()
            .await
            .unwrap()
            .iter()
            .all(|q| q.messages == 0)
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_activity_of_a_crashed_worker_runs_again_even_if_its_offer_is_lost() {
    for loses_offer in [false, true] {
        let rig = Rig::new();
        let (hub, doomed) = (&conductor(&rig).await.hub, rig.worker(helper()).await);
        hub.start_with_id("one", "Call", "Nap 50").await.unwrap();
        eventually(async || rig.log().len() == 1).await;
        let _heir = rig.worker(helper()).await;
        doomed.crash().await;
        if loses_offer {
            rig.queues()
                .queue("taskhubs/test/offers")
                .unwrap()
                .remove()
                .await
                .unwrap();
        }
        assert_eq!(result(hub, "one").await, "50");
        assert_eq!(rig.log().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_stays_with_one_process_until_that_is_gone() {
    let (rig, mut workers) = (Rig::new(), Vec::new());
    for settings in [builder(), builder(), helper()] {
        workers.push(rig.worker(settings).await);
    }
    sleep(seconds(15)).await;
    let client = rig.client().await;
    let holder = async |round: usize| {
        let (seen, ids) = (
            rig.log().len(),
            Vec::from_iter((0..8).map(|n| format!("{round}-{n}"))),
        );
        join_all(ids.iter().map(|id| run(&client, id, "Session", "shared"))).await;
        let holders: HashSet<_> = rig.log().drain(seen..).map(|(worker, _)| worker).collect();
        let [holder] = Vec::from_iter(holders).try_into().unwrap();
        holder
    };
    let first = holder(1).await;
    sleep(seconds(100)).await;
    assert_eq!(holder(2).await, first);

    let index = workers
        .iter()
        .position(|worker| worker.hub.worker_id() == first);
    workers.remove(index.unwrap()).crash().await;
    assert_ne!(holder(3).await, first);
    sleep(seconds(400)).await;
    assert!(rig.journals("sessions/").await.is_empty());
}
