//! Keeping this worker on the roster, and its share of the partitions with it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use journal_core::{Properties, Result};
use journal_lease::LeaseState;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Node, roster::Roster, tenure::Tenure};
use crate::{
    Role,
    env::{insist, may_pass, report},
    message::Lane,
};

/// Lets several reasons to balance come together.
const GATHER: Duration = Duration::from_millis(10);

pub(super) struct Balancer {
    node: Arc<Node>,
    roster: Roster,
    next_beat: Instant,
    tenures: BTreeMap<u32, Tenure>,
    /// Those that are being handed over.
    ending: Vec<Tenure>,
}

impl Balancer {
    /// Joins the roster, and opens the free partitions of this worker's share.
    pub(super) async fn join(node: &Arc<Node>) -> Result<Self> {
        let roster = insist(&node.env.store, || Roster::open(&node.env)).await?;
        let mut balancer = Self {
            node: Arc::clone(node),
            roster,
            next_beat: Instant::now(),
            tenures: BTreeMap::new(),
            ending: Vec::new(),
        };
        let started = async {
            balancer.balance().await?;
            let opened = join_all(balancer.tenures.values_mut().map(Tenure::first_attempt)).await;
            opened.into_iter().collect::<Result<()>>()
        };
        match started.await {
            Err(error) if !may_pass(&error) => {
                _ = balancer.leave().await;
                return Err(error);
            }
            Err(error) => report("balance", &error),
            Ok(()) => {}
        }
        Ok(balancer)
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let node = Arc::clone(&self.node);
        let lease = node.env.settings.lease_duration;
        loop {
            let pause = {
                let view = node.view.borrow();
                let is_short = self.tenures.len() < view.quota(&node.env);
                // A lone worker learns of others when its beat meets theirs.
                match (is_short, view.workers.len()) {
                    (true, _) | (_, 0) => lease / 30,
                    (false, 1) => lease / 3,
                    (false, _) => lease / 15,
                }
            };
            let next_beat = self.next_beat.max(Instant::now() + lease / 30);
            tokio::select! {
                biased;
                () = node.leaving.cancelled() => return self.leave().await,
                () = node.rebalance.notified() => sleep(GATHER).await,
                () = sleep_until(next_beat.min(Instant::now() + pause)) => {}
            }
            if let Err(error) = self.balance().await {
                report("balance", &error);
            }
        }
    }

    async fn balance(&mut self) -> Result<()> {
        self.tenures.retain(|_, tenure| !tenure.is_over());
        self.ending.retain(|tenure| !tenure.is_over());
        self.node.export_backlogs();
        let is_due = Instant::now() >= self.next_beat;
        self.check_roster(is_due).await?;
        let quota = self.node.view.borrow().quota(&self.node.env);
        while self.tenures.len() > quota
            && let Some((_, tenure)) = self.tenures.pop_last()
        {
            tenure.end();
            self.ending.push(tenure);
        }
        // A lease is known to have run out only after it has been watched for its duration.
        let may_inherit = self.node.env.settings.role == Role::Full && is_due;
        if self.tenures.len() < quota || may_inherit {
            self.claim(quota).await?;
        }
        Ok(())
    }

    async fn check_roster(&mut self, is_due: bool) -> Result<()> {
        let (node, env) = (&self.node, &self.node.env);
        let advert = node.desk.lock().advert.clone();
        if !is_due {
            self.roster.look().await?;
        }
        let mut reaped = Vec::new();
        if is_due || self.roster.needs_beat(env, &advert) {
            let started = Instant::now();
            let beat = self.roster.beat(env, &advert).await?;
            self.next_beat = started + env.settings.lease_duration / 3;
            if beat.joined {
                node.desk.lock().sessions.doubt_claims();
            }
            reaped = beat.reaped;
        }
        let view = self.roster.view();
        let earlier = node.view.send_replace(view);
        if earlier.app != node.view.borrow().app {
            env.work_ready.notify_waiters();
        }
        for worker in reaped {
            let queue = env.work_queue(&Lane::Worker(worker))?;
            // The owners of what it holds take that back by themselves.
            node.spawn(async move { queue.remove().await });
        }
        Ok(())
    }

    /// Looks at the other partitions' leases, and claims those that are to be had, up to `quota`.
    async fn claim(&mut self, quota: usize) -> Result<()> {
        let node = &self.node;
        let is_ours = |index: &u32| {
            self.tenures.contains_key(index) || self.ending.iter().any(|t| t.index == *index)
        };
        let look = |index| async move {
            (
                index,
                async { node.leases.look(&node.env.names.lease(index)?).await }.await,
            )
        };
        let seen = join_all(
            (0..node.env.partitions)
                .filter(|index| !is_ours(index))
                .map(look),
        )
        .await;
        let mut failure = Ok(());
        for (index, seen) in seen {
            let claimed = async {
                let seen = seen?;
                if self.tenures.len() >= quota || seen.state() == LeaseState::Held {
                    return Ok(None);
                }
                let carried: Properties = seen.properties().clone();
                node.leases.claim(&seen, carried).await
            };
            match claimed.await {
                Ok(Some(lease)) => {
                    _ = self
                        .tenures
                        .insert(index, Tenure::start(node, index, lease))
                }
                Ok(None) => {}
                Err(error) => failure = Err(error),
            }
        }
        failure
    }

    async fn leave(mut self) -> Result<()> {
        let (node, env) = (&self.node, &self.node.env);
        node.give_up_activities().await;
        env.executor.write().take();
        // What is not published by then, the next owner publishes.
        let patience = env.settings.lease_duration / 3;
        if let Ok(Err(error)) = timeout(patience, node.flush()).await {
            report("publish", &error);
        }
        self.ending.extend(self.tenures.into_values());
        self.ending.iter().for_each(Tenure::end);
        let ended = join_all(self.ending.into_iter().map(Tenure::ended)).await;
        let left = self.roster.leave(env).await;
        ended.into_iter().chain([left]).collect()
    }
}
