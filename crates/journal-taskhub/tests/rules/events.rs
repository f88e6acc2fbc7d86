//! Nothing accepted is dropped.

use futures_util::future::try_join_all;
use journal_taskhub::{Answer, EventKind, InstanceState, Query};

use crate::site::{Context, Outcome, Site, WAYS, Way, account, flow, seconds, settle, step};

/// Reads as many events as its input says, and continues as new after every ten.
async fn collect(context: Context, input: String) -> Outcome {
    let (wanted, read) = input.split_once(':').unwrap_or((&input, ""));
    let mut read = Vec::from_iter(read.split_whitespace().map(String::from));
    for _ in 0..10 {
        read.push(context.schedule_wait("item").await);
        if read.len().to_string() == wanted {
            return Ok(read.join(" "));
        }
    }
    context
        .continue_as_new(format!("{wanted}:{}", read.join(" ")))
        .await
}

#[tokio::test(start_paused = true)]
async fn five_hundred_events_reach_a_loop_that_continues_as_new_in_order() {
    for way in WAYS {
        let site = Site::new(way, flow(collect)).await;
        site.begin("a", "Main", "500").await;
        let items = Vec::from_iter((0..500).map(|it| it.to_string()));
        for (place, item) in items.iter().enumerate() {
            // The second half piles up, and is carried from execution to execution.
            if place == 250 {
                site.suspend("a", "").await.unwrap();
            }
            assert_eq!(
                site.raise_event("a", "item", item).await.unwrap(),
                Answer::Accepted
            );
        }
        site.resume("a").await.unwrap();
        assert_eq!(site.completed("a").await, items.join(" "));
    }
}

#[tokio::test(start_paused = true)]
async fn carried_events_outlast_their_worker_and_the_execution_that_received_them() {
    for way in WAYS {
        let code = || {
            flow(async |context, input| match input.len() {
                5 => Ok(context.schedule_wait("item").await + &context.schedule_wait("item").await),
                _ => {
                    context
                        .continue_as_new(input + &context.schedule_wait("go").await)
                        .await
                }
            })
        };
        let tune =
            |it: journal_taskhub::HubBuilder| it.keep_executions(Some(1)).large_payload_bytes(8);
        let mut site = Site::tuned(way, code(), tune).await;
        site.begin("a", "Main", "").await;
        site.raise("a", "item", "stored apart, ").await;
        site.raise("a", "item", "inline").await;
        for _ in 0..5 {
            site.deploy(code()).await;
            site.raise("a", "go", ".").await;
        }
        assert_eq!(site.completed("a").await, "stored apart, inline");
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_raised_while_the_previous_activity_runs_waits() {
    for way in WAYS {
        let code = flow(async |context, _| {
            step(&context, "slow").await?;
            Ok(context.schedule_wait("go").await)
        });
        let site = Site::new(way, code).await;
        site.hold("slow");
        site.begin("a", "Main", "").await;
        site.raise("a", "go", "early").await;
        site.release("slow").await;
        assert_eq!(site.completed("a").await, "early");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_lost_a_race_takes_no_event() {
    for way in WAYS {
        let code = flow(async |context, _| {
            let timer = context.schedule_timer(seconds(5));
            assert!(
                context
                    .select2(timer, context.schedule_wait("go"))
                    .await
                    .is_first()
            );
            step(&context, "slow").await?;
            // Both are there by now, and the loser's stays.
            let race = context.select2(context.schedule_wait("go"), context.schedule_wait("other"));
            assert!(race.await.is_second());
            Ok(context.schedule_wait("go").await + &context.schedule_wait("go").await)
        });
        let site = Site::new(way, code).await;
        site.hold("slow");
        site.begin("a", "Main", "").await;
        site.skip(seconds(6)).await;
        for (name, data) in [("other", ""), ("go", "1"), ("go", "2")] {
            site.raise("a", name, data).await;
        }
        site.release("slow").await;
        assert_eq!(site.completed("a").await, "12");
    }
}

#[tokio::test(start_paused = true)]
async fn events_that_are_unread_at_the_end_show_in_the_history() {
    for way in WAYS {
        let site = Site::new(way, flow(collect)).await;
        for id in ["completed", "terminated"] {
            site.begin(id, "Main", "1").await;
            site.raise(id, "other", "seen").await;
            site.suspend(id, "").await.unwrap();
            for item in ["1", "2", "3"] {
                site.raise(id, "item", item).await;
            }
        }
        site.resume("completed").await.unwrap();
        site.terminate("terminated", "").await.unwrap();
        for (id, state, items) in [
            ("completed", InstanceState::Completed, 2),
            ("terminated", InstanceState::Terminated, 3),
        ] {
            site.ended(id, state).await;
            let (mut raised, mut unread) = (Vec::new(), Vec::new());
            for event in site.events(id).await {
                match event {
                    EventKind::EventRaised { data, .. } => raised.push(data),
                    EventKind::EventsUnread { name, count } => {
                        unread.push(format!("{count} {name}"))
                    }
                    _ => {}
                }
            }
            assert_eq!(raised, ["seen", "1", "2", "3"]);
            assert_eq!(unread, [format!("{items} item"), "1 other".into()]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_with_an_id_counts_once_across_executions_and_workers() {
    for way in WAYS {
        let mut site = Site::new(way, flow(collect)).await;
        let raise = async |site: &Site, id: &str| {
            site.raise_event_with_id("a", "item", id, id).await.unwrap()
        };
        assert_eq!(raise(&site, "0").await, Answer::AwaitsStart);
        assert_eq!(raise(&site, "0").await, Answer::Unchanged);
        site.begin("a", "Main", "13").await;
        for id in 1..12 {
            assert_eq!(raise(&site, &id.to_string()).await, Answer::Accepted);
            assert_eq!(raise(&site, &id.to_string()).await, Answer::Unchanged);
        }
        site.deploy(flow(collect)).await;
        assert_eq!(raise(&site, "0").await, Answer::Unchanged);
        raise(&site, "last").await;
        assert_eq!(site.completed("a").await, "0 1 2 3 4 5 6 7 8 9 10 11 last");
    }
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_events_wait_and_their_ids_are_remembered() {
    let code = flow(async |context, _| {
        context.schedule_wait("go").await;
        for expected in 0..10_000 {
            assert_eq!(context.schedule_wait("item").await, expected.to_string());
        }
        Ok(context.schedule_wait("item").await)
    });
    let site = Site::new(Way::Local, code).await;
    site.begin("a", "Main", "").await;
    let ids = Vec::from_iter((0..10_000).map(|it| it.to_string()));
    for ids in ids.chunks(25) {
        try_join_all(
            ids.iter()
                .map(|id| site.raise_event_with_id("a", "item", id, id)),
        )
        .await
        .unwrap();
    }
    site.raise("a", "go", "").await;
    let again = site.raise_event_with_id("a", "item", "again", "0");
    assert_eq!(again.await.unwrap(), Answer::Unchanged);
    site.raise("a", "item", "last").await;
    assert_eq!(site.completed("a").await, "last");
}

#[tokio::test(start_paused = true)]
async fn all_that_a_last_turn_asks_for_happens() {
    for way in WAYS {
        let code = flow(async |context, input| {
            let round = context.execution_id();
            context.schedule_orchestration("Step", format!("detached-{round}"), "detached");
            drop(context.schedule_sub_orchestration("Step", "child"));
            drop(step(&context, "activity"));
            account("a").signal(&context, &1)?;
            drop(account("a").call(&context, &10));
            match round {
                5 if input == "fail" => Err(input),
                5 => Ok(input),
                _ => context.continue_as_new(input).await,
            }
        });
        let site = Site::new(way, code).await;
        site.begin("a", "Main", "").await;
        assert_eq!(
            site.done_sorted(),
            [["activity"; 5], ["child"; 5], ["detached"; 5]].concat()
        );
        assert_eq!(
            site.ids(Query::all().state(InstanceState::Completed))
                .await
                .len(),
            11
        );
        assert_eq!(site.balance("a").await, 55);

        // The detached ones exist by now.
        site.begin("b", "Main", "fail").await;
        settle().await;
        assert_eq!(site.done_sorted(), [["activity"; 5], ["child"; 5]].concat());
        assert_eq!(site.balance("a").await, 110);
        site.assert_idle().await;
    }
}
