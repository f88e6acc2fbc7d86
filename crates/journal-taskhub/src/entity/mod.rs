//! Entities: addressable state that takes one operation at a time.
//!
//! An entity is an instance without a history: each turn applies the waiting operations, and stores
//! the state that they leave.

mod client;
mod locks;
mod turn;

use std::{fmt, marker::PhantomData, time::SystemTime};

use journal_core::{Error, Result};
use journal_state::{Storable, text};
use percent_encoding::percent_decode_str;

pub use self::locks::{EntityLocks, Lockable};
pub(crate) use self::turn::Registry;
use crate::{
    Cause, DurableFuture, EventKind, OrchestrationContext,
    builder::check_name,
    env::due_at,
    names::{check_instance_id, check_label, check_workflow_id},
    payload::check_size,
    typed::{Argument, Name, OfOrchestration},
};

/// The state of an entity, and what its operations do. An entity that has had no operation has the
/// default state.
///
/// [Register](crate::HubBuilder::entity) the type on every full worker, and address one entity with
/// an [`EntityId`].
///
/// ```
/// use journal_taskhub::{Entity, EntityContext};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Clone, Default, Serialize, Deserialize)]
/// struct Counter(u64);
///
/// impl Entity for Counter {
///     const NAME: &str = "counter";
///     type Operation = u64;
///     type Reply = u64;
///
///     fn apply(&mut self, amount: u64, _: &mut EntityContext) -> Result<u64, String> {
///         self.0 = self.0.checked_add(amount).ok_or("the counter is full")?;
///         Ok(self.0)
///     }
/// }
/// ```
pub trait Entity: Storable + Clone + Default {
    /// The type's name in the store: up to 45 ASCII letters, digits, `-`, `_` and `.`.
    const NAME: &str;
    /// What it can be asked, usually an enum.
    type Operation: Storable;
    /// What a caller gets back.
    type Reply: Storable;

    /// Carries out one operation. After an error or a panic, nothing that it did counts.
    ///
    /// It takes effect once, but runs again if the worker dies before the commit. So it should be
    /// quick, and leave the outside world to an orchestration that it
    /// [starts](EntityContext::start). It need not be deterministic.
    fn apply(
        &mut self,
        operation: Self::Operation,
        context: &mut EntityContext,
    ) -> Result<Self::Reply, String>;
}

/// The address of one entity.
pub struct EntityId<E> {
    instance: String,
    entity: PhantomData<fn() -> E>,
}

impl<E: Entity> EntityId<E> {
    /// The entity of this type with this key, which may be any text.
    pub fn new(key: impl AsRef<str>) -> Self {
        // `::sub::` is reserved in ids.
        let key = key.as_ref().replace('%', "%25").replace("::", "%3A%3A");
        Self {
            instance: format!("@{}@{key}", E::NAME),
            entity: PhantomData,
        }
    }

    /// Its id among the hub's instances, `@name@key`, as listings show it and a purge takes it.
    pub fn instance_id(&self) -> &str {
        &self.instance
    }

    /// Sends an operation from an orchestration, and does not wait for it.
    pub fn signal(
        &self,
        context: &OrchestrationContext,
        operation: &E::Operation,
    ) -> Result<(), String> {
        context.ask(Ok(self.signalled(operation, 0)?));
        Ok(())
    }

    /// The same, to be applied at this time.
    pub fn signal_at(
        &self,
        context: &OrchestrationContext,
        operation: &E::Operation,
        time: SystemTime,
    ) -> Result<(), String> {
        context.ask(Ok(self.signalled(operation, due_at(time))?));
        Ok(())
    }

    /// Sends an operation from an orchestration, and gives its reply. Dropping the future, as a
    /// time-out does, does not take back an operation that has been sent.
    ///
    /// An orchestration that holds [locks](OrchestrationContext::lock_entities) may call only the
    /// entities that it has locked.
    pub fn call(
        &self,
        context: &OrchestrationContext,
        operation: &E::Operation,
    ) -> DurableFuture<Result<E::Reply, String>> {
        let decode = |(cause, text): (Option<Cause>, String)| match cause {
            None => text::decode(&text)
                .map(Ok)
                .map_err(|error| error.to_string()),
            Some(_) => Ok(Err(text)),
        };
        let is_allowed =
            context.with_locked(|locked| locked.iter().all(|it| it.contains(&self.instance)));
        let operation = match self.encode(operation) {
            Ok(operation) if is_allowed => operation,
            refused => {
                let outside = |_| format!("{:?} is not among the locked entities", self.instance);
                let why = refused.map_or_else(|error| error.to_string(), outside);
                return context.decided((Some(Cause::Refused), why), decode);
            }
        };
        let called = |task| EventKind::EntityCalled {
            task,
            entity: self.instance.clone(),
            operation,
        };
        context.begin(Ok(called), decode)
    }

    fn check(&self) -> Result<()> {
        check_name("an entity's name", E::NAME)?;
        check_instance_id(&self.instance)
    }

    fn encode(&self, operation: &E::Operation) -> Result<String> {
        self.check()?;
        let operation = text::encode(operation)?;
        check_size(operation.len()).map(|()| operation)
    }

    fn signalled(
        &self,
        operation: &E::Operation,
        due: u64,
    ) -> Result<impl FnOnce(u64) -> EventKind, String> {
        let operation = self.encode(operation).map_err(|error| error.to_string())?;
        let entity = self.instance.clone();
        Ok(move |task| EventKind::EntitySignalled {
            task,
            entity,
            operation,
            due,
        })
    }
}

impl<E> Clone for EntityId<E> {
    fn clone(&self) -> Self {
        Self {
            instance: self.instance.clone(),
            entity: PhantomData,
        }
    }
}

impl<E> fmt::Debug for EntityId<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EntityId").field(&self.instance).finish()
    }
}

/// What an operation can do besides changing its state. All of it is committed with that change.
pub struct EntityContext {
    key: String,
    outbox: Vec<EventKind>,
}

impl EntityContext {
    fn new(instance: &str) -> Self {
        let key = instance.splitn(3, '@').nth(2).unwrap_or_default();
        Self {
            key: percent_decode_str(key).decode_utf8_lossy().into_owned(),
            outbox: Vec::new(),
        }
    }

    /// This entity's key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Sends an operation to an entity, which may be this one.
    pub fn signal<E: Entity>(
        &mut self,
        entity: &EntityId<E>,
        operation: &E::Operation,
    ) -> Result<(), String> {
        self.outbox.push(entity.signalled(operation, 0)?(0));
        Ok(())
    }

    /// The same, to be applied at this time.
    pub fn signal_at<E: Entity>(
        &mut self,
        entity: &EntityId<E>,
        operation: &E::Operation,
        time: SystemTime,
    ) -> Result<(), String> {
        (self.outbox).push(entity.signalled(operation, due_at(time))?(0));
        Ok(())
    }

    /// Starts an orchestration, unless an instance of that id exists.
    pub fn start<N: Name<OfOrchestration>>(
        &mut self,
        id: &str,
        orchestration: N,
        input: impl Argument<N::Input>,
    ) -> Result<(), String> {
        let (name, input) = (orchestration.into_name(), input.encode()?);
        let checked = check_workflow_id(id).and(check_label("a name", &name));
        (checked.and(check_size(input.len()))).map_err(|error: Error| error.to_string())?;
        self.outbox.push(EventKind::OrchestrationChained {
            task: 0,
            name,
            version: None,
            instance: id.into(),
            input,
        });
        Ok(())
    }
}

impl fmt::Debug for EntityContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EntityContext")
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}
