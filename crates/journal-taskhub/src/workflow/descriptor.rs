//! Names that carry types. A plain name carries text, and a descriptor serde values as JSON.

use std::{fmt, marker::PhantomData};

use journal_state::{Storable, text};
use serde::{Deserialize, Serialize};

use crate::Cause;

type Types<T> = PhantomData<fn() -> T>;

macro_rules! descriptor {
    ($(#[$doc:meta])* $name:ident<$($type:ident $(= $default:ty)?),*>) => {
        $(#[$doc])*
        pub struct $name<$($type $(= $default)?),*>(&'static str, Types<($($type,)*)>);

        impl<$($type),*> $name<$($type),*> {
            /// The one of this name, which histories record.
            pub const fn new(name: &'static str) -> Self {
                Self(name, PhantomData)
            }

            /// Its name.
            pub const fn name(&self) -> &'static str {
                self.0
            }
        }

        impl<$($type),*> Copy for $name<$($type),*> {}

        impl<$($type),*> Clone for $name<$($type),*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($type),*> fmt::Debug for $name<$($type),*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.0).finish()
            }
        }
    };
}

descriptor! {
    /// An activity with its input, output and error.
    ///
    /// ```
    /// const SHIP: journal_taskhub::Activity<Vec<String>, u32> = journal_taskhub::Activity::new("Ship");
    /// ```
    Activity<I, O, E = String>
}

descriptor! {
    /// An orchestration with its input, output and error.
    Orchestration<I, O, E = String>
}

descriptor! {
    /// An event with its data. Waiting for one gives an error if what was sent is not a `T`.
    Event<T>
}

/// The input with which an [`Orchestration`] continues as new.
pub struct Next<O, E>(Result<String, String>, Types<(O, E)>);

impl<I: Storable, O, E> Orchestration<I, O, E> {
    /// For [`continue_as_new`](crate::OrchestrationContext::continue_as_new).
    pub fn with(&self, input: &I) -> Next<O, E> {
        Next(Argument::<Json<I>>::encode(input), PhantomData)
    }
}

impl<O, E> fmt::Debug for Next<O, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// Why a child, or a step with retries, gave no result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TaskError<E = String> {
    /// It returned this error.
    Failed(E),
    /// Its last attempt ran out of time.
    TimedOut,
    /// It was cancelled, for this reason.
    Cancelled(String),
    /// It was terminated or purged, for this reason.
    Terminated(String),
    /// It was never started, as when its id is taken.
    Refused(String),
}

impl<E> TaskError<E> {
    /// `decode` reads the task's own error.
    pub(crate) fn new(
        cause: Cause,
        text: String,
        decode: impl FnOnce(String) -> Result<E, String>,
    ) -> Result<Self, String> {
        Ok(match cause {
            Cause::Failed => Self::Failed(decode(text)?),
            Cause::Cancelled => Self::Cancelled(text),
            Cause::Terminated => Self::Terminated(text),
            Cause::Refused => Self::Refused(text),
        })
    }
}

impl<E: fmt::Display> fmt::Display for TaskError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::TimedOut => f.write_str("timeout: activity timed out"),
            Self::Cancelled(reason) => write!(f, "canceled: {reason}"),
            Self::Terminated(reason) => write!(f, "terminated: {reason}"),
            Self::Refused(reason) => f.write_str(reason),
        }
    }
}

impl<E: fmt::Display + fmt::Debug> std::error::Error for TaskError<E> {}

impl<E> From<E> for TaskError<E> {
    fn from(error: E) -> Self {
        Self::Failed(error)
    }
}

impl<E: fmt::Display> From<TaskError<E>> for String {
    fn from(error: TaskError<E>) -> Self {
        error.to_string()
    }
}

/// How a value becomes the text that a history holds. Errors quote none of it.
pub trait Codec: 'static {
    /// What users' code sees.
    type Value: Send + 'static;
    /// Writes it.
    fn encode(value: Self::Value) -> Result<String, String>;
    /// Reads it.
    fn decode(text: String) -> Result<Self::Value, String>;
}

/// Text as it is.
#[derive(Debug)]
pub enum Plain {}

/// A `T` as JSON.
#[derive(Debug)]
pub struct Json<T>(Types<T>);

impl Codec for Plain {
    type Value = String;

    fn encode(value: String) -> Result<String, String> {
        Ok(value)
    }

    fn decode(text: String) -> Result<String, String> {
        Ok(text)
    }
}

impl<T: Storable> Codec for Json<T> {
    type Value = T;

    fn encode(value: T) -> Result<String, String> {
        Argument::<Self>::encode(&value)
    }

    fn decode(text: String) -> Result<T, String> {
        // So that a start or an event without data suits `()` and `Option`.
        let json = Some(text.as_str()).filter(|it| !it.trim().is_empty());
        text::decode(json.unwrap_or("null")).map_err(|error| error.to_string())
    }
}

/// What a call may be given: any text for a plain name, and a reference for a descriptor.
pub trait Argument<C> {
    /// Writes it.
    fn encode(self) -> Result<String, String>;
}

impl<T: Into<String>> Argument<Plain> for T {
    fn encode(self) -> Result<String, String> {
        Ok(self.into())
    }
}

impl<T: Storable> Argument<Json<T>> for &T {
    fn encode(self) -> Result<String, String> {
        text::encode(self).map_err(|error| error.to_string())
    }
}

/// The type that users' code sees through a codec.
pub type Value<C> = <C as Codec>::Value;

/// Marks the [`Name`] of an activity.
#[derive(Debug)]
pub enum OfActivity {}

/// Marks the [`Name`] of an orchestration.
#[derive(Debug)]
pub enum OfOrchestration {}

/// Names an activity or an orchestration: any text, or a descriptor.
pub trait Name<Of> {
    /// How its input is stored.
    type Input: Codec;
    /// How its output is.
    type Output: Codec;
    /// How its error is.
    type Error: Codec;
    /// A [`TaskError`], which for a plain name is text.
    type Failure: Send + 'static;
    /// The name alone.
    fn into_name(self) -> String;
    /// Converts a failure.
    fn failure(error: TaskError<Value<Self::Error>>) -> Self::Failure;
}

impl<Of, T: Into<String>> Name<Of> for T {
    type Input = Plain;
    type Output = Plain;
    type Error = Plain;
    type Failure = String;

    fn into_name(self) -> String {
        self.into()
    }

    fn failure(error: TaskError) -> String {
        error.into()
    }
}

macro_rules! typed_name {
    ($descriptor:ident, $of:ty) => {
        impl<I: Storable, O: Storable, E: Storable> Name<$of> for $descriptor<I, O, E> {
            type Input = Json<I>;
            type Output = Json<O>;
            type Error = Json<E>;
            type Failure = TaskError<E>;

            fn into_name(self) -> String {
                self.0.into()
            }

            fn failure(error: TaskError<E>) -> TaskError<E> {
                error
            }
        }
    };
}

typed_name!(Activity, OfActivity);
typed_name!(Orchestration, OfOrchestration);

/// Names an event: any text, or an [`Event`].
pub trait EventName {
    /// How its data is stored.
    type Data: Codec;
    /// What a wait gives: the text, or the value unless it cannot be read.
    type Received: Send + 'static;
    /// The name alone.
    fn into_name(self) -> String;
    /// Reads the data.
    fn receive(data: String) -> Self::Received;
}

impl<T: Into<String>> EventName for T {
    type Data = Plain;
    type Received = String;

    fn into_name(self) -> String {
        self.into()
    }

    fn receive(data: String) -> String {
        data
    }
}

impl<T: Storable> EventName for Event<T> {
    type Data = Json<T>;
    type Received = Result<T, String>;

    fn into_name(self) -> String {
        self.0.into()
    }

    fn receive(data: String) -> Result<T, String> {
        Json::decode(data).map_err(|error| format!("the event cannot be read: {error}"))
    }
}

/// What a workflow may continue as new with: any text, or a [`Next`].
pub trait NextInput {
    /// What the workflow returns.
    type Returned;
    /// Writes it.
    fn encode(self) -> Result<String, String>;
}

impl<T: Into<String>> NextInput for T {
    type Returned = Result<String, String>;

    fn encode(self) -> Result<String, String> {
        Ok(self.into())
    }
}

impl<O, E> NextInput for Next<O, E> {
    type Returned = Result<O, E>;

    fn encode(self) -> Result<String, String> {
        self.0
    }
}

/// What a handler returned, as text, or why that cannot be had.
pub(super) type Returned = Result<Result<String, String>, String>;

pub(super) fn encode_result<O: Codec, E: Codec>(result: Result<O::Value, E::Value>) -> Returned {
    let encoded = match result {
        Ok(output) => O::encode(output).map(Ok),
        Err(error) => E::encode(error).map(Err),
    };
    encoded.map_err(|error| format!("returned what cannot be stored: {error}"))
}

pub(super) fn decode_input<I: Codec>(input: String) -> Result<I::Value, String> {
    I::decode(input).map_err(|error| format!("cannot read its input: {error}"))
}
