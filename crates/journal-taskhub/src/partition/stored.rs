//! The states of a partition's journal. Every key that is one number comes from `last`.

use std::{collections::BTreeMap, sync::Arc};

use journal_core::Result;
use journal_state::{Durable, DurableMap, DurableValue, Journaled};
use serde::{Deserialize, Serialize};

use crate::{
    Id,
    env::{Env, insist},
    index::{Snapshot, Summary, Unindexed},
    instance::Change,
    message::{Activity, Message, Progress},
    note::{Mark, Note},
    payload::Text,
    released,
};

/// The task of the timer that a later start waits for.
pub(super) const START_TIMER: u64 = u64::MAX;

#[derive(Durable)]
pub(crate) struct Stored {
    pub(super) epoch: DurableValue<u64>,
    /// The last number drawn.
    pub(super) last: DurableValue<u64>,
    pub(super) worker: DurableValue<Option<Owner>>,
    #[durable(name = "inbox")]
    pub(super) messages: DurableMap<u64, Arc<Message>>,
    /// Due times, by instance, run and task.
    pub(super) timers: DurableMap<(Id, u64, u64), u64>,
    #[durable(name = "work")]
    pub(super) activities: DurableMap<u64, Arc<Activity>>,
    pub(super) progress: DurableMap<u64, Progress>,
    /// How often an instance's turn has begun since a crash, and not ended.
    pub(super) attempts: DurableMap<Id, u32>,
    /// The changes that may not be in their instances' journals yet, by revision.
    #[durable(name = "unpublished")]
    pub(super) changes: DurableMap<u64, Arc<Change>>,
    /// The instances whose journals a stray write may yet create, and since when.
    pub(super) doubted: DurableMap<Id, u64>,
    #[durable(name = "notes")]
    pub(super) outbox: DurableMap<u64, Arc<Outgoing>>,
    /// How many notes each partition has been given.
    pub(super) numbered: DurableMap<u32, u64>,
    pub(super) marks: DurableMap<String, Mark>,
    /// What entities have answered to clients, by token.
    pub(super) replies: DurableMap<Id, EntityReply>,
    /// Payloads to delete, unless their instances still hold them.
    #[durable(name = "dropped")]
    pub(super) garbage: DurableMap<Arc<str>, Id>,
    /// Whether the two states of the index can be relied on.
    pub(super) is_indexed: DurableValue<bool>,
    pub(super) buckets: DurableMap<u64, Summary>,
    pub(super) unindexed: DurableMap<(u64, Id), Unindexed>,
    #[durable(flatten)]
    pub(super) released: released::States,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Owner {
    /// Format 1 has only this form, so its workers cannot open a partition that has the other.
    Released(String),
    /// Without an `id`, the last owner handed the partition over.
    Current { version: u32, id: Option<String> },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Outgoing {
    pub(crate) to: u32,
    pub(crate) number: u64,
    pub(crate) note: Note,
    /// The instance whose payload the note names. Its receiver is sent a copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) payload_of: Option<Id>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct EntityReply {
    pub(super) entity: Id,
    pub(super) at: u64,
    pub(super) reply: Result<Text, Text>,
}

impl Owner {
    pub(super) fn now(id: Option<String>) -> Self {
        Self::Current { version: 2, id }
    }

    pub(super) fn id(&self) -> Option<&str> {
        match self {
            Self::Released(id) => Some(id),
            Self::Current { id, .. } => id.as_deref(),
        }
    }
}

impl Stored {
    /// What a partition has committed, for a process that does not own it.
    pub(crate) async fn read(env: &Env, index: u32) -> Result<Journaled<Self>> {
        let id = env.names.partition(index)?;
        insist(&env.store, || Journaled::open(&env.store, &id)).await
    }

    pub(super) fn next_note(&mut self, to: u32) -> Result<u64> {
        let number = self.numbered.get(&to).copied().unwrap_or_default();
        self.numbered.insert(to, number.saturating_add(1))?;
        Ok(number)
    }

    /// In order.
    pub(crate) fn changes(&self) -> impl Iterator<Item = &Arc<Change>> {
        BTreeMap::from_iter(self.changes.iter()).into_values()
    }

    pub(crate) fn released_changes(&self) -> released::Changes {
        self.released.changes_by_instance()
    }

    pub(crate) fn index(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        if *self.is_indexed {
            snapshot.buckets = Some(self.buckets.iter().map(|(key, it)| (*key, *it)).collect());
            for ((bucket, id), entry) in self.unindexed.iter() {
                let records = snapshot.unindexed.entry(*bucket).or_default();
                records.insert(Arc::clone(id), entry.record.clone());
            }
        }
        snapshot
    }
}
