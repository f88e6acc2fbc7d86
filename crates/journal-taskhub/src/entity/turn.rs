//! Applying operations to an entity's state.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use journal_core::{Error, Result};
use journal_state::text;

use super::{Entity, EntityContext};
use crate::{
    builder::check_name,
    executor::{Applied, Blocked, Refusal},
    payload::check_size,
    workflow::panic_text,
};

type Runner = fn(&str, Option<&str>, &[String]) -> Result<Applied>;

/// The entity types that a worker knows, by name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Registry {
    runners: HashMap<&'static str, (&'static str, Runner)>,
    clash: Option<&'static str>,
}

impl Registry {
    pub(crate) fn add<E: Entity>(&mut self) {
        let rust_type = std::any::type_name::<E>();
        let earlier = self.runners.insert(E::NAME, (rust_type, run::<E>));
        if earlier.is_some_and(|(other, _)| other != rust_type) {
            self.clash = Some(E::NAME);
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(name) = self.clash {
            let message = format!("two entity types have the name {name:?}");
            return Err(Error::invalid_input(message));
        }
        (self.runners.keys()).try_for_each(|name| check_name("an entity's name", name))
    }

    pub(crate) fn apply(
        &self,
        id: &str,
        state: Option<&str>,
        operations: &[String],
    ) -> Result<Applied, Blocked> {
        let name = id.split('@').nth(1).unwrap_or_default();
        let found = self.runners.get(name);
        let (_, run) =
            found.ok_or_else(|| format!("the entity type {name:?} is not registered"))?;
        match catch_unwind(|| run(id, state, operations)) {
            Ok(applied) => {
                applied.map_err(|error| format!("its state does not fit the code: {error}"))
            }
            Err(panic) => Err(format!(
                "reading its state panicked: {}",
                panic_text(&*panic)
            )),
        }
    }
}

fn run<E: Entity>(id: &str, state: Option<&str>, operations: &[String]) -> Result<Applied> {
    // Only if the state cannot be stored is it worth finding out which operation did that.
    let apply_all = |checks_each| apply_all::<E>(id, state, operations, checks_each);
    let applied = apply_all(false).or_else(|_| apply_all(true))?;
    for reply in &applied.replies {
        let outcome = match reply {
            Ok(_) => "ok",
            Err(Refusal::Refused(_)) => "refused",
            Err(Refusal::Unusable(_)) => "unusable",
        };
        metrics::counter!("journal_taskhub_entity_operations_total", "outcome" => outcome)
            .increment(1);
    }
    Ok(applied)
}

fn apply_all<E: Entity>(
    id: &str,
    state: Option<&str>,
    operations: &[String],
    checks_each: bool,
) -> Result<Applied> {
    let mut state: E = state.map_or_else(|| Ok(E::default()), text::decode)?;
    let (mut context, mut actions) = (EntityContext::new(id), Vec::new());
    let replies = operations.iter().map(|operation| {
        let reply = apply(&mut state, operation, &mut context, checks_each);
        actions.extend(context.outbox.drain(..).filter(|_| reply.is_ok()));
        reply
    });
    let replies = replies.collect();
    Ok(Applied {
        state: encode(&state)?,
        replies,
        actions,
    })
}

fn apply<E: Entity>(
    state: &mut E,
    operation: &str,
    context: &mut EntityContext,
    checks_state: bool,
) -> Result<String, Refusal> {
    let unusable = |what, error| Refusal::Unusable(format!("{what}: {error}"));
    let attempt = catch_unwind(AssertUnwindSafe(|| {
        let operation = text::decode(operation);
        let operation = operation.map_err(|e| unusable("the operation cannot be read", e))?;
        let mut next = state.clone();
        let reply = next.apply(operation, context).map_err(Refusal::Refused)?;
        let reply = encode(&reply).map_err(|e| unusable("the reply cannot be stored", e))?;
        if checks_state {
            encode(&next).map_err(|e| unusable("the state cannot be stored", e))?;
        }
        *state = next;
        Ok(reply)
    }));
    attempt.unwrap_or_else(|_| Err(Refusal::Unusable("the operation panicked".into())))
}

fn encode(value: &impl journal_state::Storable) -> Result<String> {
    let text = text::encode(value)?;
    check_size(text.len()).map(|()| text)
}
