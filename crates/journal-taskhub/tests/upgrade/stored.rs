//! A hub that the first release stored, put back into a simulated world.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use journal_core::{FormatKey, JournalId, OpenOptions, Properties};
use journal_taskhub::{Queues, Store};
use serde::Deserialize;

use crate::{generated::Play, world::World};

#[derive(Deserialize)]
pub(crate) struct StoredHub {
    journals: BTreeMap<String, StoredJournal>,
    queues: BTreeMap<String, Vec<String>>,
    /// The hub's time, in milliseconds.
    stopped_at: Option<u64>,
    /// If its workflows were generated.
    pub(crate) play: Option<Play>,
}

#[derive(Deserialize)]
struct StoredJournal {
    format: String,
    properties: BTreeMap<String, String>,
    /// In hexadecimal for a payload.
    content: String,
}

pub(crate) fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

impl StoredHub {
    pub(crate) fn read(path: &Path) -> Self {
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }

    pub(crate) async fn restore(&self, store: &Store, queues: &Queues) {
        for (id, stored) in &self.journals {
            let content = match stored.format == "taskhub-payload-1" {
                true => hex::decode(&stored.content).unwrap(),
                false => stored.content.clone().into_bytes(),
            };
            let id = JournalId::new(id).unwrap();
            let options = OpenOptions::new().format(FormatKey::stored(&stored.format));
            let mut journal = store.open_writer_with(&id, options).await.unwrap();
            let properties = Properties::from_iter(stored.properties.clone());
            journal
                .replace_with_properties(content, &properties)
                .await
                .unwrap();
        }
        for (name, messages) in &self.queues {
            for message in messages {
                queues
                    .queue(name)
                    .unwrap()
                    .send(message.clone())
                    .await
                    .unwrap();
            }
        }
    }

    /// A second after it was stopped.
    pub(crate) fn world(&self) -> World {
        let world = World::new();
        let now = Duration::from_millis(self.stopped_at.unwrap() + 1000);
        world.time.set(UNIX_EPOCH + now);
        let queues = Queues::new(world.queues.clone());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build();
        runtime
            .unwrap()
            .block_on(self.restore(&world.store, &queues));
        world
    }
}
