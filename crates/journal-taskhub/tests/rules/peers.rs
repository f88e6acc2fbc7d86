//! The rules between several workers, and across their crashes.

use journal_taskhub::{
    ActivityRegistry,
    InstanceState::{Blocked, Cancelled, Failed, Running, Terminated},
    Query,
};
use tokio::time::sleep;

use crate::site::{Code, Context, Site, Way, Worker, account, basics, flow, seconds, settle, step};

fn no_others() -> ActivityRegistry {
    ActivityRegistry::builder().build()
}

/// A client, and two workers that own half of the partitions each.
async fn shared(code: fn() -> Code) -> (Site, Worker) {
    let site = Site::new(Way::Remote, code()).await;
    let peer = site.launch(code(), no_others()).await;
    sleep(seconds(20)).await;
    assert_eq!(peer.0.owned_partitions().len(), 2);
    (site, peer)
}

/// Eight children, which fall into every partition.
fn family() -> Code {
    flow(async |context, name| {
        let children = (0..8).map(|it| context.schedule_sub_orchestration(&name, it.to_string()));
        context.join(children.collect()).await.into_iter().collect()
    })
}

#[tokio::test(start_paused = true)]
async fn stopping_a_parent_reaches_its_children_in_other_processes() {
    let (site, _peer) = shared(family).await;
    for id in ["cancelled", "terminated", "purged"] {
        site.begin(id, "Main", "Wait").await;
    }
    site.cancel("cancelled", "").await.unwrap();
    site.terminate("terminated", "").await.unwrap();
    assert_eq!(site.purge("purged", true).await.unwrap().instances, 9);
    site.assert_idle().await;
    let counts = site.count(Query::all()).await.unwrap();
    assert_eq!(
        [
            counts.of(Cancelled),
            counts.of(Terminated),
            counts.workflows()
        ],
        [9, 9, 18]
    );
}

#[tokio::test(start_paused = true)]
async fn a_rewind_reaches_children_in_other_processes() {
    let (site, _peer) = shared(family).await;
    let failing = ["1", "2", "3", "4"];
    failing.iter().for_each(|it| site.fail(it, 1));
    site.begin("a", "Main", "Step").await;
    site.ended("a", Failed).await;
    site.done();
    site.rewind("a", "").await.unwrap();
    assert_eq!(site.completed("a").await, "01234567");
    assert_eq!(site.done_sorted(), failing);
}

#[tokio::test(start_paused = true)]
async fn locks_hold_between_processes_and_through_a_crash() {
    let code = || {
        flow(async |context, keys| {
            let (from, to) = (account(&keys[..1]), account(&keys[1..]));
            let _locks = context.lock_entities(&[&from, &to]).await?;
            let before = from.call(&context, &0).await?;
            step(&context, "check").await?;
            to.call(&context, &1).await?;
            Ok((before - from.call(&context, &-1).await?).to_string())
        })
    };
    let (site, peer) = shared(code).await;
    site.hold("check");
    let routes = ["ab", "ba", "bc", "cd", "da", "ac", "db", "ab"];
    for (id, route) in routes.iter().enumerate() {
        site.begin(&id.to_string(), "Main", route).await;
    }
    drop(peer);
    site.release("check").await;
    for id in 0..routes.len() {
        assert_eq!(site.completed(&id.to_string()).await, "1");
    }
    site.assert_idle().await;
    for (key, expected) in [("a", -1), ("b", 1), ("c", 1), ("d", -1)] {
        assert_eq!(site.balance(key).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_activity_that_no_worker_has_blocks_until_one_that_has_it_joins() {
    fn code() -> Code {
        flow(|context: Context, input| context.schedule_activity("New", input))
    }
    let (site, _peer) = shared(code).await;
    site.begin("a", "Main", "done").await;
    assert!(site.reason("a", Blocked).await.contains("not registered"));
    let new = ActivityRegistry::builder().register("New", async |_, it| Ok(it));
    let _able = site.launch(code(), new.build()).await;
    for _ in 0..60 {
        site.time.advance(seconds(3));
        settle().await;
    }
    assert_eq!(site.completed("a").await, "done");
}

#[tokio::test(start_paused = true)]
async fn an_activity_that_keeps_ending_its_process_blocks_until_it_is_resumed() {
    let mut site = Site::tuned(Way::Remote, basics(), |it| it.max_attempts(2)).await;
    site.stop().await;
    site.hold("deadly");
    site.begin("a", "Step", "deadly").await;
    for _ in 0..5 {
        let _doomed = site.launch(basics(), no_others()).await;
        sleep(seconds(60)).await;
    }
    site.deploy(basics()).await;
    sleep(seconds(60)).await;
    assert!(
        site.reason("a", Blocked)
            .await
            .contains("its process ended")
    );
    // The first attempt is not stored.
    assert_eq!(site.done(), ["deadly"; 3]);
    site.resume("a").await.unwrap();
    settle().await;
    assert_eq!(site.state("a").await, Running);
    site.release("deadly").await;
    assert_eq!(site.completed("a").await, "deadly");
}
