//! Orders run while workers crash, stall, join and leave, and requests fail at random.
//!
//! `JOURNAL_TEST_SEEDS=100..300` runs those seeds in place of the first few. A seed fixes the plan
//! and the odds. The hub draws its own names and pauses, so a failure may take a few tries to return.

use std::{
    env,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use fastrand::Rng;
use journal_conformance::{faults::Fault, history::Breach};
use journal_queue::MemoryQueues;
use journal_taskhub::{ErrorKind, Role, duroxide::EventKind};
use tokio::task::JoinHandle;

use crate::{
    audit::{Audit, flaw_of},
    orders::{Order, Resends, till},
    shop::Shop,
    world::{LEASE, OBSERVER, PATIENCE, Pid, STEP, World},
};

const ROUNDS: usize = 24;
const MOST_WORKERS: usize = 4;

struct Storm {
    shop: Shop,
    rng: Rng,
    partitions: u32,
    workers: Vec<Pid>,
    /// With the round in which each wakes.
    asleep: Vec<(Pid, usize)>,
    leaving: Vec<(Pid, JoinHandle<()>)>,
    clients: [Pid; 2],
    orders: Vec<JoinHandle<Audit>>,
}

impl Storm {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let queues = MemoryQueues::new();
        let queues = if rng.bool() { queues.polling() } else { queues };
        let mut shop = Shop::new(World::with_queues(queues));
        let mut storm = Self {
            clients: [shop.start_client(), shop.start_client()],
            partitions: [1, 2, 4, 4, 7][rng.usize(..5)],
            shop,
            rng,
            workers: Vec::new(),
            asleep: Vec::new(),
            leaving: Vec::new(),
            orders: Vec::new(),
        };
        storm.hire(Role::Full, "blue");
        storm.hire(Role::Full, "blue");
        storm
    }

    fn hire(&mut self, role: Role, app: &str) {
        let settings = self.shop.settings().partitions(self.partitions);
        let cache = if self.rng.u8(..4) == 0 { 0 } else { 1 << 24 };
        let settings = settings.role(role).app_name(app).cache_bytes(cache);
        // At the lower limit most events and messages are stored apart.
        let large = if self.rng.u8(..4) == 0 { 200 } else { 45 << 10 };
        let worker = self.shop.hire_with(settings.large_payload_bytes(large));
        self.workers.push(worker);
    }

    fn dismiss(&mut self) -> Option<Pid> {
        let place = self.rng.choice(0..self.workers.len())?;
        Some(self.workers.swap_remove(place))
    }

    fn place_order(&mut self) {
        let (order, client) = (Order(self.orders.len() as u64), self.rng.usize(..2));
        let placed = self
            .shop
            .spawn(self.clients[client], move |hub| async move {
                order.place(&hub).await
            });
        let is_purged = self.rng.bool();
        let audited = self.shop.spawn(OBSERVER, move |hub| async move {
            let resends = placed.await.unwrap();
            let mut audit = Audit::of_order(&hub, order, &resends, PATIENCE).await;
            // A start that was sent twice could rightly run again after a purge.
            if is_purged && resends == Resends::default() && audit.findings.is_empty() {
                let purged = hub.purge(&order.id(), false).await;
                let failure = purged
                    .err()
                    .filter(|e| e.kind() != ErrorKind::OutcomeUnknown);
                assert!(failure.is_none(), "{failure:?}");
                audit.note_purge();
            }
            audit
        });
        self.orders.push(audited);
    }

    /// Gives a process's requests new odds of failing.
    fn disturb(&mut self, pid: Pid) {
        use Fault::*;
        let (percent, mut rng) = ([0, 1, 3, 10, 30][self.rng.usize(..5)], self.rng.fork());
        self.shop.wire(pid).set_rule(move |_| {
            let (short, long) = (STEP * rng.u32(1..10), STEP * rng.u32(10..200));
            let faults = [Throttle, Refuse, DropRequest, DropReply, DropReply, Delay];
            let faults = [&faults[..], &[Lag(short); 4], &[Lag(long)]].concat();
            match rng.u32(..3000) {
                roll if roll >= percent * 30 => None,
                roll if roll < percent => rng.choice([Stall, StallReply]),
                _ => rng.choice(faults),
            }
        });
    }

    fn strike(&mut self, round: usize) {
        match self.rng.u8(..10) {
            0 | 1 => {
                if let Some(worker) = self.dismiss() {
                    self.shop.kill(worker);
                }
            }
            2 | 3 => {
                if let Some(worker) = self.dismiss() {
                    match self.rng.bool() {
                        true => self.shop.pause(worker),
                        false => self.shop.freeze(worker),
                    }
                    self.asleep.push((worker, round + self.rng.usize(2..12)));
                }
            }
            4 => {
                if let Some(worker) = self.dismiss() {
                    self.leaving.push((worker, self.shop.leave(worker)));
                }
            }
            5 => self.shop.release(),
            _ => {}
        }
        if self.workers.len() < self.rng.usize(1..=MOST_WORKERS) {
            match self.rng.u8(..8) {
                0 => self.hire(Role::Activities, "blue"),
                1 => self.hire(Role::Full, "green"),
                _ => self.hire(Role::Full, "blue"),
            }
        }
        let processes = [&self.workers[..], &self.clients].concat();
        let victim = processes[self.rng.usize(..processes.len())];
        self.disturb(victim);
    }

    fn tidy(&mut self, round: usize) {
        for (worker, _) in self.asleep.extract_if(.., |(_, until)| *until <= round) {
            self.shop.wake(worker);
            self.workers.push(worker);
        }
        for (worker, _) in self.leaving.extract_if(.., |(_, left)| left.is_finished()) {
            self.shop.kill(worker);
        }
    }

    fn rage(mut self) -> Vec<(Breach, String)> {
        for round in 0..ROUNDS {
            for _ in 0..self.rng.u8(..6) {
                self.place_order();
            }
            // An order takes about half a second, so this strikes in the middle of some.
            self.shop.run(STEP * self.rng.u32(1..50));
            self.strike(round);
            self.shop.run(STEP * self.rng.u32(..150));
            self.tidy(round);
        }
        self.tidy(usize::MAX);
        self.hire(Role::Full, "blue");
        for pid in self.workers.iter().chain(&self.clients) {
            self.shop.wire(*pid).heal();
        }
        let mut audit = Audit::default();
        for order in self.orders {
            audit.add(self.shop.finish(order));
        }
        // Purges that were only stored are carried out, and then the last stragglers arrive.
        self.shop.run(LEASE);
        self.shop.release();
        self.shop.run(LEASE);
        self.shop.close(audit)
    }
}

fn seeds() -> Range<u64> {
    let Ok(range) = env::var("JOURNAL_TEST_SEEDS") else {
        return 0..4;
    };
    let ends = range.split_once("..");
    let ends = ends.and_then(|(from, to)| Some(from.trim().parse().ok()?..to.trim().parse().ok()?));
    ends.filter(|seeds| !seeds.is_empty())
        .expect("JOURNAL_TEST_SEEDS is a range, such as 0..100")
}

#[test]
fn every_order_ends_rightly_in_a_storm() {
    let fails = |seed: &u64| {
        let findings = catch_unwind(AssertUnwindSafe(|| Storm::new(*seed).rage()));
        let is_clean = findings.as_ref().is_ok_and(Vec::is_empty);
        if !is_clean {
            let findings = findings.unwrap_or_default();
            eprintln!("JOURNAL_TEST_SEEDS={seed}..{}: {findings:?}", seed + 1);
        }
        !is_clean
    };
    let failed = Vec::from_iter(seeds().filter(fails));
    assert!(failed.is_empty(), "seeds {failed:?} failed");
}

/// What the audit makes of order 1 in a calm world, if `place` stands in for placing it.
fn audit_of(place: impl FnOnce(&mut Shop)) -> Vec<Breach> {
    let mut shop = Shop::new(World::new());
    shop.hire();
    place(&mut shop);
    let audit = shop.audit(Order(1), Resends::default());
    Vec::from_iter(shop.close(audit).into_iter().map(|(breach, _)| breach))
}

fn place(shop: &mut Shop) {
    shop.call(OBSERVER, async |hub| Order(1).place(&hub).await);
}

#[test]
fn the_audit_catches_wrong_lost_and_repeated_work() {
    assert_eq!(audit_of(place), []);

    let wrong_result = audit_of(|shop| {
        shop.call(OBSERVER, async |hub| {
            // It does all that order 1 does, with other texts.
            let twin = (1 + 19 * 60 * 7).to_string();
            hub.start_with_id("order-1", "Order", twin).await.unwrap();
            Order(1).place(&hub).await
        });
    });
    assert_eq!(wrong_result[0], Breach::FalseOutcome);

    assert_eq!(audit_of(|_| {})[0], Breach::Lost);

    let repeated_event = audit_of(|shop| {
        shop.call(OBSERVER, async |hub| {
            let sent = hub.enqueue_event("order-1", "events", "event 0").await;
            sent.unwrap();
        });
        place(shop);
    });
    assert_eq!(repeated_event, [Breach::Duplicated]);

    let repeated_payment = audit_of(|shop| {
        place(shop);
        shop.call(OBSERVER, async |hub| {
            hub.signal_entity(&till(1), &1).await.unwrap();
        });
    });
    assert_eq!(repeated_payment, [Breach::Duplicated]);

    let rejected_step_dispatched = audit_of(|shop| {
        place(shop);
        shop.witnessed.lock().push("order-1 12345".into());
    });
    assert_eq!(rejected_step_dispatched, [Breach::FalseOutcome]);
}

#[test]
fn the_audit_checks_the_events_of_an_order_that_was_resent() {
    let audit = |arrivals: &'static [u8]| {
        let mut shop = Shop::new(World::new());
        shop.hire();
        shop.call(OBSERVER, async move |hub| {
            hub.start_with_id("order-1", "Order", "1").await.unwrap();
            for number in arrivals {
                let sent = hub.enqueue_event("order-1", "events", format!("event {number}"));
                sent.await.unwrap();
            }
        });
        let events = vec!["event 0".into()];
        let audit = shop.audit(Order(1), Resends { start: 1, events });
        Vec::from_iter(audit.findings.into_iter().map(|(breach, _)| breach))
    };
    assert_eq!(audit(&[0, 1, 2]), []);
    assert_eq!(audit(&[0, 0, 1, 2]), []);
    assert_eq!(audit(&[0, 0, 0, 1, 2]), [Breach::Duplicated]);
    assert_eq!(audit(&[0, 1, 1, 2]), [Breach::Duplicated]);
    assert_eq!(audit(&[1, 0, 2]), [Breach::FalseOutcome]);
    assert_eq!(audit(&[0, 1, 0, 2]), [Breach::FalseOutcome]);
    assert_eq!(audit(&[0, 2]), [Breach::Lost]);
}

#[test]
fn the_audit_catches_a_history_with_a_duplicate_or_a_gap() {
    let mut shop = Shop::new(World::new());
    shop.hire();
    place(&mut shop);
    shop.output("order-1");
    let history = shop.call(OBSERVER, async |hub| hub.history("order-1", None).await);
    let history = history.unwrap();
    assert_eq!(flaw_of(&history), None);

    let is_result = |kind: &EventKind| matches!(kind, EventKind::ActivityCompleted { .. });
    let result = history.iter().position(|it| is_result(&it.kind)).unwrap();
    let (mut doubled, mut holed) = (history.clone(), history.clone());
    doubled.insert(result, history[result].clone());
    holed.remove(result);
    for (mut history, breach) in [(doubled, Breach::Duplicated), (holed, Breach::Lost)] {
        assert_eq!(flaw_of(&history).unwrap().0, breach);
        (1..)
            .zip(&mut history)
            .for_each(|(id, it)| it.event_id = id);
        assert!(flaw_of(&history).is_some());
    }
}
