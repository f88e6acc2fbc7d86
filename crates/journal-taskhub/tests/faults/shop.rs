//! A simulated world whose workers run the orders.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use journal_conformance::history::Breach;
use journal_taskhub::HubBuilder;
use parking_lot::Mutex;

use crate::{
    audit::Audit,
    orders::{self, Order, Till},
    storm::Site,
    world::{OBSERVER, PATIENCE, Pid, World},
};

pub(crate) struct Shop {
    world: World,
    pub(crate) witnessed: Arc<Mutex<Vec<String>>>,
}

impl Shop {
    pub(crate) fn new(world: World) -> Self {
        let witnessed = Arc::default();
        Self { world, witnessed }
    }

    pub(crate) fn hire(&mut self) -> Pid {
        self.hire_with(self.settings())
    }

    pub(crate) fn hire_with(&mut self, settings: HubBuilder) -> Pid {
        let witnessed = Arc::clone(&self.witnessed);
        let code = orders::code(move |it| witnessed.lock().push(it));
        self.start(settings.entity::<Till>(), Some(code))
    }

    pub(crate) fn audit(&mut self, order: Order) -> Audit {
        self.call(OBSERVER, move |hub| async move {
            Audit::of_order(&hub, order, PATIENCE / 2).await
        })
    }

    pub(crate) fn close(&mut self, audit: Audit) -> Vec<(Breach, String)> {
        let witnessed = self.witnessed.lock().clone();
        self.call(OBSERVER, move |hub| async move {
            audit.close(&hub, &witnessed, PATIENCE / 3).await
        })
    }
}

impl Site for Shop {
    fn world(&mut self) -> &mut World {
        &mut self.world
    }

    fn hire(&mut self, settings: HubBuilder) -> Pid {
        self.hire_with(settings)
    }
}

impl Deref for Shop {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Shop {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}
