//! An order workflow: `cargo run -p example-orders [ORDER] [--ask]`. Kill it at any point and run
//! it again, and the order goes on from where it was. With `--ask` it waits for you to approve.

mod workflow;

use std::time::Duration;

use journal_taskhub::Hub;

use crate::workflow::{APPROVAL, AWAITING_APPROVAL, ORDER};

const STORE: &str = "sqlite:journal.db";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut arguments = Vec::from_iter(std::env::args().skip(1));
    let asks = arguments.extract_if(.., |word| word == "--ask").count() > 0;
    let id = arguments.pop().unwrap_or("order-1".into());

    let store = journal_connect::open(STORE).await?;
    let queues = journal_connect::open_queues(STORE).await?;
    let hub = Hub::builder("orders")
        .entity::<workflow::Sales>()
        // A restart waits out the lease of the process that died. On a local disk it can be short.
        .lease_duration(Duration::from_secs(2))
        .open(&store, &queues)
        .await?;
    let runtime = hub
        .start_runtime(workflow::activities(), workflow::orchestrations())
        .await;

    // This does nothing if an earlier run has started the order.
    let items = Vec::from(["tea", "milk", "scones"].map(String::from));
    hub.start_with_id(&id, ORDER, &items).await?;
    println!("{id}: placed");
    if needs_approval(&hub, &id).await? {
        if asks {
            println!("{id}: approve with `journal hub --hub orders raise {id} approval true`");
        } else {
            println!("{id}: approving");
            hub.raise_event(&id, APPROVAL, &true).await?;
        }
    }
    match hub.result(ORDER, &id).await? {
        Ok(outcome) => println!("{id}: Completed: {outcome}"),
        Err(error) => println!("{id}: not completed: {error}"),
    }

    runtime.shutdown(None).await;
    hub.shutdown().await?;
    queues.close().await?;
    Ok(store.close().await?)
}

/// Waits until the order asks for approval, or has finished.
async fn needs_approval(hub: &Hub, id: &str) -> anyhow::Result<bool> {
    loop {
        // After a crash the start is queued, until the dead process's lease has run out.
        if let Some(status) = hub.status(id).await? {
            if status.state.is_finished() {
                return Ok(false);
            }
            if hub.custom_status(id).await?.as_deref() == Some(AWAITING_APPROVAL) {
                return Ok(true);
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
