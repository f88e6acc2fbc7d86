//! Durable workflows on any journal store, in one process or many.
//!
//! ```
//! use journal_taskhub::{
//!     Activity, ActivityRegistry, Hub, Orchestration, OrchestrationRegistry, Queues, Store,
//! };
//!
//! const GREET: Activity<String, String> = Activity::new("Greet");
//! const WELCOME: Orchestration<String, String> = Orchestration::new("Welcome");
//!
//! # #[tokio::main]
//! # async fn main() -> journal_taskhub::Result<()> {
//! let hub = Hub::builder("orders").open(&Store::in_memory(), &Queues::in_memory()).await?;
//! let activities = ActivityRegistry::builder()
//!     .register(GREET, |_, name| async move { Ok(format!("Hello, {name}")) })
//!     .build();
//! let orchestrations = OrchestrationRegistry::builder()
//!     .register(WELCOME, |context, name| async move {
//!         context.schedule_activity(GREET, &name).await
//!     })
//!     .build();
//! let runtime = hub.start_runtime(activities, orchestrations).await;
//!
//! let id = hub.start(WELCOME, &"Ada".to_owned()).await?;
//! assert_eq!(hub.result(WELCOME, &id).await?, Ok("Hello, Ada".into()));
//!
//! runtime.shutdown(None).await;
//! hub.shutdown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Instances are spread over partitions. Each partition is a journal that one process holds under a
//! lease, and queues carry what crosses processes. A turn's effects, an accepted message and an
//! activity's result are each recorded exactly once; an activity may run more than once.

mod builder;
mod entity;
mod env;
mod executor;
mod history;
mod hub;
mod index;
mod instance;
mod json;
mod manifest;
mod message;
mod names;
mod node;
mod note;
mod parked;
mod partition;
mod payload;
mod released;
mod status;
mod telemetry;
pub mod testing;
mod wire;
mod workflow;

pub use builder::{HubBuilder, Role};
pub use entity::{Entity, EntityContext, EntityId, EntityLocks, Lockable};
pub use history::{Cause, EventKind, History, HistoryEvent};
pub use hub::{Hub, StartOptions};
pub use journal_core::{Error, ErrorKind, Result, Store, clock};
pub use journal_queue::Queues;
pub use parked::ParkedMessage;
pub use status::{
    Answer, Counts, InstanceState, InstanceStatus, PartitionStatus, Purged, Query, QueueStatus,
    Started, WorkerStatus,
};
pub use workflow::{
    Activity, ActivityContext, ActivityRegistry, ActivityRegistryBuilder, BackoffStrategy,
    Cancellation, DurableFuture, Either2, Either3, Event, Next, Orchestration,
    OrchestrationContext, OrchestrationRegistry, OrchestrationRegistryBuilder, RetryPolicy,
    Runtime, TagFilter, TaskError,
};

/// The traits that let one method take a plain name or a descriptor. Only generic code names them.
pub mod typed {
    pub use crate::workflow::descriptor::{
        Argument, Codec, EventName, Json, Name, NextInput, OfActivity, OfOrchestration, Plain,
        Value,
    };
}

/// An instance's id.
type Id = std::sync::Arc<str>;
