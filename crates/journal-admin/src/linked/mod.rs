//! Journals that refer to each other, and so are taken together or not at all: those of one task
//! hub, or of one namespace of jobs.

mod still;

use std::{collections::BTreeMap, fmt};

use futures_util::{StreamExt, future::try_join_all};
use journal_core::{Error, ErrorKind, JournalId, ListOptions, Result, Store};
use journal_queue::Queues;
use parking_lot::Mutex;

use crate::{Selection, run::incomplete};

const HUBS: &str = "taskhubs/";
const JOBS: &str = "journal-jobs/";
const MOST_PARTITIONS: u32 = 16;

/// One set of linked journals, by the prefix of their ids.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Set(String);

impl Set {
    /// Leases and the like belong to no set: they change all the time, and nothing rests on them.
    pub(crate) fn of(id: &JournalId) -> Option<Self> {
        let id = id.as_str();
        let root = [HUBS, JOBS].into_iter().find(|root| id.starts_with(root))?;
        let (_, path) = id[root.len()..].split_once('/')?;
        let mut folders = path.split('/');
        let is_passing = match root {
            HUBS => matches!(folders.next(), Some("leases" | "workers" | "sessions")),
            _ => path == "probe" || matches!(folders.nth(1), Some("lease" | "replies")),
        };
        (!is_passing).then(|| Self(id[..id.len() - path.len()].into()))
    }

    /// The set of a journal, unless the selection names journals within it.
    pub(crate) fn whole(id: &JournalId, selection: &Selection) -> Option<Self> {
        Self::of(id).filter(|set| match selection {
            Selection::Range(options) => options.range().prefix().len() <= set.0.len(),
            Selection::Ids(_) => false,
        })
    }

    fn listing(&self) -> ListOptions {
        ListOptions::prefix(&self.0)
    }

    pub(crate) fn refusal(&self, why: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Conflict, format!("{self} {why}"))
    }

    pub(crate) fn cut_in_two(&self) -> Error {
        let prefix = &self.0;
        Error::invalid_input(format!(
            "the range holds only a part of {self}; take all of {prefix:?}, or none"
        ))
    }

    /// The messages in a hub's control queues, which are accepted work that no journal has yet. Its
    /// other queues hold only what its partitions offer again, and replies that nothing rests on.
    pub(crate) async fn queued(&self, queues: Option<&Queues>) -> Result<u64> {
        if !self.0.starts_with(HUBS) {
            return Ok(0);
        }
        let queues = queues.ok_or_else(|| {
            let message = format!("{self} is left out, as the store's queues are not at hand");
            Error::new(ErrorKind::Misconfigured, message)
        })?;
        let depth = async |index| {
            let queue = queues.queue(&format!("{}control/{index:02}", self.0))?;
            Ok::<_, Error>(queue.depth().await?.messages)
        };
        let depths = try_join_all((0..MOST_PARTITIONS).map(depth)).await?;
        Ok(depths.into_iter().sum())
    }

    /// Refuses a target that has journals of the set which `is_coming` does not know, as the two
    /// would be mixed.
    pub(crate) async fn check_target(
        &self,
        target: &Store,
        is_coming: impl Fn(&JournalId) -> bool,
    ) -> Result<()> {
        let mut listing = target.list(self.listing());
        while let Some(entry) = listing.next().await {
            match entry {
                Ok(entry) if Self::of(&entry.id).is_some() && !is_coming(&entry.id) => {
                    return Err(self.refusal(format_args!(
                        "has other journals in the target, such as {:?}, and the two must not be \
                         mixed; use an empty target, or replace it there by a mirroring copy",
                        entry.id.as_str()
                    )));
                }
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(incomplete(error)),
                _ => {}
            }
        }
        Ok(())
    }
}

impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.split('/').nth(1).unwrap_or_default();
        match self.0.starts_with(HUBS) {
            true => write!(f, "the task hub {name:?}"),
            false => write!(f, "the job namespace {name:?}"),
        }
    }
}

/// The linked journals that a run has met and put off.
#[derive(Default)]
pub(crate) struct PutOff(Mutex<BTreeMap<Set, Vec<JournalId>>>);

impl PutOff {
    /// Whether the journal is one to put off.
    pub(crate) fn takes(&self, id: &JournalId, selection: &Selection) -> bool {
        let set = Set::whole(id, selection);
        set.map(|set| self.0.lock().entry(set).or_default().push(id.clone()))
            .is_some()
    }

    pub(crate) fn into_sets(self) -> BTreeMap<Set, Vec<JournalId>> {
        self.0.into_inner()
    }
}
