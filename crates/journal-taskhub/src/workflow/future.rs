//! The futures that a context gives out.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use super::state::{Candidate, Resolution, Shared};
use crate::EventKind;

/// What stands for one future.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ticket {
    Task(u64),
    Wait(u64),
}

pub(super) enum Source {
    Task(u64),
    Wait(Arc<str>, u64),
    /// It was decided on the spot.
    Now(Resolution),
    /// It has resolved, or never will.
    Nothing,
}

/// The result of something that a workflow has asked for.
///
/// The asking does not wait for this future, and dropping it takes nothing back: an activity or a
/// child goes on, and an event stays for the next wait. Use [`cancel`](Self::cancel) to stop one.
pub struct DurableFuture<T> {
    state: Shared,
    source: Source,
    /// An error is a fault in the code.
    decode: fn(Resolution) -> Result<T, String>,
}

impl<T> DurableFuture<T> {
    pub(super) fn new(
        state: &Shared,
        source: Source,
        decode: fn(Resolution) -> Result<T, String>,
    ) -> Self {
        Self {
            state: Arc::clone(state),
            source,
            decode,
        }
    }

    /// Has an activity run only on the workers that [take this tag](crate::HubBuilder::activity_tags).
    /// Call it before anything is awaited.
    pub fn with_tag(self, tag: impl Into<String>) -> Self {
        if let Source::Task(wanted) = self.source {
            let mut state = self.state.lock();
            let mut actions = state.actions.iter_mut().rev();
            match actions.find(|action| action.begins() == Some(wanted)) {
                Some(EventKind::ActivityScheduled { tag: slot, .. }) => *slot = Some(tag.into()),
                _ => state.block("with_tag must follow schedule_activity at once".into()),
            }
        }
        self
    }

    /// Calls it off. An activity is told to stop, or never starts; a child is cancelled.
    pub fn cancel(mut self) {
        self.give_up(Some(false));
    }

    /// Calls it off as an attempt that has failed.
    pub(super) fn time_out(mut self) {
        self.give_up(Some(true));
    }

    fn give_up(&mut self, call_off: Option<bool>) {
        match std::mem::replace(&mut self.source, Source::Nothing) {
            Source::Task(task) => self.state.lock().drop_task(task, call_off),
            Source::Wait(name, ticket) => self.state.lock().end_wait(&name, ticket),
            Source::Now(_) | Source::Nothing => {}
        }
    }

    pub(crate) fn task(&self) -> Option<u64> {
        match self.source {
            Source::Task(task) => Some(task),
            _ => None,
        }
    }
}

impl<T> Future for DurableFuture<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let (task, this) = (self.task(), &mut *self);
        let resolution = match &mut this.source {
            Source::Task(task) => this.state.lock().poll_task(*task, cx.waker()),
            Source::Wait(name, ticket) => {
                let data = this.state.lock().poll_wait(name, *ticket, cx.waker());
                data.map(|data| (None, data))
            }
            Source::Now(resolution) => Some(std::mem::take(resolution)),
            Source::Nothing => None,
        };
        let Some(resolution) = resolution else {
            return Poll::Pending;
        };
        this.give_up(None);
        (this.decode)(resolution).map_or_else(
            |error| {
                let task = task.unwrap_or_default();
                let fault = format!("task {task}: its answer cannot be read: {error}");
                this.state.lock().block(fault);
                Poll::Pending
            },
            Poll::Ready,
        )
    }
}

impl<T> futures_util::future::FusedFuture for DurableFuture<T> {
    fn is_terminated(&self) -> bool {
        matches!(self.source, Source::Nothing)
    }
}

impl<T> Drop for DurableFuture<T> {
    fn drop(&mut self) {
        self.give_up(None);
    }
}

impl<T> fmt::Debug for DurableFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DurableFuture").field(&self.task()).finish()
    }
}

/// Resolves to the reason once the workflow is asked to stop. For as long as one exists, such a
/// request leaves the stopping to the workflow.
#[must_use = "a request to cancel stops the workflow at once unless this is kept"]
pub struct Cancellation {
    state: Shared,
    ticket: u64,
}

impl Cancellation {
    pub(super) fn new(state: &Shared) -> Self {
        let mut locked = state.lock();
        let ticket = locked.ticket();
        locked.cancellation.handlers.insert(ticket, None);
        let state = Arc::clone(state);
        Self { state, ticket }
    }

    /// Whether the request has come. From a `true` on, the workflow ends as cancelled.
    pub fn is_requested(&self) -> bool {
        let cancellation = &mut self.state.lock().cancellation;
        cancellation.is_seen = cancellation.request.is_some();
        cancellation.is_seen
    }
}

impl Future for Cancellation {
    type Output = String;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<String> {
        let state = &mut *self.state.lock();
        let cancellation = &mut state.cancellation;
        if let Some((place, reason)) = &cancellation.request {
            if cancellation.is_seen || cancellation.is_shown {
                cancellation.is_seen = true;
                return Poll::Ready(reason.clone());
            }
            state.ready.insert(*place, Candidate::Cancellation);
        }
        (cancellation.handlers).insert(self.ticket, Some(cx.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Cancellation {
    fn drop(&mut self) {
        self.state.lock().cancellation.handlers.remove(&self.ticket);
    }
}

impl fmt::Debug for Cancellation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancellation").finish_non_exhaustive()
    }
}
