//! A message is for one run, and a purge takes a whole tree.

use futures_util::poll;
use journal_taskhub::{
    Answer, ErrorKind,
    InstanceState::{Failed, Running},
    Query,
};

use crate::site::{
    Context, DAY, Outcome, Site, WAYS, Way, account, basics, flow, settle, soon, step,
};

/// Asks for what the event `work` names as its first task, and ends early on `quit`.
async fn errand(context: Context, sort: String) -> Outcome {
    let input = context.schedule_wait("work").await;
    let work = match &*sort {
        "child" => context.schedule_sub_orchestration_with_id("Step", &input, &input),
        _ => step(&context, input),
    };
    match context.select2(work, context.schedule_wait("quit")).await {
        journal_taskhub::Either2::First(result) => result,
        journal_taskhub::Either2::Second(how) if how == "continue" => {
            context.continue_as_new(sort).await
        }
        journal_taskhub::Either2::Second(how) => Ok(how),
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_never_reaches_a_later_run() {
    for way in WAYS {
        for sort in ["activity", "child"] {
            for how in ["continue", "restart", "purge"] {
                let site = Site::new(way, flow(errand)).await;
                site.hold("old");
                site.hold("new");
                site.begin("a", "Main", sort).await;
                site.raise("a", "work", "old").await;
                site.raise("a", "quit", how).await;
                if how == "restart" {
                    site.restart("a").await.unwrap();
                } else if how == "purge" {
                    site.purge("a", sort == "child").await.unwrap();
                    site.begin("a", "Main", sort).await;
                }
                site.raise("a", "work", "new").await;
                site.release("old").await;
                assert_eq!(site.state("a").await, Running, "{sort} {how}");
                site.release("new").await;
                assert_eq!(site.completed("a").await, "new", "{sort} {how}");
                site.assert_idle().await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_from_before_a_rewind_never_reaches_the_new_run() {
    for way in WAYS {
        let code = flow(async |context, _| match step(&context, "check").await {
            Ok(_) => step(&context, "new").await,
            Err(error) => {
                drop(step(&context, "old"));
                Err(error)
            }
        });
        let site = Site::new(way, code).await;
        site.fail("check", 1);
        site.hold("old");
        site.hold("new");
        site.begin("a", "Main", "").await;
        site.ended("a", Failed).await;
        site.rewind("a", "").await.unwrap();
        settle().await;
        site.release("old").await;
        assert_eq!(site.state("a").await, Running);
        site.release("new").await;
        assert_eq!(site.completed("a").await, "new");
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_event_waits_for_a_start() {
    for way in WAYS {
        let site = Site::new(way, basics()).await;
        for answer in [
            site.cancel("a", "").await,
            site.terminate("a", "").await,
            site.suspend("a", "").await,
            site.resume("a").await,
            site.rewind("a", "").await,
            site.restart("a").await,
        ] {
            assert_eq!(answer.unwrap(), Answer::NotFound);
        }
        assert_eq!(
            site.raise_event("a", "go", "early").await.unwrap(),
            Answer::AwaitsStart
        );
        site.begin("a", "Wait", "").await;
        assert_eq!(site.completed("a").await, "early");
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_client_sent_to_one_run_does_not_reach_the_next() {
    for way in WAYS {
        for is_purged in [false, true] {
            let site = Site::new(way, basics()).await;
            site.begin("a", "Wait", "").await;
            site.suspend("a", "").await.unwrap();
            site.raise("a", "go", "unread").await;
            site.cancel("a", "").await.unwrap();
            site.terminate("a", "").await.unwrap();
            site.raise("a", "go", "too late").await;
            if is_purged {
                site.purge("a", false).await.unwrap();
                site.begin("a", "Wait", "").await;
            } else {
                site.restart("a").await.unwrap();
            }
            site.raise("a", "go", "fresh").await;
            assert_eq!(site.completed("a").await, "fresh");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn queued_messages_bind_to_the_run_that_is_current_when_they_are_applied() {
    let mut site = Site::new(Way::Remote, basics()).await;
    site.begin("a", "Wait", "").await;
    site.stop().await;
    site.terminate("a", "").await.unwrap();
    site.raise("a", "go", "for the first").await;
    site.restart("a").await.unwrap();
    site.raise("a", "go", "for the second").await;
    site.deploy(basics()).await;
    assert_eq!(site.completed("a").await, "for the second");
}

/// Each of four executions leaves a child behind, which has one of its own.
async fn family(context: Context, input: String) -> Outcome {
    if input == "child" {
        return context.schedule_sub_orchestration("Wait", "").await;
    }
    drop(context.schedule_sub_orchestration("Main", "child"));
    match context.execution_id() {
        4 => Ok(input),
        _ => context.continue_as_new(input).await,
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_takes_the_descendants_of_every_execution_even_a_pruned_one() {
    for way in WAYS {
        let site = Site::tuned(way, flow(family), |it| it.keep_executions(Some(2))).await;
        site.begin("a", "Main", "").await;
        assert_eq!(
            site.purge("a", false).await.unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        assert_eq!(
            site.purge_finished(Query::all()).await.unwrap().instances,
            0
        );
        assert_eq!(site.purge("a", true).await.unwrap().instances, 9);
        assert_eq!(site.ids(Query::all()).await, [""; 0]);
        site.assert_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_takes_descendants_however_young() {
    for way in WAYS {
        let site = Site::new(way, flow(family)).await;
        for delay in 0..12 {
            let id = delay.to_string();
            site.start_with_id(&id, "Main", "").await.unwrap();
            for _ in 0..delay * delay {
                tokio::task::yield_now().await;
            }
            site.purge(&id, true).await.unwrap();
        }
        site.assert_idle().await;
        assert_eq!(site.ids(Query::all()).await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn purging_what_has_finished_spares_the_children_of_a_running_workflow() {
    for way in WAYS {
        let code = || {
            flow(async |context, _| {
                let child =
                    context.schedule_sub_orchestration("Step", "a result that is stored apart");
                context.schedule_wait("go").await;
                child.await
            })
        };
        let mut site =
            Site::tuned(way, code(), |it| it.large_payload_bytes(8).retention(DAY)).await;
        site.begin("a", "Main", "").await;
        site.time.advance(DAY * 2);
        site.deploy(code()).await;
        tokio::time::sleep(crate::site::seconds(70)).await;
        assert_eq!(
            site.purge_finished(Query::all()).await.unwrap().instances,
            0
        );

        // Even by force, the parent keeps the answer.
        site.purge("a::sub::1", true).await.unwrap();
        site.deploy(code()).await;
        site.raise("a", "go", "").await;
        assert_eq!(site.completed("a").await, "a result that is stored apart");
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_spares_the_reply_that_a_call_waits_for() {
    let mut site = Site::tuned(Way::Remote, basics(), |it| it.large_payload_bytes(1)).await;
    site.stop().await;
    let (client, entity) = (site.client.clone(), account("a"));
    let mut call = Box::pin(client.call_entity(&entity, &1234));
    for _ in 0..3 {
        assert!(poll!(&mut call).is_pending());
        settle().await;
    }
    site.deploy(basics()).await;
    assert_eq!(site.balance("a").await, 1234);
    site.purge_finished(Query::all()).await.unwrap();
    site.purge(entity.instance_id(), true).await.unwrap();
    settle().await;
    assert_eq!(soon(call).await.unwrap(), Ok(1234));
}
