//! A backup of a live hub, restored to another provider.

use std::{fs, sync::Arc, time::Duration};

use journal_core::{Bytes, FormatKey, ListOptions, Properties, Store};
use journal_taskhub::{
    ActivityRegistry, Hub, InstanceState, OrchestrationContext, OrchestrationRegistry, Runtime,
};
use journal_testkit::{command::JournalCommand, settings};
use tokio::{
    task::block_in_place,
    time::{sleep, timeout},
};

use crate::servers::open;

const INSTANCES: usize = 8;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `cargo xtask test`"]
async fn waiting_workflows_finish_after_a_restore_to_another_provider() {
    let directory = tempfile::tempdir().unwrap();
    let sqlite = |name| format!("sqlite:{}", directory.path().join(name).display());
    let redis = || {
        let server = settings::required(settings::REDIS);
        format!("{server}?prefix=backup{:x}", rand::random::<u64>())
    };
    let azure = |scheme| {
        let name = format!("backup{:x}", rand::random::<u64>());
        format!("{scheme}://{name}?connection={}", settings::AZURE)
    };
    let moves = [
        (sqlite("from.db"), redis()),
        (redis(), azure("azblob")),
        (azure("azblob"), azure("aztable")),
        (azure("aztable"), sqlite("to.db")),
    ];
    let moves = moves.map(|(from, to)| tokio::spawn(back_up_and_restore(from, to)));
    for moved in moves {
        timeout(Duration::from_secs(300), moved)
            .await
            .unwrap()
            .unwrap();
    }
}

async fn back_up_and_restore(from: String, to: String) {
    let journal =
        JournalCommand::on(&from).env(settings::AZURE, &settings::required(settings::AZURE));
    let run = |words: &[&str]| block_in_place(|| journal.run(words));
    let (store, hub, runtime) = worker(&from).await;
    for number in 0..INSTANCES {
        let id = number.to_string();
        hub.start_with_id(&id, "Parent", input(number))
            .await
            .unwrap();
    }
    for number in 0..INSTANCES {
        let child = format!("child-{number}");
        while hub
            .status(&child)
            .await
            .unwrap()
            .is_none_or(|s| s.state != InstanceState::Running)
        {
            sleep(Duration::from_millis(20)).await;
        }
    }
    hub.flush().await.unwrap();
    let epochs = async || Vec::from_iter(hub.partitions().await.unwrap().iter().map(|p| p.epoch));
    let (epochs_before, stored) = (epochs().await, dump(&store).await);

    run(&["backup", "hub.tar.zst"]).text();
    run(&["verify"]).text();
    let listed = run(&["hub", "--hub", "moved", "list", "--state", "running"]).text();
    assert_eq!(listed.lines().count(), 2 * INSTANCES);
    assert!(dump(&store).await == stored, "reading changed {from}");
    finish(&hub).await;
    assert_eq!(epochs().await, epochs_before, "the live writer was fenced");
    runtime.shutdown(Some(0)).await;
    hub.shutdown().await.unwrap();
    for entry in store.list(ListOptions::all()).into_sorted().await.unwrap() {
        store
            .open_writer(&entry.id)
            .await
            .unwrap()
            .delete()
            .await
            .unwrap();
    }

    let archive = fs::read(journal.directory().join("hub.tar.zst")).unwrap();
    fs::write(
        journal.directory().join("cut.tar.zst"),
        &archive[..archive.len() - 40],
    )
    .unwrap();
    run(&["--store", &to, "restore", "cut.tar.zst"]).assert_failed(1, "archive");
    let restored = run(&["--store", &to, "restore", "hub.tar.zst"]);
    assert!(
        restored.stderr.contains(" 0 identical"),
        "{}",
        restored.stderr
    );
    restored.text();
    assert!(dump(&open(&to).await.0).await == stored, "{to} differs");

    let (_, hub, runtime) = worker(&to).await;
    finish(&hub).await;
    runtime.shutdown(Some(0)).await;
    hub.shutdown().await.unwrap();
}

/// Every other one is stored apart.
fn input(number: usize) -> String {
    number.to_string().repeat(1 + number % 2 * 100_000)
}

async fn finish(hub: &Hub) {
    for number in 0..INSTANCES {
        let (id, child) = (number.to_string(), format!("child-{number}"));
        hub.enqueue_event(&child, "go", "!").await.unwrap();
        hub.wait(&id).await.unwrap();
        assert!(hub.output(&id).await.unwrap() == Some(input(number) + "!"));
    }
}

/// Leases, the roster and the partitions' own upkeep go on while the hub is idle.
async fn dump(store: &Store) -> Vec<(String, Option<FormatKey>, Properties, Bytes)> {
    let mut all = Vec::new();
    for folder in ["hub", "instances/", "payloads/"] {
        let listing = store.list(ListOptions::prefix(format!("taskhubs/moved/{folder}")));
        for entry in listing.into_sorted().await.unwrap() {
            let contents = store.open(&entry.id).await.unwrap().1;
            let metadata = contents.metadata().unwrap().clone();
            let bytes = contents.into_bytes().await.unwrap();
            all.push((
                entry.id.as_str().into(),
                metadata.format,
                metadata.properties,
                bytes,
            ));
        }
    }
    assert!(all.len() > 2 * INSTANCES);
    all
}

async fn worker(url: &str) -> (Store, Hub, Arc<Runtime>) {
    let (store, queues) = open(url).await;
    let builder = Hub::builder("moved").lease_duration(Duration::from_secs(12));
    let builder = builder.max_poll_interval(Duration::from_millis(500));
    let hub = builder.open(&store, &queues).await.unwrap();
    let orchestrations = OrchestrationRegistry::builder()
        .register(
            "Parent",
            |context: OrchestrationContext, input: String| async move {
                let child = format!("child-{}", context.instance_id());
                context
                    .schedule_sub_orchestration_with_id("Child", child, input)
                    .await
            },
        )
        .register(
            "Child",
            |context: OrchestrationContext, input: String| async move {
                Ok(input + &context.dequeue_event("go").await)
            },
        );
    let activities = ActivityRegistry::builder().build();
    let runtime = hub.start_runtime(activities, orchestrations.build()).await;
    (store, hub, runtime)
}
