//! Joins and races. Those of `futures` work as well.

use std::{future::poll_fn, pin::pin, task::Poll};

use futures_util::{
    StreamExt,
    future::{self, Either, maybe_done},
    stream::FuturesOrdered,
};

use super::OrchestrationContext;

/// Which of two futures came first, with its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Either2<A, B> {
    /// The first one.
    First(A),
    /// The second one.
    Second(B),
}

/// Which of three futures came first, with its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Either3<A, B, C> {
    /// The first one.
    First(A),
    /// The second one.
    Second(B),
    /// The third one.
    Third(C),
}

impl<A, B> Either2<A, B> {
    /// Whether it is the first.
    pub fn is_first(&self) -> bool {
        matches!(self, Self::First(_))
    }

    /// Whether it is the second.
    pub fn is_second(&self) -> bool {
        !self.is_first()
    }
}

impl OrchestrationContext {
    /// Waits for all, and gives their results in their order.
    pub async fn join<F: Future>(&self, futures: Vec<F>) -> Vec<F::Output> {
        if !self.state.lock().is_format_1 {
            return FuturesOrdered::from_iter(futures).collect().await;
        }
        // Format 1 polled them all, in their order, after each result.
        let mut futures = Vec::from_iter(futures.into_iter().map(|it| Box::pin(maybe_done(it))));
        poll_fn(|cx| {
            let polls = futures.iter_mut().map(|future| future.as_mut().poll(cx));
            match polls.filter(Poll::is_pending).count() {
                0 => Poll::Ready(()),
                _ => Poll::Pending,
            }
        })
        .await;
        let outputs = futures.iter_mut().map(|it| it.as_mut().take_output());
        outputs.flatten().collect()
    }

    /// Waits for both.
    pub async fn join2<A: Future, B: Future>(&self, a: A, b: B) -> (A::Output, B::Output) {
        future::join(a, b).await
    }

    /// Waits for all three.
    pub async fn join3<A: Future, B: Future, C: Future>(
        &self,
        a: A,
        b: B,
        c: C,
    ) -> (A::Output, B::Output, C::Output) {
        future::join3(a, b, c).await
    }

    /// Gives the result of whichever happened first, and drops the other future. Pass `&mut` to keep it.
    pub async fn select2<A: Future, B: Future>(&self, a: A, b: B) -> Either2<A::Output, B::Output> {
        match future::select(pin!(a), pin!(b)).await {
            Either::Left((first, _)) => Either2::First(first),
            Either::Right((second, _)) => Either2::Second(second),
        }
    }

    /// Like [`select2`](Self::select2), for three.
    pub async fn select3<A: Future, B: Future, C: Future>(
        &self,
        a: A,
        b: B,
        c: C,
    ) -> Either3<A::Output, B::Output, C::Output> {
        match self.select2(a, self.select2(b, c)).await {
            Either2::First(first) => Either3::First(first),
            Either2::Second(Either2::First(second)) => Either3::Second(second),
            Either2::Second(Either2::Second(third)) => Either3::Third(third),
        }
    }
}
