//! Deleting instances, on request and by age.

use std::time::SystemTime;

use journal_conformance::faults::{Fault, Request};
use journal_taskhub::{Answer, ErrorKind, Query, clock::ManualClock};
use tokio::time::sleep;

use crate::rig::{Rig, builder, eventually, listed, run, seconds};

#[tokio::test(start_paused = true)]
async fn a_client_purges_a_tree_that_spans_workers() {
    let rig = Rig::new();
    let workers = [rig.worker(builder()).await, rig.worker(builder()).await];
    eventually(async || workers[1].hub.owned_partitions().len() == 2).await;
    let client = rig.client().await;
    run(&client, "root", "Family", "8").await;
    sleep(seconds(2)).await;

    let child = listed(&client, Query::all().prefix("root::"))
        .await
        .remove(0);
    assert!(
        client
            .purge(&child, false)
            .await
            .unwrap_err()
            .message()
            .contains("sub-orchestration")
    );
    let purged = client.purge("root", false).await.unwrap();
    assert_eq!((purged.instances, purged.executions), (9, 9));
    assert!(rig.journals("instances/").await.is_empty());
    assert_eq!(
        client.purge("root", false).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert_eq!(run(&client, "root", "Family", "2").await, "0,1");
}

#[tokio::test(start_paused = true)]
async fn only_force_purges_what_has_not_finished() {
    let rig = Rig::new();
    let hub = &rig.worker(builder()).await.hub;
    hub.start_with_id("waiting", "Deadline", "").await.unwrap();
    hub.start_with_id("blocked", "Unknown", "").await.unwrap();
    run(hub, "done", "Echo", "").await;
    assert_eq!(hub.purge_finished(Query::all()).await.unwrap().instances, 1);
    for (id, messages) in [("waiting", 0), ("blocked", 1)] {
        assert_eq!(
            hub.purge(id, false).await.unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        assert_eq!(hub.purge(id, true).await.unwrap().messages, messages);
    }
    let partitions = hub.partitions().await.unwrap();
    assert!(partitions.iter().all(|it| it.timers + it.messages == 0));
    assert!(listed(hub, Query::all()).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_purge_that_a_crash_interrupts_is_finished_by_the_next_owner() {
    let rig = Rig::new();
    let worker = rig.worker(builder().large_payload_bytes(1)).await;
    run(&worker.hub, "root", "Family", "4").await;
    worker.hub.flush().await.unwrap();
    worker
        .faults
        .set_rule(|request| (request == Request::Delete).then_some(Fault::Refuse));
    let unfinished = worker.hub.purge_finished(Query::all()).await.unwrap_err();
    assert_eq!(unfinished.kind(), ErrorKind::OutcomeUnknown);
    worker.crash().await;
    assert_eq!(rig.journals("instances/").await.len(), 5);

    let time = ManualClock::new(SystemTime::now());
    let _worker = rig.worker(builder().clock(time.clock())).await;
    eventually(async || rig.journals("payloads/").await.is_empty()).await;
    assert_eq!(rig.client().await.status("root").await.unwrap(), None);
    // A deletion that a crash cut off leaves a marker for a day.
    time.advance(seconds(25 * 3600));
    eventually(async || rig.journals("instances/").await.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_purge_without_a_worker_says_so_and_is_carried_out_later() {
    let rig = Rig::new();
    let worker = rig.worker(builder()).await;
    run(&worker.hub, "one", "Echo", "").await;
    worker.stop().await;
    let failure = rig.client().await.purge("one", false).await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::OutcomeUnknown);
    let _worker = rig.worker(builder()).await;
    eventually(async || rig.journals("instances/").await.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn retention_purges_what_finished_long_enough_ago() {
    let (rig, time) = (Rig::new(), ManualClock::new(SystemTime::now()));
    let hub = &rig
        .worker(builder().retention(seconds(100)).clock(time.clock()))
        .await
        .hub;
    run(hub, "old", "Family", "2").await;
    hub.start_with_id("waiting", "Collect", "1").await.unwrap();
    time.advance(seconds(60));
    run(hub, "recent", "Echo", "").await;
    sleep(seconds(100)).await;
    assert_eq!(listed(hub, Query::all()).await.len(), 5);
    time.advance(seconds(60));
    sleep(seconds(100)).await;
    assert_eq!(listed(hub, Query::all()).await, ["recent", "waiting"]);
}

#[tokio::test(start_paused = true)]
async fn a_client_prunes_executions() {
    let rig = Rig::new();
    let (_worker, client) = (rig.worker(builder()).await, rig.client().await);
    run(&client, "loop", "Loop", "4 x").await;
    assert_eq!(client.prune("loop", 2).await.unwrap(), Answer::Accepted);
    assert_eq!(client.executions("loop").await.unwrap(), [4, 5]);
}

#[tokio::test(start_paused = true)]
async fn the_children_of_pruned_executions_can_be_purged_while_their_parent_runs() {
    let rig = Rig::new();
    let hub = &rig.worker(builder().keep_executions(Some(2))).await.hub;
    hub.start_with_id("parent", "Eternal", "9").await.unwrap();
    sleep(seconds(5)).await;
    assert_eq!(hub.purge_finished(Query::all()).await.unwrap().instances, 8);
    assert_eq!(hub.purge("parent", true).await.unwrap().instances, 3);
}
