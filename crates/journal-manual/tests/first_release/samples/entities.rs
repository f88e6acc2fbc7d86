use journal_taskhub::{
    Entity, EntityContext, EntityId, Hub, Queues, Store, OrchestrationContext,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
struct Stock(u32);

#[derive(Serialize, Deserialize)]
enum Change {
    Add(u32),
    Take(u32),
}

impl Entity for Stock {
    const NAME: &str = "stock";
    type Operation = Change;
    type Reply = u32;

    fn apply(&mut self, change: Change, _: &mut EntityContext) -> Result<u32, String> {
        self.0 = match change {
            Change::Add(count) => self.0.saturating_add(count),
            Change::Take(count) => self.0.checked_sub(count).ok_or("out of stock")?,
        };
        Ok(self.0)
    }
}

async fn order(context: OrchestrationContext, item: String) -> Result<String, String> {
    let left = EntityId::<Stock>::new(&item).call(&context, &Change::Take(1)).await?;
    Ok(format!("{left} left"))
}

async fn restock(store: &Store, queues: &Queues) -> journal_taskhub::Result<()> {
    let hub = Hub::builder("orders").entity::<Stock>().open(store, queues).await?;
    hub.signal_entity(&EntityId::<Stock>::new("tea"), &Change::Add(10)).await
}
