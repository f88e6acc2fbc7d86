//! The steps of a change, each of which keeps the states and their index alike.

use std::{mem, sync::Arc};

use journal_core::Result;
use tokio::time::Instant;

use super::{
    live::Live,
    stored::{Outgoing, Stored},
};
use crate::{
    Id, InstanceState,
    env::Env,
    instance::{Change, Effect, Fault, Instance},
    message::{Activity, Link, Message, Progress},
    note::Note,
    payload::Text,
    telemetry,
};

pub(crate) struct Edit<'a> {
    pub(super) index: u32,
    pub(super) env: &'a Env,
    pub(super) stored: &'a mut Stored,
    pub(crate) live: &'a mut Live,
    pub(super) now: u64,
}

impl<'a> Edit<'a> {
    pub(super) fn new(
        index: u32,
        env: &'a Env,
        stored: &'a mut Stored,
        live: &'a mut Live,
    ) -> Self {
        Self {
            index,
            env,
            stored,
            live,
            now: env.now_ms(),
        }
    }

    pub(super) fn finish(mut self) -> Result<u64> {
        let last = self.draw();
        self.stored.last.set(last).map(|()| last)
    }

    fn draw(&mut self) -> u64 {
        self.live.last = self.env.number_above(self.live.last, self.now);
        self.live.last
    }

    /// The instance, if it is loaded. A clone must be dropped before a change, which would copy it.
    pub(super) fn instance(&self, id: &str) -> Option<&Arc<Instance>> {
        Some(&self.live.slots.get(id)?.cached.as_ref()?.instance)
    }

    /// Puts a message in its instance's inbox.
    pub(super) fn enqueue(&mut self, mut message: Arc<Message>) -> Result<()> {
        // A sender whose clock is ahead must not have it wait for timers that are not due.
        if message.at > self.now {
            Arc::make_mut(&mut message).at = self.now;
        }
        let key = self.draw();
        self.stored.messages.insert(key, Arc::clone(&message))?;
        self.live.add_message(key, message, self.now);
        Ok(())
    }

    /// Takes a message out of the inbox, if it is still there. Its text is now the caller's.
    pub(super) fn take(&mut self, id: &Id, key: u64) -> Result<Option<Arc<Message>>> {
        let message = self.live.slot(id).inbox.remove(key);
        self.live.message_count -= usize::from(message.is_some());
        self.stored.messages.remove(&key).map(|_| message)
    }

    pub(super) fn take_all(&mut self, id: &Id) -> Result<Vec<Arc<Message>>> {
        let keys = Vec::from_iter(self.live.slot(id).inbox.iter().map(|(key, _)| key));
        let taken = keys.into_iter().map(|key| self.take(id, key).transpose());
        taken.flatten().collect()
    }

    pub(super) fn set_timer(&mut self, id: &Id, run: u64, task: u64, due: u64) -> Result<()> {
        (self.stored.timers).insert((Arc::clone(id), run, task), due)?;
        self.live.note_due(due);
        self.live.timers.insert((due, Arc::clone(id), run, task));
        Ok(())
    }

    pub(super) fn clear_timer(&mut self, id: &Id, run: u64, task: u64) -> Result<()> {
        if let Some(due) = self.stored.timers.remove(&(Arc::clone(id), run, task))? {
            self.live.timers.remove(&(due, Arc::clone(id), run, task));
            self.live.slot(id).due.remove(&(due, run, task));
        }
        Ok(())
    }

    pub(super) fn schedule(&mut self, activity: Arc<Activity>) -> Result<()> {
        let key = self.draw();
        self.stored.activities.insert(key, Arc::clone(&activity))?;
        (self.live.activities).add(key, activity, Progress::default(), self.now);
        Ok(())
    }

    /// Removes an activity, tells it to stop if it runs here, and says whether it was there.
    pub(super) fn retire(&mut self, key: u64) -> Result<bool> {
        let Some(activity) = self.live.activities.remove(key) else {
            return Ok(false);
        };
        self.stored.activities.remove(&key)?;
        self.stored.progress.remove(&key)?;
        let id = &activity.caller.instance;
        // The history of its own run holds its input.
        if (self.instance(id)).is_none_or(|it| it.run() != activity.caller.run) {
            self.discard_text(id, Some(&activity.input))?;
        }
        self.clear_activity_fault(&activity.caller).map(|()| true)
    }

    /// An activity is no longer at fault. Its instance stays blocked while another is.
    pub(super) fn clear_activity_fault(&mut self, task: &Link) -> Result<()> {
        let id = &task.instance;
        let instance = self.instance(id).filter(|it| it.run() == task.run);
        let shown = instance.and_then(|it| it.fault.clone());
        if let Some(shown) = shown.filter(|it| it.task == Some(task.task)) {
            let other = self.live.activities.faulted_task(id, task.run);
            self.set_fault(
                id,
                other.map(|task| Fault {
                    task: Some(task),
                    ..shown
                }),
            )?;
            self.live.requeue(id);
        }
        Ok(())
    }

    /// Stores what has become of an activity, and has it go on from there.
    pub(crate) fn resume(&mut self, key: u64, change: impl FnOnce(&mut Progress)) -> Result<()> {
        if let Some(mut progress) = self.live.activities.get(key).map(|it| it.progress()) {
            change(&mut progress);
            self.stored.progress.insert(key, progress.clone())?;
            self.live.activities.resume(key, progress, self.now);
            self.live.bells.timer.notify_one();
            self.env.work_ready.notify_waiters();
        }
        Ok(())
    }

    /// Stores the attempts of an activity that runs.
    pub(crate) fn count_attempts(&mut self, key: u64) -> Result<()> {
        if let Some(pending) = self.live.activities.get(key) {
            self.stored.progress.insert(key, pending.progress())?;
        }
        Ok(())
    }

    /// Shows why an instance is blocked, or that it no longer is.
    pub(super) fn set_fault(&mut self, id: &Id, fault: Option<Fault>) -> Result<()> {
        match self.instance(id) {
            Some(instance) if instance.exists() && instance.fault != fault => {
                self.change(id, Effect::Fault(fault), Vec::new())
            }
            _ => Ok(()),
        }
    }

    /// Changes an instance, which must be loaded.
    pub(super) fn change(&mut self, id: &Id, effect: Effect, dropped: Vec<Arc<str>>) -> Result<()> {
        let Some(instance) = self.instance(id) else {
            return Ok(());
        };
        let (before, after, is_damaged) = (
            instance.record(),
            instance.changes,
            instance.damage.is_some(),
        );
        self.live.last = self.live.last.max(instance.revision);
        let is_deletion = matches!(effect, Effect::Delete);
        let change = Arc::new(Change {
            instance: Arc::clone(id),
            revision: self.draw(),
            after,
            at: self.now,
            effect,
            dropped,
        });
        let revision = change.revision;
        self.stored.changes.insert(revision, Arc::clone(&change))?;
        self.live.add_change(change);

        let record = self.instance(id).and_then(|instance| instance.record());
        let has_ended = is_deletion || record.as_ref().is_some_and(|it| it.state.is_finished());
        let mut is_urgent = has_ended;
        if has_ended {
            self.live.watchers.remove(id);
        }
        if is_damaged {
            // What the index counted it as is not known.
            self.stored.is_indexed.set(false)?;
        } else if record != before {
            telemetry::count_change(id, before.as_ref(), record.as_ref());
            is_urgent |= (record.as_ref()).is_some_and(|it| it.state == InstanceState::Blocked);
            self.reindex(id, revision, before, record)?;
        }
        let usual = Instant::now() + self.env.settings.publish_interval;
        let time = match is_urgent {
            true => usual.min(self.live.next_batch()),
            false => usual,
        };
        self.live.publish_by(id, time);
        Ok(())
    }

    /// Drops an instance's changes up to a revision, and returns them.
    pub(super) fn forget_changes(&mut self, id: &Id, through: u64) -> Result<Vec<Arc<Change>>> {
        let changes = &mut self.live.slot(id).changes;
        let later = changes.split_off(changes.partition_point(|c| c.revision <= through));
        let forgotten = mem::replace(changes, later);
        for change in &forgotten {
            self.stored.changes.remove(&change.revision)?;
            self.live.unpublished.remove(&change.revision);
        }
        Ok(forgotten)
    }

    /// Notes that a write of an instance's journal may still be on its way. One that creates the
    /// journal would undo a deletion, so for a while a deletion leaves a marker in its way.
    pub(super) fn doubt(&mut self, id: &Id) -> Result<()> {
        let doubted = self.stored.doubted.insert(Arc::clone(id), self.now);
        doubted.map(drop)
    }

    /// Puts a note in the outbox. One for this partition goes that way too, as its instance may have
    /// to be loaded.
    pub(super) fn send(&mut self, from: &Id, note: Note) -> Result<()> {
        let receivers = note.instances();
        let to = receivers
            .first()
            .map_or(self.index, |id| self.env.partition_of(id));
        let payload_of = note.text().and_then(Text::path).map(|_| Arc::clone(from));
        let (key, number) = (self.draw(), self.stored.next_note(to)?);
        let outgoing = Arc::new(Outgoing {
            to,
            number,
            note,
            payload_of,
        });
        self.stored.outbox.insert(key, Arc::clone(&outgoing))?;
        self.live.outboxes[to as usize].push_back((key, outgoing));
        Ok(())
    }

    /// Drops the oldest notes for a partition, which have been sent.
    pub(super) fn forget_notes(&mut self, to: u32, count: usize) -> Result<()> {
        for (key, outgoing) in Vec::from_iter(self.live.outboxes[to as usize].drain(..count)) {
            self.stored.outbox.remove(&key)?;
            if let Some(path) = outgoing.note.text().and_then(Text::path)
                && let Some(sender) = &outgoing.payload_of
            {
                self.discard(sender, path)?;
            }
        }
        Ok(())
    }

    pub(super) fn discard_text(&mut self, id: &Id, text: Option<&Text>) -> Result<()> {
        let path = text.and_then(Text::path);
        path.map_or(Ok(()), |path| self.discard(id, path))
    }

    /// Has a payload deleted, unless its instance holds it after all.
    pub(super) fn discard(&mut self, id: &Id, path: &Arc<str>) -> Result<()> {
        let discarded = self.stored.garbage.insert(Arc::clone(path), Arc::clone(id));
        discarded.map(drop)
    }
}
