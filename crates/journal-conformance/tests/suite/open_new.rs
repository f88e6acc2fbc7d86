//! A handle that takes its journal to be new, without looking.

use journal_core::{ErrorKind, JournalId, MemoryBackend, OpenOptions, Store};

#[tokio::test]
async fn it_creates_the_journal_and_never_writes_to_one_that_exists() {
    let store = Store::new(MemoryBackend::new());
    let id = JournalId::from_segments(["new"]).unwrap();
    let open = || store.open_new(&id, OpenOptions::new()).unwrap();
    open().append("first").await.unwrap();
    let error = open().append("second").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    let (_, contents) = store.open(&id).await.unwrap();
    assert_eq!(contents.into_bytes().await.unwrap(), "first");
}
