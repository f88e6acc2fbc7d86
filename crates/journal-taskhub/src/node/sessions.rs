//! Activity sessions. A journal names the process that holds each, for as long as that is on the
//! roster and has work of the session.

use std::{collections::HashMap, sync::Arc, time::Duration};

use journal_core::{ErrorKind, Journal, JournalId, Properties, Result};
use tokio::time::{Instant, sleep};

use super::{Node, roster::View};
use crate::{
    env::{insist, report},
    message::Lane,
};

const FORMAT: &str = "taskhub-session-1";
/// How long it is believed that another process holds a session, or that none does.
const HEARSAY: Duration = Duration::from_secs(1);
/// How long a session stays with a process that has no activity of it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Sessions {
    own: HashMap<Arc<str>, Session>,
    others: HashMap<Arc<str>, (Option<String>, Instant)>,
}

struct Session {
    used: Instant,
    /// Whether its journal is known to name this process.
    is_claimed: bool,
}

impl Sessions {
    pub(super) fn is_here(&self, id: &str) -> bool {
        self.own.contains_key(id)
    }

    /// The other process that holds it, if it was looked up lately.
    pub(super) fn holder(&self, id: &str) -> Option<Option<&str>> {
        let known = self.others.get(id).filter(|(_, at)| at.elapsed() < HEARSAY);
        known.map(|(worker, _)| worker.as_deref())
    }

    pub(super) fn admits(&self, id: &str) -> bool {
        self.is_here(id) || self.holder(id).flatten().is_none()
    }

    /// Notes a use, and says whether the session is claimed.
    fn touch(&mut self, id: &Arc<str>) -> &mut bool {
        let (used, is_claimed) = (Instant::now(), false);
        let session = self.own.entry(Arc::clone(id));
        let session = session.or_insert(Session { used, is_claimed });
        session.used = used;
        &mut session.is_claimed
    }

    /// Others may have taken this process for dead, and its sessions with it.
    pub(super) fn doubt_claims(&mut self) {
        (self.own.values_mut()).for_each(|session| session.is_claimed = false);
    }
}

impl Node {
    /// Makes sure that no other process holds a session, and says whether this one now does.
    pub(super) async fn claim_session(self: &Arc<Self>, id: &Arc<str>) -> Result<bool> {
        if *self.desk.lock().sessions.touch(id) {
            return Ok(true);
        }
        let _claiming = self.claiming.lock().await;
        // First, as a claim that seems to fail may be stored, and have work sent here.
        self.start_receiving(Lane::Worker(self.env.worker.clone()));
        let name = self.env.names.session(id)?;
        let other = insist(&self.env.store, || async {
            let (mut journal, holder) = self.read_session(&name).await?;
            match holder {
                Some(worker) => Ok(Some(worker).filter(|worker| *worker != self.env.worker)),
                None => {
                    let properties = Properties::from([("worker", &self.env.worker)]);
                    journal.replace_with_properties("", &properties).await?;
                    Ok(None)
                }
            }
        });
        let other = other.await?;
        let sessions = &mut self.desk.lock().sessions;
        if other.is_some() {
            sessions.own.remove(id);
            (sessions.others).insert(Arc::clone(id), (other, Instant::now()));
            return Ok(false);
        }
        sessions.others.remove(id);
        *sessions.touch(id) = true;
        Ok(true)
    }

    /// A session's journal, and its holder if that is alive and not on standby.
    pub(super) async fn read_session(&self, name: &JournalId) -> Result<(Journal, Option<String>)> {
        let (journal, found) = self.env.read(name, &[FORMAT]).await?;
        let holder = found.and_then(|(mut metadata, _)| metadata.properties.remove("worker"));
        let Some(worker) = holder else {
            return Ok((journal, None));
        };
        let is_known = self.view.borrow().is_at_work(&worker);
        // It may have joined since the roster was last read.
        let is_alive = is_known || View::read(&self.env).await?.is_at_work(&worker);
        Ok((journal, is_alive.then_some(worker)))
    }

    pub(super) async fn look_up_session(&self, id: &Arc<str>) -> Result<()> {
        let (_, holder) = self.read_session(&self.env.names.session(id)?).await?;
        let other = holder.filter(|worker| *worker != self.env.worker);
        self.desk
            .lock()
            .sessions
            .others
            .insert(Arc::clone(id), (other, Instant::now()));
        Ok(())
    }

    /// Lets other processes have the sessions that have been idle for this long.
    async fn release_sessions(&self, idle_timeout: Duration) -> Result<()> {
        let _claiming = self.claiming.lock().await;
        let over: Vec<_> = {
            let desk = &mut *self.desk.lock();
            for id in desk.running.values().flat_map(|it| &it.activity.session) {
                (desk.sessions.own.entry(Arc::clone(id))).and_modify(|it| it.used = Instant::now());
            }
            let is_over = |_: &_, it: &mut Session| it.used.elapsed() >= idle_timeout;
            desk.sessions
                .own
                .extract_if(is_over)
                .map(|(id, _)| id)
                .collect()
        };
        let mut outcome = Ok(());
        for id in over {
            let name = self.env.names.session(&id)?;
            let released = insist(&self.env.store, || async {
                let (mut journal, holder) = self.read_session(&name).await?;
                match holder.is_none_or(|worker| worker == self.env.worker) {
                    true => journal.delete().await,
                    false => Ok(()),
                }
            });
            outcome = outcome.and(released.await);
        }
        outcome
    }

    pub(super) async fn give_up_sessions(&self) -> Result<()> {
        self.release_sessions(Duration::ZERO).await?;
        let own = Lane::Worker(self.env.worker.clone());
        let has_queue = self.desk.lock().receiving.contains(&own);
        match has_queue {
            true => self.env.work_queue(&own)?.remove().await,
            false => Ok(()),
        }
    }

    pub(super) async fn watch_sessions(self: Arc<Self>) {
        loop {
            sleep(HEARSAY / 2).await;
            let has_any = {
                let sessions = &mut self.desk.lock().sessions;
                let has_any = !(sessions.own.is_empty() && sessions.others.is_empty());
                sessions.others.retain(|_, (_, at)| at.elapsed() < HEARSAY);
                has_any
            };
            if has_any {
                self.env.work_ready.notify_waiters();
                match self.release_sessions(IDLE_TIMEOUT).await {
                    Err(error) if error.kind() != ErrorKind::Closed => report("session", &error),
                    _ => {}
                }
            }
        }
    }
}
