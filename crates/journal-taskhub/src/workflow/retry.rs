//! Retries. Each attempt and each pause is a step of the history.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    DurableFuture, Either2, OrchestrationContext, TaskError,
    descriptor::{Argument, Name, OfActivity, Value},
};

/// How the pause between attempts grows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BackoffStrategy {
    /// There is none.
    None,
    /// It stays the same.
    Fixed {
        /// Its length.
        delay: Duration,
    },
    /// By the same amount each time.
    Linear {
        /// The first pause, and that amount.
        base: Duration,
        /// The longest.
        max: Duration,
    },
    /// By the same factor each time.
    Exponential {
        /// The first pause.
        base: Duration,
        /// The factor.
        multiplier: f64,
        /// The longest.
        max: Duration,
    },
}

impl BackoffStrategy {
    fn after(self, attempt: u32) -> Duration {
        match self {
            Self::None => Duration::ZERO,
            Self::Fixed { delay } => delay,
            Self::Linear { base, max } => base.saturating_mul(attempt).min(max),
            Self::Exponential {
                base,
                multiplier,
                max,
            } => {
                let seconds = base.as_secs_f64() * multiplier.powf(f64::from(attempt - 1));
                Duration::try_from_secs_f64(seconds).map_or(max, |pause| pause.min(max))
            }
        }
    }
}

/// When to try a step again whose error is an `E`.
#[must_use]
pub struct RetryPolicy<E = String> {
    max_attempts: u32,
    backoff: BackoffStrategy,
    timeout: Option<Duration>,
    jitter: f64,
    is_worth_it: Arc<dyn Fn(&E) -> bool + Send + Sync>,
}

impl<E> RetryPolicy<E> {
    /// Up to this many attempts in all, and at least one. Pauses double from 100 ms to 30 s, and each
    /// is up to a fifth longer at random.
    pub fn new(max_attempts: u32) -> Self {
        Self {
            max_attempts,
            backoff: BackoffStrategy::Exponential {
                base: Duration::from_millis(100),
                multiplier: 2.0,
                max: Duration::from_secs(30),
            },
            timeout: None,
            jitter: 0.2,
            is_worth_it: Arc::new(|_| true),
        }
    }

    /// Calls an attempt off, and tries again, if it has no result this long after it was asked for.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sets the pauses.
    pub fn with_backoff(mut self, backoff: BackoffStrategy) -> Self {
        self.backoff = backoff;
        self
    }

    /// Lengthens each pause by a random part of it, up to this `share`: from 0 to 1.
    pub fn with_jitter(mut self, share: f64) -> Self {
        self.jitter = share.clamp(0.0, 1.0);
        self
    }

    /// Gives up at once on an error for which this is false.
    pub fn retry_if(mut self, is_worth_it: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.is_worth_it = Arc::new(is_worth_it);
        self
    }
}

impl<E> Default for RetryPolicy<E> {
    /// Three attempts.
    fn default() -> Self {
        Self::new(3)
    }
}

impl<E> Clone for RetryPolicy<E> {
    fn clone(&self) -> Self {
        let is_worth_it = Arc::clone(&self.is_worth_it);
        Self {
            is_worth_it,
            ..*self
        }
    }
}

impl<E> fmt::Debug for RetryPolicy<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryPolicy")
            .field("max_attempts", &self.max_attempts)
            .field("backoff", &self.backoff)
            .field("timeout", &self.timeout)
            .field("jitter", &self.jitter)
            .finish_non_exhaustive()
    }
}

impl OrchestrationContext {
    /// Calls an activity until it succeeds or the policy gives up, and then gives the last error.
    /// Nothing happens before it is awaited.
    pub fn schedule_activity_with_retry<N: Name<OfActivity>>(
        &self,
        name: N,
        input: impl Argument<N::Input>,
        policy: RetryPolicy<Value<N::Error>>,
    ) -> RetryFuture<Result<Value<N::Output>, N::Failure>> {
        let (context, name, input) = (self.clone(), name.into_name(), input.encode());
        let failure: fn(_) -> _ = N::failure;
        let call = Self::call_activity::<N::Output, N::Error>;
        Box::pin(async move {
            let attempt = || call(&context, name.clone(), input.clone(), None);
            context.retry(policy, attempt).await.map_err(failure)
        })
    }

    /// The same for any step, such as a child, or an activity with a tag or a session. `attempt`
    /// asks for it once. A child's id is free for the next attempt once the child has ended.
    pub async fn retry<T, E>(
        &self,
        policy: RetryPolicy<E>,
        mut attempt: impl FnMut() -> DurableFuture<Result<T, E>>,
    ) -> Result<T, TaskError<E>> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let mut step = attempt();
            let ended = match policy.timeout {
                Some(timeout) => self.select2(&mut step, self.schedule_timer(timeout)).await,
                None => Either2::First((&mut step).await),
            };
            let (error, is_worth_it) = match ended {
                Either2::First(Ok(output)) => return Ok(output),
                Either2::First(Err(error)) => {
                    let is_worth_it = (policy.is_worth_it)(&error);
                    (TaskError::Failed(error), is_worth_it)
                }
                Either2::Second(()) => {
                    step.time_out();
                    (TaskError::TimedOut, !self.state.lock().is_format_1)
                }
            };
            if !is_worth_it || attempts >= policy.max_attempts {
                return Err(error);
            }
            let pause = policy.backoff.after(attempts);
            if !pause.is_zero() {
                let share = f64::from(self.state.lock().draw(1)[0]) / 256.0 * policy.jitter;
                let jitter = Duration::try_from_secs_f64(pause.as_secs_f64() * share);
                self.schedule_timer(pause.saturating_add(jitter.unwrap_or_default()))
                    .await;
            }
        }
    }
}

type RetryFuture<T> = futures_util::future::BoxFuture<'static, T>;
