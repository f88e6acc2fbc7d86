//! The first release's samples, and its example's workflow. Only their imports have been changed,
//! and nothing else in them may be.

mod workflow;

use std::{env, process::Command, thread};

use journal_taskhub::{Hub, Queues, Store};

const IS_CHILD: &str = "JOURNAL_TEST_CHILD";

/// Runs the calling test again, in an empty directory and with only these variables. True in that run.
fn is_set_apart(variables: impl FnOnce() -> Vec<(&'static str, String)>) -> bool {
    if env::var_os(IS_CHILD).is_some() {
        return true;
    }
    let (directory, test) = (tempfile::tempdir().unwrap(), thread::current());
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([test.name().unwrap(), "--exact", "--include-ignored"]);
    child.env_clear().env(IS_CHILD, "1").envs(variables());
    let run = child.current_dir(&directory).output().unwrap();
    let said = String::from_utf8_lossy(&run.stdout);
    assert!(run.status.success() && said.contains(" 1 passed"), "{said}");
    false
}

mod order {
    include!("samples/order.rs");

    #[tokio::test]
    async fn ships() {
        if crate::is_set_apart(Vec::new) {
            example().await.unwrap();
        }
    }
}

mod entities {
    include!("samples/entities.rs");

    #[tokio::test]
    async fn an_order_takes_from_the_stock() {
        use journal_taskhub::{ActivityRegistry, OrchestrationRegistry};

        let (store, queues) = (Store::in_memory(), Queues::in_memory());
        let builder = Hub::builder("orders").entity::<Stock>();
        let hub = builder.open(&store, &queues).await.unwrap();
        let code = OrchestrationRegistry::builder().register("Order", order);
        let _runtime = hub
            .start_runtime(ActivityRegistry::builder().build(), code.build())
            .await;
        restock(&store, &queues).await.unwrap();
        let tea = EntityId::<Stock>::new("tea");
        while hub.entity_state(&tea).await.unwrap().is_none() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        for (item, output) in [("tea", "9 left"), ("milk", "out of stock")] {
            let id = hub.start("Order", item).await.unwrap();
            hub.wait(&id).await.unwrap();
            assert_eq!(hub.output(&id).await.unwrap().unwrap(), output);
        }
    }
}

mod scaling {
    include!("samples/scaling.rs");

    #[tokio::test]
    #[ignore = "needs `cargo xtask test`"]
    async fn a_worker_and_a_client_join() {
        use journal_testkit::azurite::Azurite;

        // The sample fixes its names, so it has an emulator to itself.
        let mut emulator = None;
        let mut account = || {
            emulator
                .insert(Azurite::start().unwrap())
                .connection_string()
        };
        if crate::is_set_apart(|| vec![("Workflows", account())]) {
            let worker = join(Role::Full).await.unwrap();
            let partitions = join(Role::Client)
                .await
                .unwrap()
                .partitions()
                .await
                .unwrap();
            let owners = Vec::from_iter(partitions.iter().map(|it| it.owner.as_deref()));
            assert_eq!(owners, [Some(worker.worker_id()); 8]);
            worker.shutdown().await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_examples_order_ships_if_it_is_approved() {
    let builder = Hub::builder("orders").entity::<workflow::Sales>();
    let hub = builder
        .open(&Store::in_memory(), &Queues::in_memory())
        .await
        .unwrap();
    let _runtime = hub
        .start_runtime(workflow::activities(), workflow::orchestrations())
        .await;
    let shipped = "shipped tea, milk; 2 items sold in all";
    for (answer, output) in [("yes", shipped), ("no", "not approved")] {
        let id = hub.start("Order", "tea,milk").await.unwrap();
        hub.enqueue_event(&id, "approval", answer).await.unwrap();
        hub.wait(&id).await.unwrap();
        assert_eq!(hub.output(&id).await.unwrap().unwrap(), output);
    }
}
