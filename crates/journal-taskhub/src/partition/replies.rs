//! The replies that a partition owes, some of which take a while.

use journal_core::Result;
use tokio::sync::watch;

use super::{Partition, live::Live};
use crate::{Answer, Id, note::Reply};

/// A reply, once the note that asked for it is committed.
pub(crate) enum Owed {
    Now(Reply),
    /// [`Answer::Accepted`], once every process can read what became of the instance.
    Published(Id),
    /// Once the instance has finished, or is known not to exist.
    End(Id),
    /// An entity's reply under this token.
    EntityReply(Id),
}

impl From<Answer> for Owed {
    fn from(answer: Answer) -> Self {
        Self::Now(Reply::Answer(answer))
    }
}

impl Live {
    fn watch(&mut self, key: &Id) -> watch::Receiver<()> {
        self.watchers.entry(key.clone()).or_default().subscribe()
    }
}

impl Partition {
    /// For a process that reads what is published.
    pub(crate) async fn reply(&self, owed: Owed) -> Result<Reply> {
        let (id, answer) = match owed {
            Owed::Now(reply) => return Ok(reply),
            Owed::EntityReply(token) => return self.await_reply(&token).await,
            Owed::Published(id) => (id, Answer::Accepted),
            Owed::End(id) => match self.await_end(&id).await? {
                true => (id, Answer::Finished),
                false => (id, Answer::NotFound),
            },
        };
        self.publish_now(&id).await?;
        Ok(Reply::Answer(answer))
    }

    /// Waits until an instance has finished or is damaged, and says whether there is one. That may
    /// not be committed yet.
    pub(crate) async fn await_end(&self, id: &Id) -> Result<bool> {
        let mut is_caught_up = false;
        loop {
            let changed = {
                let _pin = self.load(id).await?;
                let mut live = self.live.lock();
                let instance = live.use_cached(id).ok_or_else(|| self.gone())?;
                if instance.ending().is_some() || instance.damage.is_some() {
                    return Ok(true);
                }
                instance.exists().then(|| live.watch(id))
            };
            match changed {
                Some(changed) => self.await_change(changed).await?,
                // An ousted owner's word proves nothing.
                None if is_caught_up => return self.confirm().await.map(|()| false),
                // Its start may be on its way.
                None => is_caught_up = self.catch_up().await.map(|()| true)?,
            }
        }
    }

    async fn await_reply(&self, token: &Id) -> Result<Reply> {
        loop {
            let changed = self.live.lock().watch(token);
            let found = self.stored.peek(|stored| {
                let reply = stored.replies.get(token).map(|kept| kept.reply.clone());
                reply.map(|reply| (reply, *stored.last))
            });
            match found.map_err(|_| self.gone())? {
                Some((reply, last)) => {
                    return self.commit(last).await.map(|()| Reply::Entity(reply));
                }
                None => self.await_change(changed).await?,
            }
        }
    }

    async fn await_change(&self, mut changed: watch::Receiver<()>) -> Result<()> {
        let woken = self.closed.run_until_cancelled(changed.changed()).await;
        woken.map(drop).ok_or_else(|| self.gone())
    }
}
