//! The workflows of the hand-made hubs. Their histories are stored, so they must not change.
//!
//! Most do something, wait for the event `go`, and then tell what they saw before it.

use std::time::Duration;

use journal_taskhub::{
    BackoffStrategy, Either2, Either3, Entity, EntityContext, EntityId,
    OrchestrationContext as Context, OrchestrationRegistry, RetryPolicy,
};
use serde::{Deserialize, Serialize};

type Output = Result<String, String>;

const MOMENT: Duration = Duration::from_millis(500);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Notes(pub(crate) String);

impl Entity for Notes {
    const NAME: &str = "notes";
    type Operation = String;
    type Reply = String;

    fn apply(&mut self, note: String, _: &mut EntityContext) -> Output {
        self.0 += &note;
        Ok(self.0.clone())
    }
}

pub(crate) fn notes(key: &str) -> EntityId<Notes> {
    EntityId::new(key)
}

/// The first release ran without `Late`, and without the third version of `Versioned`.
pub(crate) fn orchestrations() -> OrchestrationRegistry {
    OrchestrationRegistry::builder()
        .register("Return", |_, input: String| async { Ok(input) })
        .register("Fail", |_, input: String| async { Err(input) })
        .register("Gate", |context: Context, _| async move {
            Ok(go(&context).await)
        })
        .register("Call", call)
        .register("Steps", steps)
        .register("Held", held)
        .register("Retry", retry)
        .register("Sleeper", sleeper)
        .register("Raised", raised)
        .register("Waiting", waiting)
        .register("Queue", queue)
        .register("Joins", joins)
        .register("Dropper", dropper)
        .register("Parent", parent)
        .register("Family", family)
        .register("Guardian", guardian)
        .register("Versions", versions)
        .register_versioned("Versioned", "1.0.0", |it, input| versioned(it, input, 1))
        .register_versioned("Versioned", "2.0.0", |it, input| versioned(it, input, 2))
        .register("Values", values)
        .register("Reader", reader)
        .register("Between", between)
        .register("Noter", noter)
        .register("Large", large)
        .register_versioned("Versioned", "3.0.0", |it, input| versioned(it, input, 3))
        .register("Late", |_, input: String| async { Ok(input) })
        .build()
}

async fn go(context: &Context) -> String {
    context.dequeue_event("go").await
}

async fn call(context: Context, input: String) -> Output {
    let (activity, input) = input.split_once(' ').unwrap();
    context.schedule_activity(activity, input).await
}

fn policy(attempts: u32, delay: Duration) -> RetryPolicy {
    RetryPolicy::new(attempts).with_backoff(BackoffStrategy::Fixed { delay })
}

async fn steps(context: Context, _: String) -> Output {
    let in_time = policy(2, MOMENT).with_timeout(HOUR);
    let results = [
        context.schedule_activity("Echo", "plain").await,
        context.schedule_activity("Fail", "failed").await,
        context
            .schedule_activity("Echo", "tagged")
            .with_tag("rare")
            .await,
        context
            .schedule_activity_on_session("Echo", "pinned", "t")
            .await,
        context
            .schedule_activity_with_retry("Fail", "thrice", policy(3, MOMENT))
            .await,
        context
            .schedule_activity_with_retry("Fail", "twice", policy(2, Duration::ZERO))
            .await,
        context
            .schedule_activity_with_retry("Fail", "default", RetryPolicy::new(2))
            .await,
        context
            .schedule_activity_with_retry("Fail", "timed", in_time.clone())
            .await,
        context
            .schedule_activity_with_retry("Echo", "in time", in_time)
            .await,
    ];
    context.schedule_timer(MOMENT).await;
    let now = context
        .utc_now()
        .await?
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap();
    let drawn = format!("{} {}", now.as_millis(), context.new_guid().await?);
    let recorded = context.schedule_activity("Echo", &drawn).await?;
    go(&context).await;
    let is_fresh = !drawn.ends_with(&context.new_guid().await?) && context.utc_now().await.is_ok();
    let results = results.map(|it| it.unwrap_or_else(|error| format!("!{error}")));
    Ok(format!(
        "{} {} {is_fresh}",
        results.join(","),
        recorded == drawn
    ))
}

async fn held(context: Context, _: String) -> Output {
    let plain = context.schedule_activity("Held", "held");
    let tagged = context
        .schedule_activity("Held", "held tagged")
        .with_tag("rare");
    let pinned = context.schedule_activity_on_session("Held", "held pinned", "s");
    let done = context.schedule_activity("Echo", "done");
    let results = context.join(vec![plain, tagged, pinned, done]).await;
    Ok(results
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?
        .join(","))
}

async fn retry(context: Context, case: String) -> Output {
    let (activity, policy) = match case.as_str() {
        "backing off" => ("Flaky", policy(3, HOUR)),
        "timed out" => ("Stuck", policy(3, MOMENT).with_timeout(MOMENT)),
        _ => ("Stuck", policy(3, MOMENT).with_timeout(HOUR)),
    };
    let result = context
        .schedule_activity_with_retry(activity, case, policy)
        .await;
    go(&context).await;
    result
}

async fn sleeper(context: Context, _: String) -> Output {
    context.schedule_timer(HOUR).await;
    Ok("awake".into())
}

/// Was sent an event before its first wait, and another after it.
async fn raised(context: Context, _: String) -> Output {
    context.dequeue_event("listen").await;
    let first = context.schedule_wait("word").await;
    go(&context).await;
    Ok(format!("{first} {}", context.schedule_wait("word").await))
}

/// Was sent an event between the wait that lost and the one that it is in.
async fn waiting(context: Context, _: String) -> Output {
    let race = context.select2(
        context.schedule_wait("word"),
        context.schedule_timer(MOMENT),
    );
    let has_lost = matches!(race.await, Either2::Second(()));
    context.dequeue_event("listen").await;
    Ok(format!(
        "{has_lost} {}",
        context.schedule_wait("word").await
    ))
}

async fn queue(context: Context, _: String) -> Output {
    let race = context.select2(context.dequeue_event("q"), context.schedule_timer(MOMENT));
    let has_lost = matches!(race.await, Either2::Second(()));
    let race = context.select2(
        context.schedule_timer(HOUR * 100),
        context.dequeue_event("q"),
    );
    let Either2::Second(mut seen) = race.await else {
        return Err("the timer won".into());
    };
    go(&context).await;
    for _ in 0..3 {
        seen += &context.dequeue_event("q").await;
    }
    Ok(format!("{has_lost} {seen}"))
}

async fn joins(context: Context, _: String) -> Output {
    let context = &context;
    let nap = |millis: u32| context.schedule_activity("Nap", millis.to_string());
    let chain = |millis| async move {
        context
            .schedule_activity("Echo", nap(millis).await? + "+")
            .await
    };
    let all = context.join(vec![chain(300), chain(100), chain(200)]).await;
    let all = all.into_iter().collect::<Result<String, _>>()?;
    let (a, b) = context.join2(chain(120), chain(20)).await;
    let (c, d, ()) = context
        .join3(nap(130), chain(30), context.schedule_timer(MOMENT))
        .await;
    let third = context
        .select3(nap(9000), context.dequeue_event("never"), nap(40))
        .await;
    let is_third = matches!(third, Either3::Third(_));
    // Of two that are both ready the release took the first in the list, not the earlier.
    let (slow, quick) = (nap(150), nap(50));
    let (late_slow, late_quick) = (nap(160), nap(60));
    nap(400).await?;
    let is_first = matches!(context.select2(slow, quick).await, Either2::First(_));
    go(context).await;
    let is_still = matches!(
        context.select2(late_slow, late_quick).await,
        Either2::First(_)
    );
    Ok(format!(
        "{all} {}{}{}{} {is_third} {is_first} {is_still}",
        a?, b?, c?, d?
    ))
}

async fn dropper(context: Context, _: String) -> Output {
    let child = |id| context.schedule_sub_orchestration_with_id("Gate", id, "");
    drop(context.schedule_activity("Held", "dropped at once"));
    let activity = context.schedule_activity("Held", "dropped");
    context
        .select3(activity, child("dropped"), context.schedule_timer(MOMENT))
        .await;
    context.select2(child("dropped-later"), go(&context)).await;
    context.schedule_activity("Echo", "after dropping").await
}

async fn parent(context: Context, _: String) -> Output {
    context.schedule_orchestration("Call", "detached", "Held detached");
    let done = [
        context
            .schedule_sub_orchestration("Call", "Echo automatic")
            .await?,
        context
            .schedule_sub_orchestration_with_id("Return", "named", "named")
            .await?,
        context
            .schedule_sub_orchestration("Fail", "failed")
            .await
            .unwrap_err(),
    ];
    let automatic = context.schedule_sub_orchestration("Call", "Held child");
    let named = context.schedule_sub_orchestration_with_id("Gate", "named-gate", "");
    let (automatic, named) = context.join2(automatic, named).await;
    let new = context.schedule_sub_orchestration("Return", "new").await?;
    Ok(format!(
        "{},{},{},{new}",
        done.join(","),
        automatic?,
        named?
    ))
}

async fn family(context: Context, _: String) -> Output {
    let ids = (0..4).map(|number| format!("{}-{number}", context.instance_id()));
    let children = ids.map(|id| context.schedule_sub_orchestration_with_id("Gate", id, ""));
    let results = context.join(children.collect()).await;
    results.into_iter().collect()
}

async fn guardian(context: Context, ward: String) -> Output {
    context
        .schedule_sub_orchestration_with_id("Gate", ward, "")
        .await
}

async fn versions(context: Context, _: String) -> Output {
    let old = context.schedule_sub_orchestration_versioned("Versioned", Some("1.0.0".into()), "");
    let old = old.await?;
    let latest = context.schedule_sub_orchestration_with_id("Versioned", "version-2", "wait");
    Ok(format!("{old} {}", latest.await?))
}

async fn versioned(context: Context, input: String, version: u8) -> Output {
    if input == "wait" {
        go(&context).await;
    }
    Ok(format!("v{version}"))
}

async fn values(context: Context, input: String) -> Output {
    if input.is_empty() {
        context.set_kv_value("wiped", "1");
        context.clear_all_kv_values();
        for key in ["kept", "changed", "cleared"] {
            context.set_kv_value(key, "1");
        }
        context.set_custom_status("reset");
        context.reset_custom_status();
        context.set_custom_status("first");
        return context.continue_as_new("again").await;
    }
    let read = || {
        let values = ["wiped", "kept", "changed", "cleared"].map(|key| context.get_kv_value(key));
        let values = values.map(|value| value.unwrap_or("-".into())).concat();
        format!(
            "{values} {}",
            context.get_custom_status().unwrap_or_default()
        )
    };
    let before = read();
    context.schedule_activity("Echo", &before).await?;
    context.set_kv_value("changed", "2");
    context.clear_kv_value("cleared");
    context.set_custom_status("second");
    go(&context).await;
    Ok(format!("{before}, {}", read()))
}

async fn reader(context: Context, _: String) -> Output {
    let before = context
        .get_kv_value_from_instance("values", "changed")
        .await?;
    let missing = context
        .get_kv_value_from_instance("values", "cleared")
        .await?;
    go(&context).await;
    let after = context.get_kv_value_from_instance("values", "kept").await?;
    Ok(format!("{before:?} {missing:?} {after:?}"))
}

async fn between(context: Context, mut seen: String) -> Output {
    if seen.is_empty() {
        seen += &context.dequeue_event("q").await;
        context.set_custom_status("carried");
        context.set_kv_value("key", "kept");
        context.dequeue_event("turn").await;
        return context.continue_as_new(seen).await;
    }
    for _ in 0..4 {
        seen += &context.dequeue_event("q").await;
    }
    let kept = [context.get_custom_status(), context.get_kv_value("key")];
    Ok(format!(
        "{seen} {}",
        kept.map(Option::unwrap_or_default).join(" ")
    ))
}

async fn noter(context: Context, key: String) -> Output {
    notes(&key).signal(&context, &"a".into())?;
    let before = notes(&key).call(&context, &"b".into()).await?;
    go(&context).await;
    Ok(format!(
        "{before} {}",
        notes(&key).call(&context, &"z".into()).await?
    ))
}

async fn large(context: Context, input: String) -> Output {
    let echoed = context.schedule_activity("Echo", &input).await?;
    let event = context.dequeue_event("q").await;
    let held = context.schedule_activity("Held", &event).await?;
    Ok(format!(
        "{} {} {}",
        input.len(),
        echoed == input,
        held.len()
    ))
}
