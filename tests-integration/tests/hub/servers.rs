//! The stores and queues that hubs are tested on.

use std::time::Duration;

use journal_taskhub::{Queues, Store};
use journal_testkit::settings;
use tokio::time::timeout;

/// Runs a case on each backend's URL in turn.
pub(crate) async fn on_every_backend(case: impl AsyncFn(&str)) {
    let directory = tempfile::tempdir().unwrap();
    let urls = [
        format!("sqlite:{}", directory.path().join("hub.db").display()),
        settings::required(settings::REDIS),
        settings::required(settings::REDIS_CLUSTER),
        azure_url("azblob"),
        azure_url("aztable"),
    ];
    for url in urls {
        println!("on {url}");
        let ended = timeout(Duration::from_secs(180), case(&url)).await;
        ended.unwrap_or_else(|_| panic!("the hub on {url} did not finish"));
    }
}

fn azure_url(scheme: &str) -> String {
    settings::required(settings::AZURE);
    format!("{scheme}://hubtests?connection={}", settings::AZURE)
}

pub(crate) async fn open(url: &str) -> (Store, Queues) {
    let store = journal_connect::open(url).await.unwrap();
    (store, journal_connect::open_queues(url).await.unwrap())
}
