//! The activities that a worker knows, and what each is told.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    panic::AssertUnwindSafe,
    sync::Arc,
};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::{
    descriptor::{Name, OfActivity, Returned, Value, decode_input, encode_result},
    panic_text,
    registry::Handler,
};
use crate::{Hub, message, message::Lane};

/// The activities that every worker has.
pub(crate) mod builtin {
    /// Executions of format 1 read the time and draw GUIDs through these two.
    pub(crate) const NOW: &str = "journal:now";
    pub(crate) const GUID: &str = "journal:guid";
    pub(crate) const VALUE: &str = "journal:value";

    /// The input of [`VALUE`].
    #[derive(serde::Serialize, serde::Deserialize)]
    pub(crate) struct Lookup {
        pub(crate) instance_id: String,
        pub(crate) key: String,
    }

    /// A version 4 UUID.
    pub(crate) fn guid(mut bytes: [u8; 16]) -> String {
        (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
        let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
        groups.map(|group| hex::encode(&bytes[group])).join("-")
    }
}

/// Which activities a process takes, by their [tags](crate::DurableFuture::with_tag).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TagFilter {
    /// Those without a tag.
    #[default]
    DefaultOnly,
    /// Those with one of these.
    Tags(BTreeSet<String>),
    /// Both.
    DefaultAnd(BTreeSet<String>),
    /// All.
    Any,
}

impl TagFilter {
    /// Only the activities with one of these tags.
    pub fn tags(tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Tags(tags.into_iter().map(Into::into).collect())
    }

    /// Those, and the activities without a tag.
    pub fn default_and(tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::DefaultAnd(tags.into_iter().map(Into::into).collect())
    }

    pub(crate) fn lanes(&self) -> Vec<Lane> {
        let (untagged, tags) = match self {
            Self::Any => return vec![Lane::Untagged, Lane::AnyTag],
            Self::DefaultOnly => return vec![Lane::Untagged],
            Self::Tags(tags) => (None, tags),
            Self::DefaultAnd(tags) => (Some(Lane::Untagged), tags),
        };
        tags.iter()
            .cloned()
            .map(Lane::Tag)
            .chain(untagged)
            .collect()
    }
}

/// What an activity knows of its call. Cheap to clone.
#[derive(Clone)]
pub struct ActivityContext {
    hub: Hub,
    call: Arc<message::Activity>,
    stop: CancellationToken,
}

impl ActivityContext {
    pub(crate) fn new(hub: Hub, call: &Arc<message::Activity>, stop: &CancellationToken) -> Self {
        let (call, stop) = (Arc::clone(call), stop.clone());
        Self { hub, call, stop }
    }

    /// The instance that called it.
    pub fn instance_id(&self) -> &str {
        &self.call.caller.instance
    }

    /// That instance's execution, from 1.
    pub fn execution_id(&self) -> u64 {
        self.call.origin.0
    }

    /// The number of this call within the execution. With the instance and the execution, it makes
    /// a key that stays the same if the activity runs again.
    pub fn task_id(&self) -> u64 {
        self.call.caller.task
    }

    /// The name of the caller's orchestration.
    pub fn orchestration_name(&self) -> &str {
        &self.call.origin.1
    }

    /// Its version.
    pub fn orchestration_version(&self) -> &str {
        &self.call.origin.2
    }

    /// The activity's own name.
    pub fn activity_name(&self) -> &str {
        &self.call.name
    }

    /// This process's id in the hub.
    pub fn worker_id(&self) -> &str {
        self.hub.worker_id()
    }

    /// The session that it was called on.
    pub fn session_id(&self) -> Option<&str> {
        self.call.session.as_deref()
    }

    /// Its tag.
    pub fn tag(&self) -> Option<&str> {
        self.call.tag.as_deref()
    }

    /// The hub, as for raising events.
    pub fn hub(&self) -> &Hub {
        &self.hub
    }

    /// Whether its result is no longer wanted. Ten seconds after that, its future is dropped.
    pub fn is_cancelled(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Resolves once its result is no longer wanted.
    pub async fn cancelled(&self) {
        self.stop.cancelled().await;
    }
}

impl fmt::Debug for ActivityContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActivityContext")
            .field("instance_id", &self.instance_id())
            .field("activity_name", &self.activity_name())
            .finish_non_exhaustive()
    }
}

/// Activities by name. Cheap to clone.
#[derive(Clone)]
pub struct ActivityRegistry(Arc<HashMap<String, Handler<ActivityContext>>>);

/// Collects activities. Start with [`ActivityRegistry::builder`].
#[must_use]
pub struct ActivityRegistryBuilder(HashMap<String, Handler<ActivityContext>>);

impl ActivityRegistry {
    /// An empty builder.
    pub fn builder() -> ActivityRegistryBuilder {
        ActivityRegistryBuilder(HashMap::new())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The outer error is a fault in the code.
    pub(crate) async fn run(&self, context: ActivityContext, input: String) -> Returned {
        let handler = self.0.get(context.activity_name());
        let handler = handler.ok_or("is not registered")?;
        let ran = AssertUnwindSafe(async { handler(context, input)?.await });
        let ran = ran.catch_unwind().await;
        ran.unwrap_or_else(|panic| Err(format!("panicked: {}", panic_text(&*panic))))
    }
}

impl ActivityRegistryBuilder {
    /// Adds an activity.
    ///
    /// # Panics
    /// If the name is there already.
    pub fn register<N, F, Fut>(mut self, name: N, activity: F) -> Self
    where
        N: Name<OfActivity>,
        F: Fn(ActivityContext, Value<N::Input>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Value<N::Output>, Value<N::Error>>> + Send + 'static,
    {
        let handler = Arc::new(move |context, input| {
            let future = activity(context, decode_input::<N::Input>(input)?);
            Ok(future.map(encode_result::<N::Output, N::Error>).boxed())
        });
        self.add(name.into_name(), handler);
        self
    }

    /// Adds all of another registry.
    ///
    /// # Panics
    /// If the two have the same name.
    pub fn merge(mut self, other: ActivityRegistry) -> Self {
        let builtins = [builtin::NOW, builtin::GUID, builtin::VALUE];
        for (name, handler) in other
            .0
            .iter()
            .filter(|(it, _)| !builtins.contains(&it.as_str()))
        {
            self.add(name.clone(), Arc::clone(handler));
        }
        self
    }

    fn add(&mut self, name: String, handler: Handler<ActivityContext>) {
        let is_new = self.0.insert(name.clone(), handler).is_none();
        assert!(is_new, "the activity {name:?} is registered twice");
    }

    /// The registry.
    pub fn build(self) -> ActivityRegistry {
        let all = self
            .register(builtin::GUID, async |_, _| {
                Ok(builtin::guid(rand::random()))
            })
            .register(builtin::NOW, async |context: ActivityContext, _| {
                Ok(context.hub.node.env.now_ms().to_string())
            })
            .register(builtin::VALUE, look_up);
        ActivityRegistry(all.0.into())
    }
}

async fn look_up(context: ActivityContext, input: String) -> Result<String, String> {
    let wanted: builtin::Lookup = decode_input::<super::descriptor::Json<_>>(input)?;
    let mut pacing = journal_core::backend::Pacing::new();
    let value = loop {
        match context.hub.kv_values(&wanted.instance_id).await {
            Ok(mut values) => break values.remove(&wanted.key),
            Err(error) if error.kind() == journal_core::ErrorKind::NotFound => break None,
            // A storage fault delays a workflow, and never fails it.
            Err(error) => tokio::time::sleep(pacing.wait_after(&error)).await,
        }
    };
    crate::json::encode(&value).map_err(|error| error.to_string())
}

impl fmt::Debug for ActivityRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl fmt::Debug for ActivityRegistryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
