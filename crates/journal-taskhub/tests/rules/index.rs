//! Counting, listing and purging thousands of instances through the index.

use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use journal_conformance::faults::{Faults, Request};
use journal_taskhub::{
    ErrorKind, Hub,
    InstanceState::{self, Blocked, Completed, Failed, Running, Terminated},
    Query, Role,
};
use tokio::time::sleep;

use crate::site::{Code, Site, Tally, Way, account, flow, seconds, settle};

/// What the test knows of an instance.
struct Known {
    id: String,
    name: &'static str,
    state: InstanceState,
    created: SystemTime,
}

fn code() -> Code {
    flow(async |_, input| input.is_empty().then(String::new).ok_or(input))
}

/// A hundred instances a minute, in two partitions. Only the first minute has blocked ones.
async fn filled(minutes: usize) -> (Site, Vec<Known>) {
    let site = Site::tuned(Way::Remote, code(), |it| it.partitions(2)).await;
    let mut all = Vec::new();
    for minute in 0..minutes {
        let starts = (0..100).map(|number| {
            let (name, input, state) = match number {
                0..3 if minute == 0 => ("Unknown", "", Blocked),
                3..8 => ("Wait", "", Running),
                8..18 => ("Main", "why", Failed),
                _ => ("Main", "", Completed),
            };
            let (id, created, hub) = (
                format!("{minute:02}-{number:02}"),
                site.time.now(),
                site.worker(),
            );
            all.push(Known {
                id: id.clone(),
                name,
                state,
                created,
            });
            async move { hub.start_with_id(&id, name, input).await }
        });
        try_join_all(starts).await.unwrap();
        site.signal_entity(&account(&minute.to_string()), &1)
            .await
            .unwrap();
        settle().await;
        site.time.advance(seconds(60));
    }
    (site, all)
}

/// Compares listings and counts with what is known.
async fn check(site: &Site, all: &[Known], entities: u64) {
    let (early, late) = (all[all.len() / 3].created, all[all.len() * 2 / 3].created);
    type Filter<'a> = &'a dyn Fn(&Known) -> bool;
    let cases: [(Query, Filter); 7] = [
        (Query::all(), &|_| true),
        (Query::all().state(Running).state(Blocked), &|it| {
            !it.state.is_finished()
        }),
        (Query::all().state(Terminated), &|it| it.state == Terminated),
        (Query::all().orchestration("Wait"), &|it| it.name == "Wait"),
        (
            Query::all().created_from(early).created_before(late),
            &|it| (early..late).contains(&it.created),
        ),
        (
            Query::all().orchestration("Main").finished_before(late),
            &|it| it.name == "Main" && it.created < late,
        ),
        (Query::all().prefix("1").state(Failed), &|it| {
            it.id.starts_with('1') && it.state == Failed
        }),
    ];
    for (query, matches) in cases {
        let expected = Vec::from_iter(all.iter().filter(|it| matches(it)));
        let ids = site.ids(query.clone()).await;
        assert!(
            ids.iter().eq(expected.iter().map(|it| &it.id)),
            "{query:?}: {} for {}",
            ids.len(),
            expected.len()
        );
        let counts = site.worker().count(query.clone()).await.unwrap();
        for state in InstanceState::ALL {
            let count = expected.iter().filter(|it| it.state == state).count();
            assert_eq!(counts.of(state), count as u64, "{query:?} {state}");
        }
    }
    assert_eq!(site.count(Query::all()).await.unwrap().entities(), entities);
    assert_eq!(site.ids(Query::entities()).await.len() as u64, entities);
}

#[tokio::test(start_paused = true)]
async fn queries_stay_right_through_changes_a_takeover_purges_and_a_reindex() {
    let (mut site, mut all) = filled(30).await;
    assert!(site.journals("index/").await.len() >= 4);
    check(&site, &all, 30).await;

    for known in all.iter_mut().filter(|it| it.state == Running).step_by(3) {
        site.worker().terminate(&known.id, "").await.unwrap();
        known.state = Terminated;
    }
    site.deploy(code()).await;
    let cutoff = all[1500].created;
    let purged = site
        .purge_finished(Query::all().finished_before(cutoff))
        .await
        .unwrap();
    all.retain(|it| it.name != "Main" || it.created >= cutoff);
    assert_eq!(purged.instances as usize, 3000 - all.len());
    check(&site, &all, 30).await;

    site.reindex().await.unwrap();
    sleep(seconds(10)).await;
    check(&site, &all, 30).await;
}

#[tokio::test(start_paused = true)]
async fn a_query_reads_only_the_buckets_that_can_match() {
    let (site, all) = filled(30).await;
    let (store, faults) = Faults::wrap(&site.store);
    let client = Hub::builder("test")
        .role(Role::Client)
        .open(&store, &site.queues)
        .await
        .unwrap();
    // Beyond the one read of each partition.
    let reads = async |work: futures_util::future::BoxFuture<'_, usize>| {
        let reads = Tally::default();
        let shared = reads.clone();
        faults.set_rule(move |request| {
            assert_ne!(request, Request::List);
            (request == Request::Read).then(|| shared.add());
            None
        });
        (work.await, reads.get() - 2)
    };
    let count = async {
        client
            .count(Query::all().state(Failed))
            .await
            .unwrap()
            .workflows() as usize
    };
    assert_eq!(reads(Box::pin(count)).await, (300, 0));
    assert_eq!(
        reads(Box::pin(
            client.list(Query::all().state(Terminated)).count()
        ))
        .await,
        (0, 0)
    );
    assert_eq!(
        reads(Box::pin(client.list(Query::all().state(Blocked)).count())).await,
        (3, 2)
    );
    let early = Query::all().created_before(all[200].created);
    assert_eq!(reads(Box::pin(client.list(early).count())).await, (200, 2));

    let newest = client
        .list(Query::all().state(Failed))
        .try_next()
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (newest.created, newest.reason.as_deref()),
        (all[2999].created, Some("why"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_missing_bucket_is_an_error_until_the_index_is_built_again() {
    let (site, all) = filled(14).await;
    let bucket = site.journals("index/").await.remove(0);
    site.store
        .open_writer(&bucket)
        .await
        .unwrap()
        .delete()
        .await
        .unwrap();
    let error = site
        .list(Query::all())
        .try_collect::<Vec<_>>()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
    assert!(error.message().contains("reindex"), "{error}");

    site.reindex().await.unwrap();
    sleep(seconds(10)).await;
    check(&site, &all, 14).await;
}
