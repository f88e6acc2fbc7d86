//! Entities from outside an orchestration.

use std::{sync::Arc, time::SystemTime};

use journal_core::{Error, ErrorKind, Result};
use journal_state::text;

use super::{Entity, EntityId};
use crate::{
    Hub, Id,
    env::{due_at, report},
    message::{Caller, Content, Message},
    names,
    note::{Note, Reply},
    payload::Text,
};

impl Hub {
    /// Sends an operation, and returns once that is stored. The operations of one sender are applied
    /// in the order in which their sends returned.
    pub async fn signal_entity<E: Entity>(
        &self,
        entity: &EntityId<E>,
        operation: &E::Operation,
    ) -> Result<()> {
        let (to, note) = self
            .operation(entity.instance_id(), entity.encode(operation)?, None, 0)
            .await?;
        self.node.post(to, note).await
    }

    /// The same, to be applied at this time.
    pub async fn signal_entity_at<E: Entity>(
        &self,
        entity: &EntityId<E>,
        operation: &E::Operation,
        time: SystemTime,
    ) -> Result<()> {
        let (id, operation) = (entity.instance_id(), entity.encode(operation)?);
        let (to, note) = self.operation(id, operation, None, due_at(time)).await?;
        self.node.post(to, note).await
    }

    /// Sends an operation, and waits for what [`Entity::apply`] returns. Like [`wait`](Self::wait)
    /// it never gives up, and dropping it does not take the operation back.
    pub async fn call_entity<E: Entity>(
        &self,
        entity: &EntityId<E>,
        operation: &E::Operation,
    ) -> Result<Result<E::Reply, String>> {
        let token = Id::from(format!("@@{}{}", names::random(), names::random()));
        let (id, operation) = (entity.instance_id(), entity.encode(operation)?);
        let caller = Some(Caller::Client(Arc::clone(&token)));
        let (to, note) = self.operation(id, operation, caller, 0).await?;
        let receipt = self.node.send(to, note, true).await?;
        let reply = async {
            let fetch = Note::Fetch(Arc::clone(&token));
            let Reply::Entity(reply) = self.node.watch(to, &fetch, Some(receipt)).await? else {
                return Err(Error::damaged("the reply is of another kind"));
            };
            let (Ok(text) | Err(text)) = &reply;
            let text = text.load(&self.node.env).await?;
            Ok(if reply.is_ok() { Ok(text) } else { Err(text) })
        };
        let reply = reply.await.map_err(|error| {
            let message = format!("the operation was sent, but its reply cannot be had: {error}");
            Error::new(ErrorKind::OutcomeUnknown, message)
        })?;
        let node = Arc::clone(&self.node);
        // One that is not forgotten expires.
        self.node.spawn(async move {
            let forgotten = node.post(to, Note::Forget(token)).await;
            forgotten.inspect_err(|error| report("reply", error))
        });
        match reply {
            Ok(reply) => text::decode(&reply).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// The note, and the partition that it is for.
    async fn operation(
        &self,
        id: &str,
        operation: String,
        caller: Option<Caller>,
        due: u64,
    ) -> Result<(u32, Note)> {
        let env = &self.node.env;
        let content = Content::Operation {
            operation: Text::new(env, id, operation).await?,
            caller,
            due,
        };
        let message = Message::new(&id.into(), env.now_ms(), content);
        Ok((self.partition_of(id), Note::Post(message)))
    }

    /// An entity's committed state, or `None` before its first operation. It may lag as
    /// [other reads](Hub) do; a [call](Self::call_entity) never does.
    pub async fn entity_state<E: Entity>(&self, entity: &EntityId<E>) -> Result<Option<E>> {
        let state = self.entity_json(entity.instance_id()).await?;
        state.as_deref().map(text::decode).transpose()
    }

    /// The same as JSON, by the entity's [instance id](EntityId::instance_id), for a program that
    /// lacks its type.
    pub async fn entity_json(&self, id: &str) -> Result<Option<String>> {
        let state = self.node.with_payloads(id, |instance| async move {
            match instance.entity.as_ref().and_then(|it| it.state.as_ref()) {
                Some(state) => state.load(&self.node.env).await.map(Some),
                None => Ok(None),
            }
        });
        match state.await {
            // An error that names a journal is about a payload.
            Err(error) if error.kind() == ErrorKind::NotFound && error.journal().is_none() => {
                Ok(None)
            }
            state => state,
        }
    }
}
