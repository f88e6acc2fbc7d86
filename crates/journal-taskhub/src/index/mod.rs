//! The index of a partition's instances, by state and time.
//!
//! Instances fall into buckets by when they were created. Each bucket is a journal of status
//! records, and the partition keeps its counts by state, so a query reads only the buckets that can
//! match. The latest records stay in the partition until there are enough to be worth a write.

pub(crate) mod bucket;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::{Id, InstanceState, Query, instance::Record, names::is_entity};

/// A bucket with this many instances takes none that is created later.
pub(crate) const BUCKET_SIZE: u64 = 512;
const ENTITIES: usize = InstanceState::ALL.len();

/// What a partition knows of a bucket. Its key is the earliest time of creation that it takes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// For each state, and last for entities.
    counts: [u64; ENTITIES + 1],
    /// The latest time of creation in it.
    pub(crate) latest: u64,
    /// How many lines its journal has.
    pub(crate) lines: u64,
}

/// A record that its bucket does not have yet; without one, the instance was deleted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Unindexed {
    pub(crate) revision: u64,
    pub(crate) record: Option<Record>,
}

/// A partition's part of the index at one moment.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// `None` until the index has been built.
    pub(crate) buckets: Option<BTreeMap<u64, Summary>>,
    pub(crate) unindexed: HashMap<u64, HashMap<Id, Option<Record>>>,
}

impl Summary {
    fn count_of(&mut self, id: &str, record: &Record) -> &mut u64 {
        let place = record.state as usize;
        &mut self.counts[if is_entity(id) { ENTITIES } else { place }]
    }

    pub(crate) fn add(&mut self, id: &str, record: &Record) {
        let count = self.count_of(id, record);
        *count = count.saturating_add(1);
        self.latest = self.latest.max(record.created);
    }

    pub(crate) fn remove(&mut self, id: &str, record: &Record) {
        let count = self.count_of(id, record);
        *count = count.saturating_sub(1);
    }

    pub(crate) fn total(&self) -> u64 {
        self.counts.into_iter().fold(0, u64::saturating_add)
    }

    pub(crate) fn in_state(&self, state: InstanceState) -> u64 {
        self.counts[state as usize]
    }

    pub(crate) fn entities(&self) -> u64 {
        self.counts[ENTITIES]
    }

    /// Whether a record that is created at this time opens the next bucket.
    pub(crate) fn is_closed_to(&self, created: u64) -> bool {
        self.total() >= BUCKET_SIZE && created > self.latest
    }

    /// Whether the bucket that starts at `earliest` can hold a match.
    pub(crate) fn may_match(&self, earliest: u64, query: &Query) -> bool {
        let mut states = InstanceState::ALL.into_iter();
        let has_any = match query.wants_entities() {
            true => self.entities() > 0,
            false => states.any(|state| query.wants(state) && self.in_state(state) > 0),
        };
        has_any && query.overlaps(earliest, self.latest)
    }
}
