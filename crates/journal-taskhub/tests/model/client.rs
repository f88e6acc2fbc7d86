//! Carries out the cues of a script.

use std::{fmt::Debug, time::Duration};

use journal_taskhub::{Hub, Result, clock::Clock};
use tokio::time::sleep;

use super::{
    facts::Reply,
    flaw::Flaw,
    program::{Cue, Program, RAISED, millis},
    runner,
};

const LOOK_AGAIN: Duration = Duration::from_millis(200);
const REASON: &str = "by the script";

pub(crate) struct Client {
    pub(crate) hub: Hub,
    pub(crate) clock: Clock,
    pub(crate) root: Program,
    pub(crate) flaw: Option<Flaw>,
}

impl Client {
    /// Tries until it has an answer. `earlier` counts the same cues before this one.
    pub(crate) async fn carry_out(&self, cue: &Cue, earlier: usize) -> Reply {
        let id = self.root.id();
        match cue {
            Cue::Restart | Cue::LateEvent => {
                while self.is_finished(&id).await != Some(true) {
                    sleep(LOOK_AGAIN).await;
                }
            }
            Cue::TerminateChild(child) | Cue::PurgeChild(child) => {
                while self.is_finished(&format!("p{child}")).await.is_none() {
                    sleep(LOOK_AGAIN).await;
                }
            }
            _ => {}
        }
        let (sent, mut was_repeated) = (millis(self.clock.now()), false);
        let answer = loop {
            match self.send(cue, earlier).await {
                Ok(answer) => break answer,
                Err(_) => was_repeated = true,
            }
            sleep(LOOK_AGAIN).await;
        };
        Reply {
            answer,
            sent,
            accepted: millis(self.clock.now()),
            was_repeated,
            was_found: self.is_finished(&id).await.is_some(),
        }
    }

    async fn is_finished(&self, id: &str) -> Option<bool> {
        loop {
            match self.hub.status(id).await {
                Ok(status) => return status.map(|it| it.state.is_finished()),
                Err(_) => sleep(LOOK_AGAIN).await,
            }
        }
    }

    async fn send(&self, cue: &Cue, earlier: usize) -> Result<String> {
        let (hub, id, data) = (&self.hub, &self.root.id(), earlier.to_string());
        match (cue, self.flaw) {
            (Cue::Start, flaw) => {
                let (name, input) = (self.root.orchestration(), runner::input(&self.root));
                let answer = name_of(hub.start_with_id(id, &name, input).await)?;
                Ok(if flaw == Some(Flaw::AlwaysCreates) {
                    "Created".into()
                } else {
                    answer
                })
            }
            (Cue::Event(name), Some(Flaw::OrdersByDelivery)) => {
                let (hub, id, name) = (hub.clone(), id.clone(), name.clone());
                tokio::spawn(async move {
                    sleep(Duration::from_secs(2)).await;
                    hub.raise_event(&id, &name, data).await
                });
                Ok("Accepted".into())
            }
            (Cue::Event(name), _) => {
                let event_id = format!("{name} {data}");
                name_of(hub.raise_event_with_id(id, name, data, &event_id).await)
            }
            (Cue::LateEvent, _) => name_of(hub.raise_event(id, RAISED, "late").await),
            (Cue::Cancel, _) | (Cue::Terminate, Some(Flaw::TerminatesByCancelling)) => {
                name_of(hub.cancel(id, REASON).await)
            }
            (Cue::CancelNothing, _) => name_of(hub.cancel("nothing", REASON).await),
            (Cue::Terminate, _) => name_of(hub.terminate(id, REASON).await),
            (Cue::Suspend, Some(Flaw::IgnoresSuspension)) => Ok("Accepted".into()),
            (Cue::Suspend, _) => name_of(hub.suspend(id, REASON).await),
            (Cue::Resume, _) => name_of(hub.resume(id).await),
            (Cue::Restart, _) => name_of(hub.restart(id).await),
            (Cue::TerminateChild(child), _) => {
                name_of(hub.terminate(&format!("p{child}"), REASON).await)
            }
            (Cue::PurgeChild(child), _) => match hub.purge(&format!("p{child}"), true).await {
                // An earlier try may have done it.
                Err(error) if error.kind() != journal_taskhub::ErrorKind::NotFound => Err(error),
                _ => Ok("Purged".into()),
            },
        }
    }
}

fn name_of(answer: Result<impl Debug>) -> Result<String> {
    answer.map(|answer| format!("{answer:?}"))
}
