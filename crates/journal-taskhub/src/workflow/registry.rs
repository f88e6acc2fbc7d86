//! The orchestrations that a worker knows.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use futures_util::{FutureExt, future::BoxFuture};
use semver::Version;

use super::{
    OrchestrationContext,
    descriptor::{Name, OfOrchestration, Returned, Value, decode_input, encode_result},
};

/// Makes the future, unless the input cannot be read.
pub(super) type Handler<C> =
    Arc<dyn Fn(C, String) -> Result<BoxFuture<'static, Returned>, String> + Send + Sync>;

type Versions = BTreeMap<Version, Handler<OrchestrationContext>>;

/// Orchestrations by name and version. Cheap to clone.
#[derive(Clone, Default)]
pub struct OrchestrationRegistry(Arc<HashMap<String, Versions>>);

/// Collects orchestrations. Start with [`OrchestrationRegistry::builder`].
#[derive(Default)]
#[must_use]
pub struct OrchestrationRegistryBuilder(HashMap<String, Versions>);

impl OrchestrationRegistry {
    /// An empty builder.
    pub fn builder() -> OrchestrationRegistryBuilder {
        OrchestrationRegistryBuilder::default()
    }

    /// That version, or else the highest.
    pub(super) fn find(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<(&Version, &Handler<OrchestrationContext>), String> {
        let versions = self.0.get(name);
        let found = versions.and_then(|versions| match version {
            Some(version) => versions.get_key_value(&version.parse().ok()?),
            None => versions.last_key_value(),
        });
        found.ok_or_else(|| match version.filter(|_| versions.is_some()) {
            Some(version) => format!("version {version:?} of {name:?} is not registered"),
            None => format!("the orchestration {name:?} is not registered"),
        })
    }
}

impl OrchestrationRegistryBuilder {
    /// Adds an orchestration, as version 1.0.0.
    ///
    /// # Panics
    /// If that version of the name is there already.
    pub fn register<N, F, Fut>(self, name: N, orchestration: F) -> Self
    where
        N: Name<OfOrchestration>,
        F: Fn(OrchestrationContext, Value<N::Input>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Value<N::Output>, Value<N::Error>>> + Send + 'static,
    {
        self.register_versioned(name, "1.0.0", orchestration)
    }

    /// Adds one version of an orchestration. A new execution takes the highest, unless it is
    /// started with another, and keeps it to its end.
    ///
    /// # Panics
    /// If `version` is not a semantic version such as `1.2.0`, or is there already.
    pub fn register_versioned<N, F, Fut>(
        mut self,
        name: N,
        version: impl AsRef<str>,
        orchestration: F,
    ) -> Self
    where
        N: Name<OfOrchestration>,
        F: Fn(OrchestrationContext, Value<N::Input>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Value<N::Output>, Value<N::Error>>> + Send + 'static,
    {
        let (name, version) = (name.into_name(), version.as_ref());
        let version = Version::parse(version)
            .unwrap_or_else(|error| panic!("{version:?} is not a version of {name:?}: {error}"));
        let handler = Arc::new(move |context, input| {
            let future = orchestration(context, decode_input::<N::Input>(input)?);
            Ok(future.map(encode_result::<N::Output, N::Error>).boxed())
        });
        self.add(name, version, handler);
        self
    }

    /// Adds all of another registry.
    ///
    /// # Panics
    /// If the two have the same version of a name.
    pub fn merge(mut self, other: OrchestrationRegistry) -> Self {
        for (name, versions) in other.0.iter() {
            for (version, handler) in versions {
                self.add(name.clone(), version.clone(), Arc::clone(handler));
            }
        }
        self
    }

    fn add(&mut self, name: String, version: Version, handler: Handler<OrchestrationContext>) {
        let versions = self.0.entry(name.clone()).or_default();
        let is_new = versions.insert(version.clone(), handler).is_none();
        assert!(is_new, "version {version} of {name:?} is registered twice");
    }

    /// The registry.
    pub fn build(self) -> OrchestrationRegistry {
        OrchestrationRegistry(self.0.into())
    }
}

impl fmt::Debug for OrchestrationRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl fmt::Debug for OrchestrationRegistryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
