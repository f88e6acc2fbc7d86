//! Hubs that hold, between them, every construct that the first release could record.

use std::{future::pending, sync::Arc, time::Duration};

use journal_taskhub::{ActivityRegistry, InstanceState, InstanceState::*};
use parking_lot::Mutex;

use crate::{
    catalogue::{HOUR, Notes, notes, orchestrations},
    stored::{StoredHub, fixtures},
    world::{LEASE, OBSERVER, World},
};

struct Upgraded {
    world: World,
    /// The name and the start of the input of each activity that has run since.
    ran: Arc<Mutex<Vec<String>>>,
}

impl Upgraded {
    fn open(name: &str, replays: bool) -> Self {
        let mut world = StoredHub::read(&fixtures().join(format!("hub-1-{name}.json"))).world();
        let (mut activities, ran) = (
            ActivityRegistry::builder(),
            Arc::new(Mutex::new(Vec::new())),
        );
        // Under the release `Held` never ended, `Flaky` failed, and `Late` was not registered.
        for name in ["Echo", "Fail", "Flaky", "Nap", "Held", "Stuck", "Late"] {
            let ran = Arc::clone(&ran);
            activities = activities.register(name, move |_, input: String| {
                ran.lock().push(format!("{name} {input:.16}"));
                async move {
                    if name == "Stuck" {
                        pending().await
                    } else {
                        Ok(input)
                    }
                }
            });
        }
        let settings = world
            .settings()
            .entity::<Notes>()
            .replay_every_turn(replays);
        world.start(settings, Some((activities.build(), orchestrations())));
        world.run(LEASE * 3);
        Self { world, ran }
    }

    fn raise(&mut self, id: &'static str, name: &'static str, data: &'static str) {
        let raised = self.world.call(OBSERVER, async move |hub| {
            hub.raise_event(id, name, data).await
        });
        raised.unwrap();
    }

    #[track_caller]
    fn ends(&mut self, id: &'static str, state: InstanceState) -> String {
        let (status, output) = self.world.call(OBSERVER, async move |hub| {
            _ = tokio::time::timeout(Duration::from_secs(30), hub.wait(id)).await;
            (hub.status(id).await.unwrap(), hub.output(id).await)
        });
        assert_eq!(
            status.as_ref().map(|it| it.state),
            Some(state),
            "{id}: {status:?} {output:?}"
        );
        output.unwrap().unwrap_or_default()
    }

    #[track_caller]
    fn complete(&mut self, results: &[(&'static str, &str)]) {
        for (id, result) in results {
            assert_eq!(self.ends(id, Completed), *result, "{id}");
        }
    }

    fn notes(&mut self, key: &'static str) -> String {
        self.world.run(LEASE);
        let state = self.world.call(OBSERVER, async move |hub| {
            hub.entity_state(&notes(key)).await
        });
        state.unwrap().unwrap().0
    }

    /// These activities ran, and no recorded one did. Nothing is left parked.
    #[track_caller]
    fn has_run_only(mut self, activities: &[&str]) {
        self.world.run(LEASE);
        let (mut ran, mut activities) = (self.ran.lock().clone(), activities.to_vec());
        ran.sort();
        activities.sort();
        assert_eq!(ran, activities);
        let parked = self.world.call(OBSERVER, async |hub| hub.parked().await);
        assert_eq!(parked.unwrap(), []);
    }
}

#[test]
fn every_construct_goes_on_from_a_clean_stop() {
    for replays in [false, true] {
        let mut hub = Upgraded::open("constructs", replays);
        hub.complete(&[
            ("completed", "done"),
            ("completed-large", &"x".repeat(50 << 10)),
        ]);
        assert_eq!(hub.ends("failed", Failed), "no");
        assert_eq!(hub.ends("cancelled", Failed), "canceled: not wanted");

        hub.world.call(OBSERVER, async |hub| {
            hub.start_with_id("nobody", "Gate", "").await.unwrap();
            let parked = hub.parked().await.unwrap();
            assert_eq!(parked.len(), 3);
            for message in parked {
                hub.replay_parked(&message.id).await.unwrap();
            }
        });
        // The first comes before its wait, which the release would have dropped.
        hub.raise("raised", "word", "two");
        hub.raise("waiting", "word", "heard");
        hub.raise("queue", "q", "d");
        for id in [
            "steps",
            "backing-off",
            "timed-out",
            "timing-out",
            "raised",
            "queue",
            "joins",
            "dropper",
            "named-gate",
            "version-1",
            "version-2",
            "reader",
            "noter",
        ] {
            hub.raise(id, "go", "gone");
        }
        hub.complete(&[
            (
                "steps",
                "plain,!failed,tagged,pinned,!thrice,!twice,!default,!timed,in time true true",
            ),
            ("held", "held,held tagged,held pinned,done"),
            ("raised", "one two"),
            ("waiting", "true heard"),
            ("queue", "true abcd"),
            ("joins", "300+100+200+ 120+20+13030+ true true true"),
            ("dropper", "after dropping"),
            ("parent", "automatic,named,failed,child,gone,new"),
            ("detached", "detached"),
            ("version-1", "v1"),
            ("versions", "v1 v2"),
            ("reader", r#"Some("2") None Some("1")"#),
            ("noter", "ab abz"),
            ("large", "51200 true 51200"),
            ("nobody", "parked"),
            ("unknown", "known now"),
            ("unknown-activity", "late"),
        ]);
        hub.ends("dropped-later", Cancelled);
        assert_eq!(hub.ends("timed-out", Failed), "timeout: activity timed out");
        hub.raise("values", "go", "");
        hub.complete(&[("values", "-111 first, -12- second")]);

        for id in ["sleeper", "backing-off", "timing-out"] {
            hub.ends(id, Running);
        }
        hub.world.time.advance(HOUR);
        hub.complete(&[("sleeper", "awake"), ("backing-off", "backing off")]);
        assert_eq!(
            hub.ends("timing-out", Failed),
            "timeout: activity timed out"
        );
        hub.has_run_only(&[
            "Echo after dropping",
            "Flaky backing off",
            "Held child",
            "Held detached",
            "Held held",
            "Held held pinned",
            "Held held tagged",
            "Held xxxxxxxxxxxxxxxx",
            "Late late",
            "Stuck timing out",
        ]);
    }
}

#[test]
fn messages_that_waited_for_their_turns_at_a_crash_are_delivered() {
    for replays in [false, true] {
        let mut hub = Upgraded::open("pending", replays);
        hub.raise("between", "q", "e");
        hub.raise("calling", "go", "");
        hub.complete(&[
            ("between", "abcde carried kept"),
            ("noter", "ab abz"),
            ("calling", "ab abz"),
            ("guardian", "answered"),
            ("gate", "pending"),
            ("waiting", "true pending"),
            ("pending", "pending"),
            ("pending-gate", "early"),
            ("napper", "500"),
            ("blocker", "5 true 45990"),
        ]);
        hub.ends("cancelling", Cancelled);
        hub.ends("cancelling-ward", Cancelled);
        assert_eq!(hub.notes("one"), "abz123");
        hub.has_run_only(&["Echo pending", "Held xxxxxxxxxxxxxxxx"]);
    }
}

#[test]
fn outboxes_envelopes_and_offers_arrive() {
    for replays in [false, true] {
        let mut hub = Upgraded::open("transit", replays);
        for id in ["starting-0", "starting-1", "starting-2", "starting-3"] {
            hub.raise(id, "go", &id[9..]);
        }
        hub.complete(&[
            ("answering", "abcd"),
            ("starting", "0123"),
            ("queued", "from the queue"),
            ("queued-large", &"x".repeat(100_000)),
            ("gate", "queued"),
            ("waiting", "true queued"),
            ("held", "held,held tagged,held pinned,done"),
        ]);
        hub.ends("cancelling", Cancelled);
        assert_eq!(hub.notes("one"), "12");
        let purged = hub
            .world
            .call(OBSERVER, async |hub| hub.status("purged").await);
        assert_eq!(purged.unwrap(), None);
        // None of the four was recorded, so an offer and its partition may both run one.
        let mut ran = hub.ran.lock();
        ran.sort();
        ran.dedup();
        drop(ran);
        hub.has_run_only(&[
            "Echo done",
            "Held held",
            "Held held pinned",
            "Held held tagged",
        ]);
    }
}
