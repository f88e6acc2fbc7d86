//! A partition's counts, which its lease carries for other processes.

use journal_lease::Sighting;
use serde::{Deserialize, Serialize};

use super::Partition;
use crate::{Id, InstanceState, json, names::escape, names::unescape};

const PROPERTY: &str = "backlog";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Backlog {
    pub(crate) running: u64,
    pub(crate) messages: u64,
    pub(crate) timers: u64,
    pub(crate) activities: u64,
    /// Notes for other partitions.
    pub(crate) outgoing: u64,
    /// Since when the oldest due message or ready activity has waited.
    pub(crate) waiting_since: Option<u64>,
}

impl Backlog {
    pub(crate) fn published(lease: &Sighting) -> Option<Self> {
        let text = unescape(lease.properties().get(PROPERTY)?)?;
        json::decode("the backlog", text.as_bytes()).ok()
    }
}

impl Partition {
    pub(crate) fn backlog(&self) -> Backlog {
        let running = self.stored.peek(|stored| {
            let buckets = stored.buckets.values();
            let running = buckets.map(|it| it.in_state(InstanceState::Running) + it.entities());
            running.sum()
        });
        let live = self.live.lock();
        let firsts = [live.ready.front(), live.wanted.front()];
        let messages = firsts.into_iter().flatten().filter_map(|id| {
            let slot = live.slots.get(id)?;
            let message = slot.inbox.iter().next().map(|(_, message)| message.at);
            message.or(slot.due.first().map(|(due, ..)| *due))
        });
        let activities = live.activities.ready(u64::MAX);
        let activities = activities.filter_map(|(_, mut ready)| ready.next());
        Backlog {
            running: running.unwrap_or_default(),
            messages: live.message_count as u64,
            timers: (live.timers.len() + live.later.len()) as u64,
            activities: live.activities.len() as u64,
            outgoing: live.outboxes.iter().map(|outbox| outbox.len() as u64).sum(),
            waiting_since: messages.chain(activities.map(|(key, _)| key / 1000)).min(),
        }
    }

    /// Has the lease's next renewal, or its release, carry the counts.
    pub(crate) fn publish_backlog(&self) -> Backlog {
        let backlog = self.backlog();
        let text = json::encode(&backlog).map(|json| escape(&json));
        // It is far below every backend's limit.
        _ = text.and_then(|text| self.lease.publish(PROPERTY, Some(&text)));
        backlog
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.lease.epoch()
    }

    /// How many messages and activities an instance has.
    pub(crate) fn waiting_for(&self, id: &Id) -> u64 {
        let live = self.live.lock();
        let messages = live.slots.get(id).map_or(0, |it| it.inbox.iter().len());
        (messages + live.activities.of_instance(id, None).len()) as u64
    }

    /// Whether the attempts of an activity must be stored before it runs.
    pub(crate) fn is_suspect(&self, key: u64) -> bool {
        key <= self.live.lock().suspect_through
    }
}
