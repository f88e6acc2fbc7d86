//! Taking over a partition that is in format 1. [`released`] does the translating.

use std::{collections::BTreeMap, sync::Arc};

use journal_core::Result;
use journal_state::Journaled;

use super::{
    edit::Edit,
    stored::{Outgoing, Owner, Stored},
};
use crate::{
    Id,
    env::Env,
    instance::{Change, Effect},
    manifest, released,
};

/// Moves the waiting work into the states of format 2, in one commit. The instances that it has
/// changes for are published anew; the others stay as they are until they next change.
pub(super) async fn upgrade(env: &Env, index: u32, stored: &mut Journaled<Stored>) -> Result<()> {
    if matches!(*stored.worker, Some(Owner::Current { .. })) {
        return Ok(());
    }
    manifest::raise(env).await?;
    let work = released::work(env, index, &stored.released).await?;
    let now = env.now_ms();
    let mut last = *stored.last;
    let mut draw = || {
        last = env.number_above(last, now);
        last
    };
    for instance in stored.released_changes().into_keys() {
        let change = Change {
            instance,
            revision: draw(),
            after: 0,
            at: now,
            effect: Effect::Touch,
            dropped: Vec::new(),
        };
        stored.changes.insert(change.revision, change.into())?;
    }
    let mut outbox = work.outbox;
    for note in work.inbox {
        outbox.push((index, stored.next_note(index)?, note));
    }
    for (to, number, note) in outbox {
        let payload_of = None;
        let outgoing = Outgoing {
            to,
            number,
            note,
            payload_of,
        };
        stored.outbox.insert(draw(), outgoing.into())?;
    }
    stored.timers.extend(work.timers)?;
    // An offer of format 1 is in a queue that nobody reads now.
    let progress = BTreeMap::from_iter(stored.progress.iter().map(|(key, it)| (*key, it.clone())));
    stored.progress.clear()?;
    for (key, activity) in work.activities {
        stored.activities.insert(key, activity)?;
        if let Some(mut progress) = progress.get(&key).cloned() {
            (progress.offered, progress.attempts) = (None, 0);
            stored.progress.insert(key, progress)?;
        }
    }
    stored.released.clear_work()?;
    let owner = stored
        .worker
        .as_ref()
        .and_then(Owner::id)
        .map(str::to_owned);
    stored.worker.set(Some(Owner::now(owner)))?;
    stored.last.set(draw())?;
    stored.commit().await
}

impl Edit<'_> {
    /// Drops what format 1 left of an instance, which has been published in format 2.
    pub(super) fn forget_released(&mut self, id: &Id) -> Result<()> {
        let mut payloads = Vec::new();
        if let Some(cached) = &mut self.live.slot(id).cached
            && !cached.instance.released_payloads.is_empty()
        {
            payloads.append(&mut Arc::make_mut(&mut cached.instance).released_payloads);
        }
        for change in self.live.released_changes.remove(id).unwrap_or_default() {
            payloads.extend(self.stored.released.forget(&change)?);
        }
        payloads.iter().try_for_each(|path| self.discard(id, path))
    }
}
