use journal_taskhub::{Hub, Result, Role};

async fn join(role: Role) -> Result<Hub> {
    // The variables that start with `Workflows` give the account, and how to sign in.
    let url = "azblob://workflows?connection=Workflows";
    let store = journal_connect::open(url).await?;
    let queues = journal_connect::open_queues(url).await?;
    Hub::builder("orders").role(role).partitions(8).open(&store, &queues).await
}
