//! Four worker processes run workflows while they are killed and paused, and a client starts and
//! audits them.

#[path = "../../../journal-taskhub/tests/faults/audit.rs"]
mod audit;
#[path = "../../../journal-taskhub/tests/faults/orders.rs"]
mod orders;

use std::{
    cell::Cell,
    fs::{self, File},
    future::pending,
    io::Write,
    path::Path,
    time::Duration,
};

use anyhow::Result;
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use journal_taskhub::{ErrorKind, Hub, HubBuilder, TagFilter};
use tokio::time::{Instant, sleep, sleep_until};

use self::{
    audit::Audit,
    orders::{Order, Till},
};
use super::{Role, crew::Crew};
use crate::{
    Backend, Rig, Tally,
    rig::{Place, new_id},
};

const WORKERS: usize = 4;
const PARTITIONS: u32 = 8;
/// How long one workflow may take.
const PATIENCE: Duration = Duration::from_secs(300);

/// The lease, and how many workflows run at once.
fn pace(backend: Backend) -> (Duration, usize) {
    match backend {
        Backend::Redis | Backend::Sqlite => (Duration::from_secs(3), 500),
        Backend::Blob | Backend::Table => (Duration::from_secs(10), 60),
    }
}

fn settings(name: &str, backend: Backend) -> HubBuilder {
    let (lease, _) = pace(backend);
    Hub::builder(name)
        .partitions(PARTITIONS)
        .lease_duration(lease)
        .visibility_timeout(lease)
        .max_poll_interval(lease / 8)
        // So few that activities are offered to other workers.
        .max_concurrent_activities(8)
        .activity_tags(TagFilter::Any)
        .entity::<Till>()
}

/// Notes each ticket in a file, with one write, so that a kill leaves no half line.
pub(super) async fn work_until_killed(place: &Place, name: &str, tickets: &Path) -> Result<()> {
    let (store, queues) = (place.open().await?, place.open_queues().await?);
    let hub = loop {
        match settings(name, place.backend).open(&store, &queues).await {
            // A busy emulator, or a pause during the call.
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            opened => break opened?,
        }
    };
    let tickets = File::options().append(true).open(tickets)?;
    let (activities, orchestrations) = orders::code(move |claim| {
        let noted = (&tickets).write_all((claim + "\n").as_bytes());
        noted.expect("the file of tickets takes a line");
    });
    let _runtime = hub.start_runtime(activities, orchestrations).await;
    pending().await
}

pub(super) async fn run(rig: &Rig, seed: u64, count: u32) -> Result<Tally> {
    let (place, tickets) = (&rig.place, tempfile::NamedTempFile::new()?);
    let (name, (lease, at_once)) = (new_id().to_string(), pace(place.backend));
    let queues = place.open_queues().await?;
    let client = settings(&name, place.backend).role(journal_taskhub::Role::Client);
    let client = client.create_if_missing(true);
    let hub = &client.open(&rig.direct, &queues).await?;
    let role = Role::HubWorker {
        place: place.clone(),
        name,
        tickets: tickets.path().into(),
    };
    let mut crew = Crew::start(&rig.program, role, WORKERS)?;

    let (started, is_ordering) = (Instant::now(), Cell::new(true));
    let ordering = async {
        // No faster than this, so that a kill and a pause strike in the middle of the work.
        let turn_of = |number| started + lease * 4 * number / count;
        let follow = |number: u32| follow(hub, Order(number.into()), turn_of(number), lease / 3);
        let mut audits = stream::iter(0..count).map(follow).buffer_unordered(at_once);
        let mut audit = Audit::default();
        while let Some(next) = audits.next().await {
            audit.add(next);
        }
        is_ordering.set(false);
        Ok(audit)
    };
    let striking = async {
        let mut rng = Rng::with_seed(seed);
        while is_ordering.get() {
            crew.strike(&mut rng, lease).await?;
        }
        anyhow::Ok(())
    };
    let (audit, ()) = tokio::try_join!(ordering, striking)?;

    let seconds = started.elapsed().as_secs();
    let tickets = fs::read_to_string(tickets.path())?;
    let tickets = Vec::from_iter(tickets.lines().map(String::from));
    let mut tally = crew.tally.clone();
    tally.operations += u64::from(count);
    for (breach, finding) in audit.close(hub, &tickets, PATIENCE).await {
        tally.found(breach, finding);
    }
    let epochs: u64 = hub.partitions().await?.iter().map(|it| it.epoch).sum();
    eprintln!(
        "{count} workflows in {seconds} seconds: partitions recovered {epochs} times, \
         {} tickets redeemed again",
        tickets.len().saturating_sub(count as usize)
    );
    crew.check().map(|()| tally)
}

async fn follow(hub: &Hub, order: Order, turn: Instant, pause: Duration) -> Audit {
    sleep_until(turn).await;
    order.place(hub).await;
    let give_up = Instant::now() + PATIENCE;
    // The audit's own waiting asks far more often, which would leave the workers no processor.
    while Instant::now() < give_up {
        sleep(pause).await;
        let status = hub.status(&order.id()).await.ok().flatten();
        if status.is_some_and(|status| status.state.is_finished()) {
            break;
        }
    }
    Audit::of_order(hub, order, PATIENCE).await
}
