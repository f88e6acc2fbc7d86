//! Descriptors carry serde values and typed errors.

use journal_taskhub::{
    Activity, ActivityRegistry, ErrorKind, Event, InstanceState::Blocked, Orchestration,
    RetryPolicy, TaskError,
};
use serde::{Deserialize, Serialize};

use crate::site::{Code, Context, Site, WAYS, Way, basics, seconds, settle};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    items: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum ShipError {
    TooMany { most: u32 },
}

const SHIP: Activity<Order, u64, ShipError> = Activity::new("Ship");
const FULFIL: Orchestration<Order, u64, ShipError> = Orchestration::new("Fulfil");
const TRY: Orchestration<Order, u64, TaskError<ShipError>> = Orchestration::new("Try");
const GATHER: Orchestration<Order, u64, TaskError<ShipError>> = Orchestration::new("Gather");
const MORE: Event<u32> = Event::new("more");

fn code() -> Code {
    basics()
        .register(FULFIL, |context, order| {
            context.schedule_activity(SHIP, &order)
        })
        .register(TRY, |context, order| {
            let policy = RetryPolicy::new(9).retry_if(|ShipError::TooMany { most }| *most == 0);
            context.schedule_activity_with_retry(SHIP, &order, policy)
        })
        .register(GATHER, async |context: Context, order: Order| match context
            .schedule_wait(MORE)
            .await
        {
            Ok(0) => context.schedule_sub_orchestration(FULFIL, &order).await,
            more => {
                let items = order.items + more.unwrap_or(0);
                context.continue_as_new(GATHER.with(&Order { items })).await
            }
        })
}

async fn shop(way: Way) -> Site {
    let mut site = Site::new(way, code()).await;
    let ship =
        ActivityRegistry::builder().register(SHIP, async |_, order: Order| match order.items {
            0..=5 => Ok(u64::from(order.items) * 100),
            _ => Err(ShipError::TooMany { most: 5 }),
        });
    site.deploy_with(code(), ship.build()).await;
    site
}

#[tokio::test(start_paused = true)]
async fn values_and_errors_keep_their_types_through_every_kind_of_step() {
    for way in WAYS {
        let site = shop(way).await;
        let too_many = || TaskError::Failed(ShipError::TooMany { most: 5 });
        for (more, expected) in [(2, Ok(300)), (7, Err(TaskError::Failed(too_many())))] {
            let id = site.start(GATHER, &Order { items: 1 }).await.unwrap();
            // The wait gives an error for it, and the workflow goes on.
            site.raise(&id, "more", "not a number").await;
            site.raise_event(&id, MORE, &more).await.unwrap();
            site.raise_event(&id, MORE, &0).await.unwrap();
            assert_eq!(site.result(GATHER, &id).await.unwrap(), expected);
        }
        let id = site.start(TRY, &Order { items: 6 }).await.unwrap();
        assert!(site.wait_timeout(&id, seconds(9)).await.unwrap().is_some());
        assert_eq!(
            site.result(TRY, &id).await.unwrap(),
            Err(TaskError::Failed(too_many()))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_says_how_an_instance_was_stopped() {
    for way in WAYS {
        let site = shop(way).await;
        for id in ["a", "b"] {
            site.start_with_id(id, GATHER, &Order { items: 1 })
                .await
                .unwrap();
        }
        settle().await;
        site.cancel("a", "why").await.unwrap();
        site.terminate("b", "why").await.unwrap();
        assert_eq!(
            site.result(GATHER, "a").await.unwrap(),
            Err(TaskError::Cancelled("why".into()))
        );
        assert_eq!(
            site.result(GATHER, "b").await.unwrap(),
            Err(TaskError::Terminated("why".into()))
        );
        assert_eq!(
            site.result(FULFIL, "a").await.unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_name_carries_the_same_as_json_and_what_does_not_fit_blocks() {
    for way in WAYS {
        let site = shop(way).await;
        site.begin("good", "Fulfil", r#"{"items": 2}"#).await;
        assert_eq!(site.completed("good").await, "200");
        site.begin("bad", "Fulfil", r#"{"items": "secret"}"#).await;
        let reason = site.reason("bad", Blocked).await;
        assert!(
            reason.contains("cannot read its input") && !reason.contains("secret"),
            "{reason}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_that_does_not_fit_its_descriptor_blocks() {
    const DO: Activity<String, u32> = Activity::new("Do");
    let code = crate::site::flow(async |context, input| {
        Ok(context.schedule_activity(DO, &input).await?.to_string())
    });
    let site = Site::new(Way::Local, code).await;
    site.begin("a", "Main", "secret").await;
    let reason = site.reason("a", Blocked).await;
    assert!(
        reason.starts_with("task 1: its answer cannot be read") && !reason.contains("secret"),
        "{reason}"
    );
}
