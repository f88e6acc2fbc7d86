//! Skipping time, and replaying exported histories.

use journal_taskhub::{ErrorKind, History, InstanceState::Running, testing};

use crate::site::{Code, Context, DAY, Outcome, Site, Way, account, flow, step};

async fn monthly(context: Context, _: String) -> Outcome {
    let began = context.now();
    for _ in 0..3 {
        context.schedule_timer(DAY * 30).await;
        context.schedule_sub_orchestration("Step", "bill").await?;
    }
    let passed = context.now().duration_since(began).unwrap();
    Ok((passed == DAY * 90).to_string())
}

/// On the real clock with threads, as users' tests are.
#[tokio::test(flavor = "multi_thread")]
async fn skipping_time_stops_at_each_timer() {
    let site = Site::new(Way::Local, flow(monthly)).await;
    let began = site.time.now();
    site.start_with_id("a", "Main", "").await.unwrap();
    testing::skip_time(&site, &site.time, DAY * 89)
        .await
        .unwrap();
    assert_eq!((site.done().len(), site.state("a").await), (2, Running));
    testing::skip_time(&site, &site.time, DAY * 11)
        .await
        .unwrap();
    assert_eq!(site.output("a").await.unwrap().as_deref(), Some("true"));
    assert_eq!(site.time.now(), began + DAY * 100);
}

#[tokio::test(start_paused = true)]
async fn skipping_time_takes_the_owner() {
    let site = Site::new(Way::Remote, flow(monthly)).await;
    let refused = testing::skip_time(&site, &site.time, DAY).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
}

/// Its second execution depends on all that the first hands on.
fn varied(last_step: &'static str) -> Code {
    flow(move |context, _| async move {
        if context.execution_id() == 1 {
            context.set_kv_value("key", "inherited");
            context.schedule_wait("next").await;
            return context.continue_as_new("").await;
        }
        step(&context, context.schedule_wait("carried").await).await?;
        step(&context, context.get_kv_value("key").unwrap()).await?;
        step(&context, context.new_guid().await?).await?;
        account("a").call(&context, &1).await?;
        step(&context, last_step).await?;
        context.schedule_wait("go").await;
        step(&context, "end").await
    })
}

#[tokio::test(start_paused = true)]
async fn an_exported_history_replays_under_code_that_fits_and_names_the_step_that_does_not() {
    let site = Site::tuned(Way::Remote, varied("last"), |it| it.large_payload_bytes(3)).await;
    site.fail("end", 1);
    let mut histories = Vec::new();
    for id in ["running", "failed", "completed", "cancelled", "terminated"] {
        site.begin(id, "Main", "").await;
        site.raise(id, "carried", "from before").await;
        site.raise(id, "next", "").await;
        match id {
            "running" => {}
            "cancelled" => _ = site.cancel(id, "").await.unwrap(),
            "terminated" => _ = site.terminate(id, "").await.unwrap(),
            _ => site.raise(id, "go", "").await,
        }
        crate::site::settle().await;
        histories.push(site.export(id, None).await.unwrap());
    }
    site.rewind("failed", "").await.unwrap();
    site.completed("failed").await;
    histories.push(site.export("failed", None).await.unwrap());
    site.done();

    let (same, changed) = (varied("last").build(), varied("lost").build());
    testing::replay(&same, &site.export("running", Some(1)).await.unwrap()).unwrap();
    for history in histories {
        let history: History =
            serde_json::from_str(&serde_json::to_string(&history).unwrap()).unwrap();
        testing::replay(&same, &history).unwrap();
        let error = testing::replay(&changed, &history).unwrap_err();
        assert!(error.message().contains("task 5"), "{error}");
    }
    assert_eq!(site.done(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_replay_notices_code_that_ends_otherwise() {
    let site = Site::new(Way::Local, flow(|context, input| step(&context, input))).await;
    site.begin("a", "Main", "").await;
    let history = site.export("a", None).await.unwrap();
    let goes_on = flow(async |context, input| {
        Ok(step(&context, input).await? + &context.schedule_wait("go").await)
    });
    let fails = flow(async |context, input| Err(step(&context, input).await?));
    for code in [goes_on, fails] {
        let error = testing::replay(&code.build(), &history).unwrap_err();
        assert!(
            error.message().contains("does not end as its history"),
            "{error}"
        );
    }
}
