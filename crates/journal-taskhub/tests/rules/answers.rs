//! Calls tell the truth.

use std::time::Duration;

use futures_util::future::{join, try_join_all};
use journal_taskhub::{Answer, ErrorKind, InstanceState::Completed, Query, Started};
use tokio::time::{Instant, sleep};

use crate::site::{Site, WAYS, Way, basics, seconds, soon};

#[tokio::test(start_paused = true)]
async fn a_start_says_whether_it_created_the_instance() {
    for way in WAYS {
        let site = Site::new(way, basics()).await;
        let starters = [site.worker(), &site.client].repeat(4);
        let starts = starters
            .iter()
            .map(|hub| hub.start_with_id("a", "Wait", ""));
        let answers = try_join_all(starts).await.unwrap();
        let count = |wanted| answers.iter().filter(|it| **it == wanted).count();
        assert_eq!((count(Started::Created), count(Started::Exists)), (1, 7));
        site.raise("a", "go", "").await;
        assert_eq!(
            site.start_with_id("a", "Step", "").await.unwrap(),
            Started::Exists
        );
        site.purge("a", false).await.unwrap();
        assert_eq!(
            site.start_with_id("a", "Step", "").await.unwrap(),
            Started::Created
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_is_queued_only_while_no_owner_answers() {
    let patience = Duration::from_millis(300);
    let mut site = Site::tuned(Way::Remote, basics(), |it| it.answer_timeout(patience)).await;
    site.stop().await;
    // This is the paused clock, so it counts only what the call waits for.
    let asked = Instant::now();
    assert_eq!(
        site.start_with_id("a", "Wait", "").await.unwrap(),
        Started::Queued
    );
    assert!(asked.elapsed() <= patience);
    assert_eq!(
        site.raise_event("a", "go", "kept").await.unwrap(),
        Answer::Queued
    );
    assert_eq!(site.status("a").await.unwrap(), None);
    assert_eq!(site.wait_timeout("a", seconds(100)).await.unwrap(), None);

    site.deploy(basics()).await;
    assert_eq!(
        site.start_with_id("a", "Wait", "").await.unwrap(),
        Started::Exists
    );
    assert_eq!(site.completed("a").await, "kept");
}

#[tokio::test(start_paused = true)]
async fn once_created_an_instance_is_found_by_every_process() {
    for way in WAYS {
        let site = Site::tuned(way, basics(), |it| it.publish_interval(seconds(3600))).await;
        for id in ["a", "b", "c", "d"] {
            assert_eq!(
                site.start_with_id(id, "Wait", "").await.unwrap(),
                Started::Created
            );
            for hub in [&site.client, site.worker()] {
                assert_eq!(hub.status(id).await.unwrap().unwrap().orchestration, "Wait");
                assert_eq!(hub.executions(id).await.unwrap(), [1]);
                assert_eq!(hub.output(id).await.unwrap(), None);
                assert_eq!(hub.wait_timeout(id, seconds(1)).await.unwrap(), None);
            }
            assert_eq!(site.ids(Query::all().prefix(id)).await, [id]);
        }
        assert_eq!(
            site.client.count(Query::all()).await.unwrap().workflows(),
            4
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_comes_too_late_says_so_and_changes_nothing() {
    for way in WAYS {
        let site = Site::new(way, basics()).await;
        site.begin("a", "Step", "done").await;
        let before = site.events("a").await;
        for answer in [
            site.raise_event("a", "go", "").await,
            site.cancel("a", "").await,
            site.terminate("a", "").await,
            site.suspend("a", "").await,
            site.resume("a").await,
        ] {
            assert_eq!(answer.unwrap(), Answer::Finished);
        }
        site.assert_idle().await;
        assert_eq!(site.events("a").await, before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_woken() {
    for way in WAYS {
        let site = Site::new(way, basics()).await;
        // Odd spans, so that no poll falls on the end by chance.
        for (id, pause) in [("a", 20_123), ("b", 200_457)] {
            site.begin(id, "Wait", "").await;
            let finish = async {
                sleep(Duration::from_millis(pause)).await;
                site.worker().raise_event(id, "go", "").await.unwrap();
                site.worker().wait(id).await.unwrap();
                Instant::now()
            };
            let wait = async { (site.wait(id).await.unwrap().state, Instant::now()) };
            let ((state, woken), finished) = soon(join(wait, finish)).await;
            assert_eq!(state, Completed);
            // On the paused clock.
            assert!(
                woken - finished < Duration::from_millis(20),
                "{:?}",
                woken - finished
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_on_the_word_that_there_is_no_such_instance() {
    for way in WAYS {
        let site = Site::new(way, basics()).await;
        assert_eq!(
            soon(site.wait("a")).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
        let timed = site.wait_timeout("a", seconds(10)).await;
        assert_eq!(timed.unwrap_err().kind(), ErrorKind::NotFound);

        site.begin("a", "Wait", "").await;
        let purge = async {
            sleep(seconds(10)).await;
            site.worker().purge("a", true).await.unwrap();
        };
        let (waited, ()) = soon(join(site.wait("a"), purge)).await;
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_outlasts_a_change_of_owner() {
    let mut site = Site::new(Way::Remote, basics()).await;
    site.begin("a", "Wait", "").await;
    let client = site.client.clone();
    let finish = async {
        sleep(seconds(5)).await;
        site.deploy(basics()).await;
        site.raise("a", "go", "").await;
    };
    assert_eq!(
        soon(join(client.wait("a"), finish)).await.0.unwrap().state,
        Completed
    );
    assert!(
        client
            .wait_timeout("a", Duration::ZERO)
            .await
            .unwrap()
            .is_some()
    );
}
