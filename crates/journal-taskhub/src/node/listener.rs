//! Receiving owners' replies, from a queue that bears the sender's name.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use journal_core::{ErrorKind, Result};
use journal_queue::{Delivery, Queue, Receiver};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Node, waiting::WATCH_SPAN};
use crate::{
    env::{Env, report},
    note::Reply,
    wire,
};

/// How long a reply is expected, even by a call that has stopped waiting.
const EXPECTED_FOR: Duration = WATCH_SPAN.saturating_add(Duration::from_secs(30));
const SHORTEST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_secs(2);

pub(crate) struct Listener {
    pub(super) sender: String,
    /// The epoch of the partition in which its owner has failed to reply, and not replied since.
    pub(super) silent_in: Mutex<Option<u64>>,
    queue: Queue,
    /// By the numbers of their notes.
    expected: Mutex<BTreeMap<u64, (Instant, oneshot::Sender<Reply>)>>,
    heard: AtomicU64,
    wanted: Notify,
    closed: CancellationToken,
}

impl Listener {
    pub(super) fn start(node: &Node, sender: &str) -> Result<Arc<Self>> {
        let (queue, settings) = (node.env.reply_queue(sender)?, &node.env.settings);
        let options = settings.receiver().min_poll(SHORTEST_POLL);
        let receiver = queue.receiver(options.max_poll(LONGEST_POLL.min(settings.max_poll)))?;
        let listener = Arc::new(Self {
            sender: sender.into(),
            silent_in: Mutex::default(),
            queue,
            expected: Mutex::default(),
            heard: AtomicU64::new(0),
            wanted: Notify::new(),
            closed: CancellationToken::new(),
        });
        let listening = Arc::clone(&listener).listen(Arc::clone(&node.env), receiver);
        node.spawn(listener.closed.clone().run_until_cancelled_owned(listening));
        Ok(listener)
    }

    pub(super) fn expect(&self, number: u64) -> oneshot::Receiver<Reply> {
        let (reply, replied) = oneshot::channel();
        self.expected.lock().insert(number, (Instant::now(), reply));
        self.wanted.notify_one();
        self.queue.nudge();
        replied
    }

    /// How many replies have come.
    pub(super) fn heard(&self) -> u64 {
        self.heard.load(Ordering::Relaxed)
    }

    pub(super) async fn close(&self) {
        self.closed.cancel();
        self.expected.lock().clear();
        match self.queue.remove().await {
            Err(error) if error.kind() != ErrorKind::Closed => report("reply", &error),
            _ => {}
        }
    }

    async fn listen(self: Arc<Self>, env: Arc<Env>, mut receiver: Receiver) {
        loop {
            let is_expecting = {
                let mut expected = self.expected.lock();
                while let Some(oldest) = expected.first_entry()
                    && oldest.get().0.elapsed() > EXPECTED_FOR
                {
                    oldest.remove();
                }
                !expected.is_empty()
            };
            if !is_expecting {
                self.wanted.notified().await;
                continue;
            }
            match timeout(LONGEST_POLL, receiver.next()).await {
                Ok(Ok(batch)) => self.take(&env, batch).await,
                Ok(Err(error)) if error.kind() == ErrorKind::Closed => {
                    return self.expected.lock().clear();
                }
                Ok(Err(error)) => report("reply", &error),
                Err(_) => {}
            }
        }
    }

    async fn take(&self, env: &Arc<Env>, batch: Vec<Delivery>) {
        let mut in_transit = Vec::new();
        for message in &batch {
            match wire::unpack::<Vec<(u64, Reply)>>(env, &message.body).await {
                Ok((replies, transit)) => {
                    self.heard.fetch_add(1, Ordering::Relaxed);
                    *self.silent_in.lock() = None;
                    for (number, reply) in replies {
                        if let Some((_, waiting)) = self.expected.lock().remove(&number) {
                            _ = waiting.send(reply);
                        }
                    }
                    in_transit.extend(transit);
                }
                Err(error) => report("reply", &error),
            }
        }
        // What stays comes again and is ignored, or goes with the queue.
        let receipts = Vec::from_iter(batch.iter().map(|message| message.receipt.clone()));
        let (env, queue) = (Arc::clone(env), self.queue.clone());
        tokio::spawn(async move {
            _ = queue.delete_batch(&receipts).await;
            for path in in_transit {
                _ = env.delete(&path).await;
            }
        });
    }
}
