//! The combinators of `futures` replay the way that they first ran.

use futures_util::{StreamExt, future::join_all, select_biased, stream, stream::FuturesUnordered};
use journal_taskhub::testing;

use crate::site::{Code, Context, Outcome, Site, WAYS, flow, seconds, step};

/// More than `join_all` polls one by one.
const WIDTH: usize = 40;

/// Two steps, so that the order of the first ones' results decides what is asked for next.
async fn branch(context: &Context, number: usize) -> String {
    let first = step(context, number.to_string()).await.unwrap();
    step(context, format!("after {first}")).await.unwrap();
    first
}

fn scrambled() -> Vec<String> {
    (0..WIDTH).map(|it| (it * 7 % WIDTH).to_string()).collect()
}

/// The output, which must be the same in every way, if results come in the [`scrambled`] order.
async fn outcome(code: fn() -> Code) -> String {
    let mut outputs = Vec::new();
    for way in WAYS {
        let site = Site::new(way, code()).await;
        scrambled().iter().for_each(|input| site.hold(input));
        site.begin("a", "Main", "").await;
        for (place, input) in scrambled().iter().enumerate() {
            site.release(input).await;
            if place % 9 == 0 {
                site.worker().clear_cache();
            }
        }
        outputs.push(site.completed("a").await);
        testing::replay(&code().build(), &site.export("a", None).await.unwrap()).unwrap();
        assert_eq!(site.done().len(), 2 * WIDTH);
    }
    outputs.dedup();
    let [output] = outputs.try_into().unwrap();
    output
}

#[tokio::test(start_paused = true)]
async fn join_all_keeps_its_own_order() {
    let code = || {
        flow(async |context, _| {
            Ok(join_all((0..WIDTH).map(|it| branch(&context, it)))
                .await
                .join(" "))
        })
    };
    assert_eq!(
        outcome(code).await,
        Vec::from_iter((0..WIDTH).map(|it| it.to_string())).join(" ")
    );
}

#[tokio::test(start_paused = true)]
async fn futures_unordered_gives_the_order_of_arrival() {
    let code = || {
        flow(async |context, _| {
            let branches = FuturesUnordered::from_iter((0..WIDTH).map(|it| branch(&context, it)));
            Ok(branches.collect::<Vec<_>>().await.join(" "))
        })
    };
    assert_eq!(outcome(code).await, scrambled().join(" "));
}

#[tokio::test(start_paused = true)]
async fn futures_unordered_with_a_step_in_its_loop_misses_nothing() {
    let code = || {
        flow(async |context, _| {
            let mut steps =
                FuturesUnordered::from_iter((0..WIDTH).map(|it| step(&context, it.to_string())));
            let mut order = Vec::new();
            while let Some(result) = steps.next().await {
                order.push(result?);
                step(&context, "between").await?;
            }
            Ok(order.join(" "))
        })
    };
    assert_eq!(outcome(code).await, scrambled().join(" "));
}

#[tokio::test(start_paused = true)]
async fn a_window_of_steps_replays_alike() {
    let code = || {
        flow(async |context, _| {
            let branches = stream::iter(0..WIDTH).map(|it| branch(&context, it));
            Ok(branches
                .buffer_unordered(5)
                .collect::<Vec<_>>()
                .await
                .join(" "))
        })
    };
    assert_eq!(outcome(code).await.split(' ').count(), WIDTH);
}

async fn monitor(context: Context, _: String) -> Outcome {
    let (mut work, mut seen) = (step(&context, "work"), Vec::new());
    let mut deadline = context.schedule_timer(seconds(10));
    while seen.len() < 4 {
        seen.push(select_biased! {
            () = deadline => "deadline".into(),
            result = work => result?,
            data = context.schedule_wait("go") => data,
        });
        step(&context, "note").await?;
    }
    Ok(seen.join(" "))
}

#[tokio::test(start_paused = true)]
async fn a_biased_select_takes_what_has_piled_up_in_time_order() {
    for way in WAYS {
        let site = Site::new(way, flow(monitor)).await;
        site.hold("work");
        site.hold("note");
        site.begin("a", "Main", "").await;
        site.raise("a", "go", "1").await;
        site.release("work").await;
        site.raise("a", "go", "2").await;
        site.skip(seconds(10)).await;
        site.release("note").await;
        assert_eq!(site.completed("a").await, "1 work 2 deadline");
    }
}
