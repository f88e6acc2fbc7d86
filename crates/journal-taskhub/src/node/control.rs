//! Moving envelopes from a partition's control queue into its journal, and replying to them.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::future::join_all;
use journal_core::{ErrorKind, Result, backend::Pacing};
use journal_queue::{Delivery, Message, Queue};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Node, waiting::WATCH_SPAN};
use crate::{
    env::{Env, is_unreadable, report},
    note::{Envelope, Reply},
    parked::{Origin, Parking},
    partition::{Owed, Partition},
    wire,
};

/// Further early envelopes are left to come again.
const MOST_EARLY: usize = 4096;
/// How long a receive that is under way may take to end when the partition goes.
const LAST_CALL: Duration = Duration::from_millis(100);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

struct Received {
    message: Message,
    /// Counts towards the prefetch threshold.
    room: Option<Delivery>,
    envelope: Envelope,
    transit: Option<Arc<str>>,
    since: Instant,
}

struct Inbox {
    env: Arc<Env>,
    partition: Arc<Partition>,
    queue: Queue,
    /// In the order of their coming. Between batches, those that overtook another of their sender.
    waiting: Vec<Received>,
    deletions: TaskTracker,
    /// When the latest envelope was sent that has been applied with none left waiting.
    heard: Arc<AtomicU64>,
    in_order_from: Arc<Mutex<Instant>>,
    repeated_receives: u64,
    replies: mpsc::UnboundedSender<Addressed>,
}

/// A reply, with its sender's name and the number of its note.
type Addressed = (String, u64, Reply);

/// Receives until `stop`, and then gives back what it has not stored.
pub(super) async fn receive(
    node: Arc<Node>,
    partition: Arc<Partition>,
    stop: CancellationToken,
) -> Result<()> {
    let env = Arc::clone(&node.env);
    let queue = env.control_queue(partition.index)?;
    let (heard, (replies, to_send)) = (Arc::default(), mpsc::unbounded_channel());
    node.spawn(send_replies(Arc::clone(&env), to_send));
    // Until then an earlier owner may be hiding messages, which later ones overtake.
    let in_order_from = Arc::new(Mutex::new(all_visible_again(&env)));
    partition.spawn(node.keep_watermark(
        Arc::clone(&partition),
        queue.clone(),
        Arc::clone(&heard),
        Arc::clone(&in_order_from),
    ));
    let mut receiver = queue.receiver(env.settings.receiver())?;
    let mut inbox = Inbox {
        env,
        partition,
        queue,
        waiting: Vec::new(),
        deletions: TaskTracker::new(),
        heard,
        in_order_from,
        repeated_receives: 0,
        replies,
    };
    loop {
        let batch = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            batch = receiver.next() => batch,
            () = sleep(LOOK_AGAIN), if !inbox.waiting.is_empty() => Ok(Vec::new()),
        };
        match batch {
            Ok(batch) => inbox.take(batch).await,
            Err(error) if error.kind() == ErrorKind::Closed => break,
            Err(error) => {
                report("receive", &error);
                inbox.distrust_order();
            }
        }
    }
    let last = timeout(LAST_CALL, receiver.next()).await;
    drop(receiver);
    let last = last
        .into_iter()
        .flatten()
        .flatten()
        .map(Delivery::into_message);
    let unstored = inbox
        .waiting
        .drain(..)
        .map(|received| received.message)
        .chain(last);
    give_back(&inbox.queue, unstored.collect()).await;
    inbox.deletions.close();
    inbox.deletions.wait().await;
    Ok(())
}

/// Many replies to one sender share a message. One that is lost makes its call say that it is queued.
async fn send_replies(env: Arc<Env>, mut replies: mpsc::UnboundedReceiver<Addressed>) {
    let mut batch = Vec::new();
    while replies.recv_many(&mut batch, 512).await > 0 {
        let mut by_sender = HashMap::<String, Vec<(u64, Reply)>>::new();
        for (sender, number, reply) in batch.drain(..) {
            by_sender.entry(sender).or_default().push((number, reply));
        }
        let send = async |(sender, replies): (String, Vec<(u64, Reply)>)| {
            let body = wire::pack(&env, &replies).await?;
            env.reply_queue(&sender)?.send(body).await
        };
        let sent = join_all(by_sender.into_iter().map(send)).await;
        let errors = sent.into_iter().filter_map(Result::err);
        errors.for_each(|error| report("reply", &error));
    }
}

impl Node {
    /// Finds out, whenever a timer waits for that, that all which was sent earlier has been applied.
    async fn keep_watermark(
        self: Arc<Self>,
        partition: Arc<Partition>,
        queue: Queue,
        heard: Arc<AtomicU64>,
        in_order_from: Arc<Mutex<Instant>>,
    ) {
        loop {
            let time = partition.begin_watermark().await;
            for sender in self.partitions() {
                _ = sender.settle(Some(partition.index)).await;
            }
            let (mut pause, mut pacing) = (Duration::from_millis(1), Pacing::new());
            // A queue that is never empty shows its progress by what comes out of it.
            while heard.load(Ordering::Relaxed) <= time {
                let distrusted_until = *in_order_from.lock();
                match queue.depth().await {
                    Ok(depth) if depth.messages > 0 => {
                        queue.nudge();
                        sleep(pause).await;
                        pause = (pause * 2).min(LOOK_AGAIN * 2);
                    }
                    Err(error) if error.kind() != ErrorKind::Closed => {
                        report("watermark", &error);
                        sleep(pacing.wait_after(&error)).await;
                    }
                    _ => {
                        let mut from = in_order_from.lock();
                        // Unless a receive has failed since the queue was asked.
                        if *from == distrusted_until {
                            *from = Instant::now();
                        }
                        break;
                    }
                }
            }
            partition.end_watermark(time);
        }
    }
}

/// When what is hidden now has come back, with a margin for a receive that is then under way.
fn all_visible_again(env: &Env) -> Instant {
    Instant::now() + env.settings.visibility * 9 / 8
}

/// A message that cannot be given back comes again after its visibility time-out.
async fn give_back(queue: &Queue, mut messages: Vec<Message>) {
    join_all(
        messages
            .iter_mut()
            .map(|message| queue.extend(&mut message.receipt, Duration::ZERO)),
    )
    .await;
}

impl Inbox {
    /// A receive that fails may have hidden messages. They come again after their time-out, and
    /// until the queue has given them out, later ones prove nothing.
    fn distrust_order(&self) {
        *self.in_order_from.lock() = all_visible_again(&self.env);
    }

    async fn take(&mut self, batch: Vec<Delivery>) {
        if self.repeated_receives != self.queue.repeated_receives() {
            self.repeated_receives = self.queue.repeated_receives();
            self.distrust_order();
        }
        for delivery in batch {
            if let Err(error) = self.unpack(delivery).await {
                report("receive", &error);
                self.distrust_order();
            }
        }
        let (mut accepted, mut last, mut owed) = (Vec::new(), 0, Vec::new());
        let is_in_order = Instant::now() >= *self.in_order_from.lock();
        // A dead receiver hides what it took for one visibility time-out.
        let patience = self.env.settings.visibility * 3 + self.env.settings.max_poll * 2;
        loop {
            let (before, mut index) = (accepted.len(), 0);
            while let Some(received) = self.waiting.get_mut(index) {
                let overdue = is_in_order && received.since.elapsed() > patience;
                if let Ok(Some(applied)) = self.partition.accept(&received.envelope, overdue).await
                {
                    let sender = &received.envelope.sender;
                    owed.extend(applied.owed.into_iter().map(|it| (sender.clone(), it)));
                    accepted.push(self.waiting.remove(index));
                    last = applied.number;
                } else {
                    received.room = None;
                    index += 1;
                }
            }
            if accepted.len() == before {
                break;
            }
        }
        if self.waiting.len() > MOST_EARLY {
            self.waiting.sort_by_key(|received| received.envelope.first);
            self.waiting.truncate(MOST_EARLY);
        }
        if let Some(latest) = accepted.iter().map(|it| it.envelope.at).max() {
            if is_in_order && self.waiting.is_empty() {
                (self.heard).fetch_max(latest.min(self.env.now_ms()), Ordering::Relaxed);
            }
            self.delete_once_committed(accepted, last, owed);
        }
    }

    async fn unpack(&mut self, delivery: Delivery) -> Result<()> {
        let message = Message::clone(&delivery);
        let is_same =
            |earlier: &&mut Received| earlier.message.receipt.id() == message.receipt.id();
        if let Some(earlier) = self
            .waiting
            .iter_mut()
            .filter(|r| r.message.body == message.body)
            .find(is_same)
        {
            earlier.message = message;
            return Ok(());
        }
        match wire::unpack_envelope(&self.env, &message.body).await {
            Ok((envelope, transit)) => {
                let (room, since) = (Some(delivery), Instant::now());
                self.waiting.push(Received {
                    message,
                    room,
                    envelope,
                    transit,
                    since,
                });
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if is_unreadable(&error) => {
                let origin = Origin::ControlQueue(self.partition.index);
                let parking = Parking::from_queue(origin, &message, &error);
                parking.park(&self.env, message.body.clone()).await?;
            }
            Err(error) => {
                give_back(&self.queue, vec![message]).await;
                return Err(error);
            }
        }
        self.queue.delete(&message.receipt).await
    }

    fn delete_once_committed(
        &self,
        accepted: Vec<Received>,
        number: u64,
        owed: Vec<(String, (u64, Owed))>,
    ) {
        let replies = self.replies.clone();
        let (env, partition, queue) = (
            Arc::clone(&self.env),
            Arc::clone(&self.partition),
            self.queue.clone(),
        );
        self.deletions.spawn(async move {
            if partition.commit(number).await.is_err() {
                let messages = accepted.into_iter().map(|received| received.message);
                return give_back(&queue, messages.collect()).await;
            }
            for (sender, (number, owed)) in owed {
                if let Owed::Now(reply) = owed {
                    _ = replies.send((sender, number, reply));
                    continue;
                }
                let (partition, replies) = (Arc::clone(&partition), replies.clone());
                tokio::spawn(async move {
                    let reply = timeout(WATCH_SPAN, partition.reply(owed)).await;
                    let reply = reply.ok().and_then(Result::ok).unwrap_or(Reply::NotYet);
                    _ = replies.send((sender, number, reply));
                });
            }
            let receipts = Vec::from_iter(accepted.iter().map(|r| r.message.receipt.clone()));
            let deleted = async {
                queue.delete_batch(&receipts).await?;
                for path in accepted
                    .iter()
                    .filter_map(|received| received.transit.as_ref())
                {
                    env.delete(path).await?;
                }
                Ok(())
            };
            if let Err(error) = deleted.await {
                report("receive", &error);
            }
        });
    }
}
