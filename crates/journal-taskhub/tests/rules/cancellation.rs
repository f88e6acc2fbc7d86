//! Cancelling workflows and their tasks.

use journal_taskhub::{
    Answer, Either2,
    InstanceState::{Cancelled, Running, Suspended, Terminated},
};

use crate::site::{Context, DAY, Outcome, Site, WAYS, basics, flow, settle, step};

async fn booking(context: Context, _: String) -> Outcome {
    let cancelled = context.cancelled();
    step(&context, "book").await?;
    match context.select2(cancelled, step(&context, "travel")).await {
        Either2::First(reason) => step(&context, format!("refund for {reason}")).await,
        Either2::Second(result) => result,
    }
}

#[tokio::test(start_paused = true)]
async fn a_workflow_that_has_not_opted_in_stops_with_all_that_it_has_under_way() {
    for way in WAYS {
        let code = flow(async |context, _| {
            let child = context.schedule_sub_orchestration_with_id("Step", "child", "inner");
            context.schedule_orchestration("Wait", "detached", "");
            _ = context
                .join3(step(&context, "outer"), child, context.schedule_timer(DAY))
                .await;
            step(&context, "after").await
        });
        let site = Site::new(way, code).await;
        site.hold("outer");
        site.hold("inner");
        site.begin("a", "Main", "").await;
        assert_eq!(site.cancel("a", "why").await.unwrap(), Answer::Accepted);
        assert_eq!(site.ended("a", Cancelled).await, "why");
        site.ended("child", Cancelled).await;
        site.assert_idle().await;
        assert_eq!(site.state("detached").await, Running);
        assert_eq!(
            site.done_sorted(),
            ["inner", "inner stopped", "outer", "outer stopped"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn compensation_runs_to_its_end_through_a_second_request_and_a_takeover() {
    for way in WAYS {
        let code = || {
            flow(async |context, _| {
                let reason = context.cancelled().await;
                Ok(reason + &context.schedule_wait("go").await)
            })
        };
        let mut site = Site::new(way, code()).await;
        site.begin("a", "Main", "").await;
        site.cancel("a", "first").await.unwrap();
        site.cancel("a", "second").await.unwrap();
        site.deploy(code()).await;
        assert_eq!(site.state("a").await, Running);
        site.raise("a", "go", ", undone").await;
        assert_eq!(site.ended("a", Cancelled).await, "first, undone");
        assert_eq!(site.reason("a", Cancelled).await, "first");
    }
}

#[tokio::test(start_paused = true)]
async fn a_workflow_that_has_opted_in_compensates_and_ends_as_cancelled() {
    for way in WAYS {
        let site = Site::new(way, flow(booking)).await;
        site.hold("travel");
        site.begin("a", "Main", "").await;
        site.cancel("a", "rain").await.unwrap();
        assert_eq!(site.ended("a", Cancelled).await, "refund for rain");
        site.assert_idle().await;
        assert_eq!(
            site.done(),
            ["book", "travel", "refund for rain", "travel stopped"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_until_the_handler_is_looked_at() {
    for way in WAYS {
        let site = Site::new(way, flow(booking)).await;
        site.hold("book");
        site.begin("a", "Main", "").await;
        site.cancel("a", "rain").await.unwrap();
        settle().await;
        assert_eq!(site.state("a").await, Running);
        site.release("book").await;
        assert_eq!(site.ended("a", Cancelled).await, "refund for rain");
    }
}

#[tokio::test(start_paused = true)]
async fn compensation_that_hangs_can_be_terminated() {
    for way in WAYS {
        let site = Site::new(way, flow(booking)).await;
        site.hold("travel");
        site.hold("refund for rain");
        site.begin("a", "Main", "").await;
        site.cancel("a", "rain").await.unwrap();
        settle().await;
        site.terminate("a", "").await.unwrap();
        site.ended("a", Terminated).await;
        site.assert_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_child_of_a_cancelled_parent_compensates_too() {
    for way in WAYS {
        let code = flow(booking).register("Parent", |context: Context, _| {
            context.schedule_sub_orchestration_with_id("Main", "child", "")
        });
        let site = Site::new(way, code).await;
        site.hold("travel");
        site.begin("a", "Parent", "").await;
        site.cancel("a", "").await.unwrap();
        assert_eq!(
            site.ended("child", Cancelled).await,
            "refund for its parent was cancelled"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_is_not_lost_by_dropping_the_handler_or_continuing_as_new() {
    for way in WAYS {
        let code = flow(async |context, how| {
            let handler = context.cancelled();
            context.schedule_wait("go").await;
            match &*how {
                "continue" => return context.continue_as_new(how).await,
                "ask" if handler.is_requested() => return step(&context, "undone").await,
                _ => drop(handler),
            }
            Ok(context.schedule_wait("never").await)
        });
        let site = Site::new(way, code).await;
        for (how, expected) in [("drop", "why"), ("continue", "why"), ("ask", "undone")] {
            site.begin(how, "Main", how).await;
            site.cancel(how, "why").await.unwrap();
            site.raise(how, "go", "").await;
            assert_eq!(site.ended(how, Cancelled).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspended_instance_is_cancelled_when_it_resumes() {
    for way in WAYS {
        let site = Site::new(way, basics()).await;
        site.begin("a", "Wait", "").await;
        site.suspend("a", "").await.unwrap();
        site.cancel("a", "why").await.unwrap();
        site.raise("a", "go", "too late").await;
        assert_eq!(site.state("a").await, Suspended);
        site.resume("a").await.unwrap();
        assert_eq!(site.ended("a", Cancelled).await, "why");
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_stops_if_it_is_called_off_and_not_if_it_is_dropped() {
    for way in WAYS {
        let code = flow(async |context, _| {
            let child = |id| context.schedule_sub_orchestration_with_id("Wait", id, "");
            let dropped = (step(&context, "dropped"), child("dropped"));
            let called_off = [step(&context, "called off"), child("called off")];
            context.schedule_wait("go").await;
            drop(dropped);
            called_off.into_iter().for_each(|task| task.cancel());
            step(&context, "never begun").cancel();
            Ok(context.schedule_wait("go").await)
        });
        let site = Site::new(way, code).await;
        site.hold("dropped");
        site.hold("called off");
        site.begin("a", "Main", "").await;
        site.raise("a", "go", "").await;
        assert_eq!(
            site.done_sorted(),
            ["called off", "called off stopped", "dropped"]
        );
        assert_eq!(
            [site.state("dropped").await, site.state("called off").await],
            [Running, Cancelled]
        );
    }
}
