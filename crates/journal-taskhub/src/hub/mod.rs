//! The handle to a task hub.

mod control;
mod reads;

use std::{fmt, sync::Arc};

use journal_core::Result;
use tokio_util::sync::DropGuard;

pub use self::control::StartOptions;
use crate::{HubBuilder, ParkedMessage, PartitionStatus, QueueStatus, WorkerStatus, node::Node};

/// A task hub, as one process sees it. Cheap to clone.
///
/// End with [`shutdown`](Self::shutdown). Dropping the last clone, with every runtime made from
/// it, is like a crash: nothing is lost, but others must wait for its leases.
///
/// Reads of an instance whose partition another process owns lag by up to the
/// [publish interval](HubBuilder::publish_interval), or until a takeover if that process has died.
#[derive(Clone)]
pub struct Hub {
    pub(crate) node: Arc<Node>,
    _stops: Option<Arc<DropGuard>>,
}

impl Hub {
    /// Settings for the hub of this name: up to 45 ASCII letters, digits, `-`, `_` and `.`. Hubs of
    /// different names share a store without touching each other.
    pub fn builder(name: impl Into<String>) -> HubBuilder {
        HubBuilder::new(name.into())
    }

    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self {
            _stops: Some(Arc::new(node.stopped.clone().drop_guard())),
            node,
        }
    }

    /// A handle for the hub's own tasks, which does not keep it running.
    pub(crate) fn within(node: &Arc<Node>) -> Self {
        Self {
            node: Arc::clone(node),
            _stops: None,
        }
    }

    /// The hub's name.
    pub fn name(&self) -> &str {
        &self.node.env.settings.name
    }

    /// This process's id in the hub, as [`partitions`](Self::partitions) shows owners.
    pub fn worker_id(&self) -> &str {
        &self.node.env.worker
    }

    /// The number of partitions.
    pub fn partition_count(&self) -> u32 {
        self.node.env.partitions
    }

    /// The partition that an instance belongs to.
    pub fn partition_of(&self, instance: &str) -> u32 {
        self.node.env.partition_of(instance)
    }

    /// The partitions that this process serves now.
    pub fn owned_partitions(&self) -> Vec<u32> {
        self.node
            .partitions()
            .iter()
            .map(|partition| partition.index)
            .collect()
    }

    /// The messages that were set aside, oldest first: those that could not be decoded, were
    /// for no instance, or were signals that their entity could not carry out.
    pub async fn parked(&self) -> Result<Vec<ParkedMessage>> {
        self.node.parked().await
    }

    /// Sends a parked message again, and then removes it.
    pub async fn replay_parked(&self, id: &str) -> Result<()> {
        self.node.replay_parked(id).await
    }

    /// Removes a parked message for good.
    pub async fn discard_parked(&self, id: &str) -> Result<()> {
        self.node.discard_parked(id).await
    }

    /// Each partition's owner and backlog.
    pub async fn partitions(&self) -> Result<Vec<PartitionStatus>> {
        self.node.partition_statuses().await
    }

    /// The processes that own partitions or run activities.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>> {
        self.node.workers().await
    }

    /// The depths of the queues between processes. What a partition has taken from them shows in
    /// [`partitions`](Self::partitions).
    pub async fn queue_depths(&self) -> Result<Vec<QueueStatus>> {
        self.node.queue_depths().await
    }

    /// Publishes what this process's partitions hold now, so that others read it.
    pub async fn flush(&self) -> Result<()> {
        self.node.flush().await
    }

    /// Drops the cached futures and histories, so that they are read again, as after a repair.
    pub fn clear_cache(&self) {
        for partition in self.node.partitions() {
            partition.live.lock().clear_cache();
        }
    }

    /// Hands this process's partitions and activities over, and leaves the hub. Shut the runtime
    /// down first. Even if it fails, nothing is lost: the leases run out.
    pub async fn shutdown(&self) -> Result<()> {
        self.node.shut_down().await
    }
}

impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub")
            .field("name", &self.name())
            .field("worker_id", &self.worker_id())
            .finish_non_exhaustive()
    }
}
