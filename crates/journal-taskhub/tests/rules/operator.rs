//! Terminate, suspend, resume, purge and restart, none of which needs users' code, and later starts.

use journal_taskhub::{
    Answer, ErrorKind, EventKind,
    InstanceState::{Blocked, Cancelled, Completed, Pending, Running, Suspended, Terminated},
    Query, StartOptions,
};
use tokio::time::sleep;

use crate::site::{Context, DAY, Outcome, Site, WAYS, Way, basics, flow, seconds, settle, step};

const STUCK: [&str; 4] = ["running", "blocked", "unknown", "later"];

/// An instance of each sort in [`STUCK`] with an event, under a worker that cannot run them.
async fn stuck(way: Way) -> Site {
    let code = flow(async |context, _| {
        context.schedule_timer(DAY).await;
        Ok(String::new())
    });
    let mut site = Site::new(way, code).await;
    site.begin("running", "Main", "").await;
    site.begin("blocked", "Main", "").await;
    site.raise("running", "go", "").await;
    site.deploy(basics()).await;
    site.begin("unknown", "Unknown", "").await;
    let later = StartOptions::new().at(site.time.now() + DAY);
    site.start_with("later", "Step", "", later).await.unwrap();
    for id in &STUCK[1..] {
        site.raise(id, "go", "").await;
    }
    for (id, state) in STUCK.into_iter().zip([Running, Blocked, Blocked, Pending]) {
        assert_eq!(site.state(id).await, state);
    }
    site
}

#[tokio::test(start_paused = true)]
async fn any_instance_can_be_terminated() {
    for way in WAYS {
        let site = stuck(way).await;
        for id in STUCK {
            assert_eq!(
                site.terminate(id, "enough").await.unwrap(),
                Answer::Accepted
            );
            assert_eq!(site.reason(id, Terminated).await, "enough");
            assert_eq!(site.ended(id, Terminated).await, "enough");
            assert_eq!(site.terminate(id, "again").await.unwrap(), Answer::Finished);
        }
        site.assert_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn any_instance_can_be_suspended_and_resumed() {
    for way in WAYS {
        let site = stuck(way).await;
        for id in STUCK {
            let before = site.state(id).await;
            assert_eq!(site.suspend(id, "wait").await.unwrap(), Answer::Accepted);
            assert_eq!(site.suspend(id, "again").await.unwrap(), Answer::Unchanged);
            assert_eq!(site.reason(id, Suspended).await, "wait");
            assert_eq!(site.resume(id).await.unwrap(), Answer::Accepted);
            settle().await;
            assert_eq!(site.state(id).await, before, "{id}");
        }
        assert_eq!(site.resume("running").await.unwrap(), Answer::Unchanged);
    }
}

#[tokio::test(start_paused = true)]
async fn any_instance_can_be_purged() {
    for way in WAYS {
        let site = stuck(way).await;
        for id in STUCK {
            assert_eq!(site.purge(id, true).await.unwrap().instances, 1);
            assert_eq!(site.status(id).await.unwrap(), None);
        }
        site.assert_idle().await;
        assert_eq!(site.journals("instances/").await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn terminating_or_purging_takes_what_is_parked_for_the_instance() {
    for way in WAYS {
        let site = Site::new(way, basics()).await;
        site.raise("a", "go", "").await;
        site.raise("b", "go", "").await;
        sleep(seconds(70)).await;
        assert_eq!(site.parked().await.unwrap().len(), 2);
        site.begin("a", "Wait", "").await;
        site.begin("b", "Wait", "").await;
        site.terminate("a", "").await.unwrap();
        site.purge("b", true).await.unwrap();
        site.assert_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn terminating_stops_activities_and_children_and_runs_no_handler() {
    for way in WAYS {
        let code = flow(async |context, _| {
            let child = context.schedule_sub_orchestration_with_id("Step", "child", "inner");
            let work = context.join2(step(&context, "outer"), child);
            context.select2(context.cancelled(), work).await;
            step(&context, "undo").await
        });
        let site = Site::new(way, code).await;
        site.hold("outer");
        site.hold("inner");
        site.begin("a", "Main", "").await;
        site.terminate("a", "").await.unwrap();
        site.ended("child", Terminated).await;
        site.assert_idle().await;
        assert_eq!(
            site.done_sorted(),
            ["inner", "inner stopped", "outer", "outer stopped"]
        );
    }
}

async fn two_steps(context: Context, _: String) -> Outcome {
    step(&context, "first").await?;
    step(
        &context,
        context.schedule_wait("go").await + &context.schedule_wait("go").await,
    )
    .await
}

#[tokio::test(start_paused = true)]
async fn a_suspension_outlasts_the_worker_and_keeps_results_and_events() {
    for way in WAYS {
        let mut site = Site::new(way, flow(two_steps)).await;
        site.hold("first");
        site.begin("a", "Main", "").await;
        site.suspend("a", "").await.unwrap();
        site.release("first").await;
        site.raise("a", "go", "1").await;
        site.deploy(flow(two_steps)).await;
        site.raise("a", "go", "2").await;
        sleep(seconds(100)).await;
        assert_eq!(site.done(), ["first"]);
        site.resume("a").await.unwrap();
        assert_eq!(site.completed("a").await, "12");
        assert_eq!(site.done(), ["12"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_begins_again_with_the_first_input_and_nothing_else() {
    for way in WAYS {
        let code = flow(async |context, input| {
            step(
                &context,
                format!("{input} {:?}", context.get_kv_value("key")),
            )
            .await?;
            context.set_kv_value("key", "set");
            match input.as_str() {
                "first input" => context.continue_as_new("next").await,
                _ => Ok(context.schedule_wait("go").await),
            }
        });
        let site = Site::tuned(way, code, |it| {
            it.keep_executions(Some(1)).large_payload_bytes(5)
        })
        .await;
        site.begin("a", "Main", "first input").await;
        assert_eq!(
            site.restart("a").await.unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        for (round, state) in [Completed, Terminated, Cancelled, Completed]
            .into_iter()
            .enumerate()
        {
            assert_eq!(site.done(), ["first input None", "next Some(\"set\")"]);
            let text = round.to_string();
            match state {
                Completed => site.raise_event("a", "go", &text).await.unwrap(),
                Terminated => site.terminate("a", &text).await.unwrap(),
                _ => site.cancel("a", &text).await.unwrap(),
            };
            assert_eq!(site.ended("a", state).await, text);
            assert_eq!(site.restart("a").await.unwrap(), Answer::Accepted);
            assert!(!site.state("a").await.is_finished());
            assert_eq!(site.output("a").await.unwrap(), None);
            settle().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_never_ran_can_be_restarted() {
    for way in WAYS {
        let site = Site::new(way, basics()).await;
        let later = StartOptions::new().at(site.time.now() + DAY);
        site.start_with("a", "Step", "input", later).await.unwrap();
        site.cancel("a", "").await.unwrap();
        site.ended("a", Cancelled).await;
        site.restart("a").await.unwrap();
        assert_eq!(site.completed("a").await, "input");
        site.assert_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_start_is_pending_until_its_time_and_its_events_wait() {
    for way in WAYS {
        let mut site = Site::new(way, flow(two_steps)).await;
        let due = site.time.now() + DAY;
        site.start_with("a", "Main", "", StartOptions::new().at(due))
            .await
            .unwrap();
        assert_eq!(
            site.raise_event("a", "go", "1").await.unwrap(),
            Answer::Accepted
        );
        sleep(seconds(100)).await;
        site.deploy(flow(two_steps)).await;
        site.skip(DAY - seconds(1)).await;
        site.raise("a", "go", "2").await;
        assert_eq!((site.state("a").await, site.done().len()), (Pending, 0));
        site.skip(seconds(1)).await;
        assert_eq!(site.completed("a").await, "12");
        assert!(matches!(
            site.events("a").await[0],
            EventKind::OrchestrationStarted { .. }
        ));

        let past = StartOptions::new().at(due - DAY);
        site.start_with("b", "Step", "now", past).await.unwrap();
        assert_eq!(site.completed("b").await, "now");
        assert_eq!(site.ids(Query::all().state(Completed)).await, ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_start_runs_after_more_events_than_one_turn_takes() {
    for way in WAYS {
        let site = Site::new(way, basics()).await;
        site.start_with(
            "a",
            "Wait",
            "",
            StartOptions::new().at(site.time.now() + DAY),
        )
        .await
        .unwrap();
        let others = (0..1100).map(|_| site.raise_event("a", "other", ""));
        futures_util::future::try_join_all(others).await.unwrap();
        site.raise("a", "go", "last").await;
        site.skip(DAY).await;
        assert_eq!(site.completed("a").await, "last");
        site.assert_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_that_a_rewind_or_restart_overtakes_keeps_the_whole_tree_and_says_so() {
    let code = || {
        flow(async |context, _| {
            let child = context.schedule_sub_orchestration("Step", "child");
            child.await?;
            step(&context, "bad").await
        })
    };
    for restarts in [false, true] {
        let mut site = Site::new(Way::Remote, code()).await;
        site.fail("bad", 1);
        site.begin("a", "Main", "").await;
        let children = site.ids(Query::all().state(Completed)).await;
        site.stop().await;
        let answer = match restarts {
            true => site.restart("a").await,
            false => site.rewind("a", "").await,
        };
        assert_eq!(answer.unwrap(), Answer::Queued);
        let client = site.client.clone();
        let purge = tokio::spawn(async move { client.purge("a", false).await });
        settle().await;
        site.deploy(code()).await;
        let error = purge.await.unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert_eq!(site.completed("a").await, "bad");
        assert_eq!(site.completed(&children[0]).await, "child");
    }
}
