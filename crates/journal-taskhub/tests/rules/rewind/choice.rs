//! Which of its failures a rewind tries again.

use journal_taskhub::{BackoffStrategy, InstanceState::Failed, RetryPolicy};

use super::{failed, rewind};
use crate::site::{Site, WAYS, Way, account, flow, seconds, step};

#[tokio::test(start_paused = true)]
async fn a_saga_tries_the_step_that_failed_and_compensates_only_once() {
    for way in WAYS {
        let code = flow(async |context, _| {
            step(&context, "reserve").await?;
            if let Err(error) = step(&context, "charge").await {
                step(&context, "release").await?;
                account("refunds").signal(&context, &1)?;
                return Err(format!("undone, as {error}"));
            }
            step(&context, "ship").await
        });
        let site = failed(way, code, &["charge"]).await;
        site.fail("charge", 1);
        rewind(&site).await;
        assert_eq!(site.ended("a", Failed).await, "undone, as charge failed");
        assert_eq!(site.done(), ["charge"]);
        rewind(&site).await;
        assert_eq!(site.completed("a").await, "ship");
        assert_eq!(site.done(), ["charge", "ship"]);
        assert_eq!(site.balance("refunds").await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_with_retries_gets_all_of_its_attempts_again() {
    for way in WAYS {
        let code = flow(async |context, _| {
            let policy = RetryPolicy::new(3);
            context
                .schedule_activity_with_retry("Do", "flaky", policy.clone())
                .await?;
            context
                .schedule_activity_with_retry("Do", "down", policy)
                .await
        });
        let site = Site::new(way, code).await;
        site.fail("flaky", 2);
        site.fail("down", 5);
        site.begin("a", "Main", "").await;
        site.skip(seconds(10)).await;
        site.ended("a", Failed).await;
        assert_eq!(site.done(), [["flaky"; 3], ["down"; 3]].concat());
        rewind(&site).await;
        site.skip(seconds(10)).await;
        assert_eq!(site.completed("a").await, "down");
        assert_eq!(site.done(), ["down"; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_timed_out_gets_its_whole_time_again() {
    for way in WAYS {
        let code = flow(|context, _| {
            let policy = RetryPolicy::new(2)
                .with_timeout(seconds(10))
                .with_backoff(BackoffStrategy::None);
            context.schedule_activity_with_retry("Do", "slow", policy)
        });
        let site = Site::new(way, code).await;
        site.hold("slow");
        site.begin("a", "Main", "").await;
        site.skip(seconds(100)).await;
        site.ended("a", Failed).await;
        site.done();
        rewind(&site).await;
        site.skip(seconds(9)).await;
        site.release("slow").await;
        assert_eq!(site.completed("a").await, "slow");
        assert_eq!(site.done(), ["slow"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_a_fallback_got_past_is_not_tried_again() {
    for way in WAYS {
        let code = flow(async |context, _| {
            let paid = match step(&context, "card").await {
                Ok(paid) => paid,
                Err(_) => step(&context, "invoice").await?,
            };
            Ok(paid + &step(&context, "ship").await?)
        });
        let site = failed(way, code, &["card", "ship"]).await;
        rewind(&site).await;
        assert_eq!(site.completed("a").await, "invoiceship");
        assert_eq!(site.done(), ["ship"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_workflow_that_failed_by_itself_runs_on_under_mended_code() {
    for way in WAYS {
        for steps in [0, 2] {
            let code = |is_mended: bool| {
                flow(move |context, _| async move {
                    context.set_kv_value("key", "value");
                    for number in 0..steps {
                        step(&context, number.to_string()).await?;
                    }
                    is_mended.then(String::new).ok_or("a bug".into())
                })
            };
            let mut site = failed(way, code(false), &[]).await;
            site.deploy(code(true)).await;
            rewind(&site).await;
            site.completed("a").await;
            assert_eq!(site.done(), [""; 0]);
            assert_eq!(site.kv_values("a").await.unwrap()["key"], "value");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_also_stands_if_the_workflow_then_missed_a_deadline() {
    for way in WAYS {
        let code = flow(async |context, _| {
            if step(&context, "card").await.is_err() {
                step(&context, "invoice").await?;
            }
            let deadline = context.schedule_timer(seconds(60));
            let first = context.select2(context.schedule_wait("go"), deadline).await;
            first
                .is_first()
                .then(String::new)
                .ok_or("no approval".into())
        });
        let site = Site::new(way, code).await;
        site.fail("card", 1);
        site.begin("a", "Main", "").await;
        site.skip(seconds(60)).await;
        rewind(&site).await;
        site.raise("a", "go", "").await;
        site.completed("a").await;
        assert_eq!(site.done(), ["card", "invoice"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_branch_is_tried_again_although_another_ended_last_on_an_event() {
    for way in WAYS {
        let code = flow(async |context, _| {
            let other = async {
                step(&context, context.schedule_wait("go").await).await?;
                Ok(context.schedule_wait("go").await)
            };
            let (first, other) = context.join2(step(&context, "bad"), other).await;
            first
                .map_err(|_| "something went wrong".to_owned())
                .and(other)
        });
        let site = Site::new(way, code).await;
        site.fail("bad", 2);
        site.begin("a", "Main", "").await;
        site.raise("a", "go", "1").await;
        site.raise("a", "go", "2").await;
        rewind(&site).await;
        rewind(&site).await;
        assert_eq!(site.completed("a").await, "2");
        assert_eq!(site.done(), ["bad", "1", "bad", "bad"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_early_failure_whose_error_is_stored_apart_is_tried_again() {
    let code = flow(async |context, _| {
        let later = async { step(&context, context.schedule_wait("go").await).await };
        let (early, late) = context.join2(step(&context, "early"), later).await;
        Ok(early? + &late?)
    });
    let site = Site::tuned(Way::Local, code, |it| it.large_payload_bytes(3)).await;
    site.fail("early", 1);
    site.fail("late", 1);
    site.begin("a", "Main", "").await;
    site.raise("a", "go", "late").await;
    rewind(&site).await;
    assert_eq!(site.completed("a").await, "earlylate");
}
