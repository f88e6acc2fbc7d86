//! Ways to break the rules. The runner and the client act them out around the real hub, so that the
//! program, the facts and the interpreter see what they would see of a hub with that flaw.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// Continuing as new loses an event that was not read.
    LosesCarriedEvent,
    /// Continuing as new loses detached starts.
    LosesDetachedStart,
    /// An event counts from when it is delivered, two seconds after it was accepted.
    OrdersByDelivery,
    /// A replay draws another id than the first run did, and nothing notices.
    ReplaysDifferently,
    /// A turn that asks for over 50 steps never commits.
    ChokesOnFanOut,
    /// Code that does not fit fails the workflow.
    FailsOnBadCode,
    /// Terminating asks the workflow to stop.
    TerminatesByCancelling,
    /// Suspending only says that it did.
    IgnoresSuspension,
    /// A later run gets an earlier one's results.
    MixesRuns,
    /// Every start says that it created the instance.
    AlwaysCreates,
    /// A child that is terminated or purged gives no answer.
    SilencesChildren,
    /// Locks keep nobody out.
    IgnoresLocks,
}
