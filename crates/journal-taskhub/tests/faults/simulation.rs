//! Orders run in a [storm](crate::storm), and are audited.

use journal_conformance::history::Breach;
use journal_taskhub::{ErrorKind, EventKind};
use tokio::task::JoinHandle;

use crate::{
    audit::{Audit, flaw_of},
    orders::{Order, till},
    shop::Shop,
    storm::{Storm, check_seeds},
    world::{LEASE, OBSERVER, PATIENCE, World},
};

const ROUNDS: usize = 24;

fn place_order(storm: &mut Storm<Shop>, order: Order) -> JoinHandle<Audit> {
    let (client, is_purged) = (storm.client(), storm.rng.bool());
    let placed = storm
        .site
        .spawn(client, async move |hub| order.place(&hub).await);
    storm.site.spawn(OBSERVER, async move |hub| {
        let was_resent = placed.await.unwrap();
        let mut audit = Audit::of_order(&hub, order, PATIENCE).await;
        // A start that was sent twice could rightly run again after a purge.
        if is_purged && !was_resent && audit.findings.is_empty() {
            let purged = hub.purge(&order.id(), false).await;
            let failure = purged
                .err()
                .filter(|e| e.kind() != ErrorKind::OutcomeUnknown);
            assert!(failure.is_none(), "{failure:?}");
            audit.note_purge();
        }
        audit
    })
}

#[test]
fn every_order_ends_rightly_in_a_storm() {
    check_seeds(4, |seed| {
        let (mut storm, mut orders) = (Storm::new(seed, Shop::new), Vec::new());
        for round in 0..ROUNDS {
            for _ in 0..storm.rng.u8(..6) {
                orders.push(place_order(&mut storm, Order(orders.len() as u64)));
            }
            storm.rage(round);
        }
        let (mut shop, mut audit) = (storm.abate(), Audit::default());
        for order in orders {
            audit.add(shop.finish(order));
        }
        // Purges that were only stored are carried out, and then the last stragglers arrive.
        shop.run(LEASE);
        shop.release();
        shop.run(LEASE);
        let findings = shop.close(audit);
        if findings.is_empty() {
            Ok(())
        } else {
            Err(findings)
        }
    });
}

/// What the audit makes of order 1 in a calm world, if `place` stands in for placing it.
fn audit_of(place: impl FnOnce(&mut Shop)) -> Vec<Breach> {
    let mut shop = Shop::new(World::new());
    shop.hire();
    place(&mut shop);
    let audit = shop.audit(Order(1));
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
fn the_audit_wants_each_event_once_and_in_order() {
    let audit = |arrivals: &'static [u8], has_ids: bool| {
        let mut shop = Shop::new(World::new());
        shop.hire();
        shop.call(OBSERVER, async move |hub| {
            hub.start_with_id("order-1", "Order", "1").await.unwrap();
            for (place, number) in (0..).zip(arrivals) {
                let id = if has_ids { *number } else { place }.to_string();
                let event = format!("event {number}");
                let sent = hub.raise_event_with_id("order-1", "events", event, &id);
                sent.await.unwrap();
            }
        });
        let findings = shop.audit(Order(1)).findings;
        Vec::from_iter(findings.into_iter().map(|(breach, _)| breach))
    };
    assert_eq!(audit(&[0, 1, 2], false), []);
    assert_eq!(audit(&[0, 0, 1, 0, 2, 2], true), []);
    assert_eq!(audit(&[0, 0, 1, 2], false), [Breach::Duplicated]);
    assert_eq!(audit(&[0, 1, 2, 2], false), [Breach::Duplicated]);
    assert_eq!(audit(&[1, 0, 2], true), [Breach::FalseOutcome]);
    assert_eq!(audit(&[0, 2], true), [Breach::Lost]);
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

    for (place, event) in history.iter().enumerate() {
        if !matches!(
            event.kind,
            EventKind::EventRaised { .. } | EventKind::EventCarried { .. }
        ) {
            let (mut doubled, mut holed) = (history.clone(), history.clone());
            doubled.insert(place, event.clone());
            holed.remove(place);
            assert_eq!(flaw_of(&doubled).unwrap().0, Breach::Duplicated);
            assert_eq!(flaw_of(&holed).unwrap().0, Breach::Lost);
        }
    }
}
