//! Starting and stopping users' code on a hub.

use std::{fmt, sync::Arc, time::Duration};

use super::{ActivityRegistry, OrchestrationRegistry, RustExecutor, threads::Threads};
use crate::{Hub, Role, node::Crew};

/// Runs workflows, entities and activities, until it or its hub is shut down.
pub struct Runtime {
    hub: Hub,
    crew: Arc<Crew>,
}

impl Hub {
    /// Starts running this code, as far as the process's [role](Role) says. Blocked instances are
    /// tried again with it. It takes the place of any code that was started before.
    pub async fn start_runtime(
        &self,
        activities: ActivityRegistry,
        orchestrations: OrchestrationRegistry,
    ) -> Arc<Runtime> {
        let (node, settings) = (&self.node, &self.node.env.settings);
        let slots = match settings.role {
            Role::Client => 0,
            _ => settings.max_concurrent_activities,
        };
        let crew = node.start_crew(activities, slots);
        if settings.role == Role::Full && settings.max_concurrent_orchestrations > 0 {
            *node.env.executor.write() = Some(Arc::new(RustExecutor {
                orchestrations,
                entities: settings.entities.clone().into(),
                threads: Threads::new(settings.max_concurrent_orchestrations),
            }));
        }
        for partition in node.partitions() {
            partition.live.lock().use_new_code();
        }
        node.env.work_ready.notify_waiters();
        let hub = self.clone();
        Arc::new(Runtime { hub, crew })
    }
}

impl Runtime {
    /// Takes no more work, and waits up to `timeout_ms` (1,000 by default) for the activities that
    /// run. Those that have not ended by then are dropped, and run again later.
    pub async fn shutdown(self: Arc<Self>, timeout_ms: Option<u64>) {
        let (node, patience) = (&self.hub.node, timeout_ms.unwrap_or(1000));
        if (node.stop_crew(&self.crew, Duration::from_millis(patience))).await {
            node.env.executor.write().take();
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.hub).finish()
    }
}
