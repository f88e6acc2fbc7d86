//! The events that earlier executions left unread.
//!
//! They stay here until one reads them, so that continuing as new costs the same however many wait.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::payload::Text;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Mailbox {
    by_name: BTreeMap<String, VecDeque<Carried>>,
    /// How many it has ever taken.
    count: u64,
    bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Carried {
    /// Its place among the events of all names.
    pub(crate) place: u64,
    pub(crate) at: u64,
    pub(crate) data: Text,
}

impl Mailbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(crate) fn get(&self, name: &str, index: usize) -> Option<&Carried> {
        self.by_name.get(name)?.get(index)
    }

    pub(crate) fn push(&mut self, name: &str, at: u64, data: Text) {
        let place = self.count;
        self.count = place.saturating_add(1);
        self.bytes = self.bytes.saturating_add(weight(&data));
        let events = self.by_name.entry(name.to_owned()).or_default();
        events.push_back(Carried { place, at, data });
    }

    pub(super) fn pop(&mut self, name: &str) -> Option<Carried> {
        let events = self.by_name.get_mut(name)?;
        let event = events.pop_front();
        if events.is_empty() {
            self.by_name.remove(name);
        }
        event.inspect(|event| self.bytes = self.bytes.saturating_sub(weight(&event.data)))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &Carried)> {
        let names = self.by_name.iter();
        names.flat_map(|(name, events)| events.iter().map(move |event| (name, event)))
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &Text> {
        self.iter().map(|(_, event)| &event.data)
    }

    pub(super) fn weight(&self) -> u64 {
        self.bytes
    }
}

fn weight(data: &Text) -> u64 {
    64 + data.inline().map_or(0, str::len) as u64
}
