//! Retries: what is tried again, and when.

use std::{collections::HashSet, time::Duration};

use journal_taskhub::{BackoffStrategy, EventKind, InstanceState::Failed, RetryPolicy};

use crate::site::{Code, Site, WAYS, flow, seconds};

fn retried(policy: RetryPolicy) -> Code {
    flow(move |context, input| context.schedule_activity_with_retry("Do", input, policy.clone()))
}

/// The lengths of an instance's timers, in milliseconds.
async fn pauses(site: &Site, id: &str) -> Vec<u64> {
    let history = site.history(id, None).await.unwrap().into_iter();
    let pauses = history.filter_map(|event| match event.kind {
        EventKind::TimerCreated { due, .. } => Some(due - event.timestamp_ms),
        _ => None,
    });
    pauses.collect()
}

#[tokio::test(start_paused = true)]
async fn pauses_follow_the_strategy_until_the_attempts_are_spent() {
    for way in WAYS {
        let (base, max) = (seconds(1), seconds(3));
        for (backoff, expected) in [
            (BackoffStrategy::None, &[][..]),
            (BackoffStrategy::Fixed { delay: base }, &[1000; 4]),
            (
                BackoffStrategy::Linear { base, max },
                &[1000, 2000, 3000, 3000],
            ),
            (
                BackoffStrategy::Exponential {
                    base,
                    multiplier: 1.5,
                    max,
                },
                &[1000, 1500, 2250, 3000],
            ),
        ] {
            let site = Site::new(
                way,
                retried(RetryPolicy::new(5).with_backoff(backoff).with_jitter(0.0)),
            )
            .await;
            site.fail("down", 99);
            site.begin("a", "Main", "down").await;
            site.skip(seconds(20)).await;
            assert_eq!(site.ended("a", Failed).await, "down failed");
            assert_eq!(site.done(), ["down"; 5]);
            assert_eq!(pauses(&site, "a").await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_must_not_be_retried_ends_it_at_once() {
    for way in WAYS {
        let policy = RetryPolicy::new(5).retry_if(|error: &String| !error.contains("fatal"));
        let site = Site::new(way, retried(policy)).await;
        for id in ["fatal", "flaky"] {
            site.fail(id, 2);
            site.begin(id, "Main", id).await;
        }
        site.skip(seconds(20)).await;
        assert_eq!(site.ended("fatal", Failed).await, "fatal failed");
        assert_eq!(site.completed("flaky").await, "flaky");
        assert_eq!(site.done(), ["fatal", "flaky", "flaky", "flaky"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_times_out_is_stopped_and_retried() {
    for way in WAYS {
        let policy = RetryPolicy::new(2)
            .with_timeout(seconds(10))
            .retry_if(|_| false);
        let site = Site::new(way, retried(policy)).await;
        for id in ["hung", "slow"] {
            site.hold(id);
            site.begin(id, "Main", id).await;
        }
        site.skip(seconds(19)).await;
        site.release("slow").await;
        assert_eq!(site.completed("slow").await, "slow");
        site.skip(seconds(2)).await;
        assert!(site.ended("hung", Failed).await.starts_with("timeout"));
        site.assert_idle().await;
        assert_eq!(
            site.done_sorted(),
            [
                "hung",
                "hung",
                "hung stopped",
                "hung stopped",
                "slow",
                "slow",
                "slow stopped"
            ]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_pauses_within_its_share() {
    for way in WAYS {
        let fixed = BackoffStrategy::Fixed { delay: seconds(10) };
        let site = Site::new(
            way,
            retried(RetryPolicy::new(9).with_backoff(fixed).with_jitter(0.5)),
        )
        .await;
        site.fail("down", 99);
        site.begin("a", "Main", "down").await;
        site.begin("b", "Main", "down").await;
        site.skip(Duration::from_mins(3)).await;
        let (one, other) = (pauses(&site, "a").await, pauses(&site, "b").await);
        assert_ne!(one, other);
        for pauses in [one, other] {
            assert_eq!(pauses.len(), 8);
            assert!(
                pauses.iter().all(|it| (10_000..=15_000).contains(it)),
                "{pauses:?}"
            );
            assert!(HashSet::<u64>::from_iter(pauses).len() > 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_is_retried_under_a_new_id() {
    for way in WAYS {
        let code = flow(async |context, input| {
            let child = || context.schedule_sub_orchestration("Step", &input);
            Ok(context.retry(RetryPolicy::new(3), child).await?)
        });
        let site = Site::new(way, code).await;
        site.fail("flaky", 2);
        site.begin("a", "Main", "flaky").await;
        site.skip(seconds(5)).await;
        assert_eq!(site.completed("a").await, "flaky");
        assert_eq!(site.done(), ["flaky"; 3]);
    }
}
