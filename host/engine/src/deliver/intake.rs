//! Adds messages to the outbox with group commit. Messages that arrive during one write to the disk
//! share the next write, so many small senders cost little more than one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use eclusa_core::message::{Encoded, Lines};
use eclusa_core::{Fence, Result, problem};
use eclusa_store::{Queue, Request, Span};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::application::Host;

type Waiting = ((Encoded, Option<Request>), oneshot::Sender<Result<Vec<Span>>>);

/// The waiting senders, by the queues that get their messages. An entry lasts while a task is writing for it.
#[derive(Clone, Default)]
pub struct Intake(Arc<Mutex<HashMap<Vec<Queue>, Vec<Waiting>>>>);

impl Intake {
    /// Returns once the messages are on the disk, in each of these queues.
    pub async fn send(
        &self,
        host: &Arc<Host>,
        queues: Vec<Queue>,
        lines: Lines,
        request: Option<Request>,
    ) -> Result<Vec<Span>> {
        let (reply, answer) = oneshot::channel();
        let waiting = ((lines.into(), request), reply);
        match self.0.lock().entry(queues.clone()) {
            Entry::Occupied(group) => group.into_mut().push(waiting),
            Entry::Vacant(group) => {
                group.insert(vec![waiting]);
                tokio::spawn(self.clone().write(host.clone(), queues));
            }
        }
        answer.await.unwrap_or_else(|dropped| Err(problem!("internal", cause = dropped)))
    }

    async fn write(self, host: Arc<Host>, queues: Vec<Queue>) {
        while let Some(group) = self.take(&queues) {
            let (sent, replies): (Vec<_>, Vec<_>) = group.into_iter().unzip();
            let quota = host.outbox.quota;
            let enqueue =
                host.store.outbox.enqueue(queues.clone(), None, sent, quota, &Fence::NONE);
            // If this task panicked, the queue's later senders would wait for it forever.
            let answers = host.metrics.catch_panic("intake", enqueue).await.flatten();
            let answers = answers.unwrap_or_else(|problem| vec![Err(problem); replies.len()]);
            queues.iter().for_each(|queue| host.announce(queue));
            replies.into_iter().zip(answers).for_each(|(reply, answer)| drop(reply.send(answer)));
        }
    }

    fn take(&self, queues: &[Queue]) -> Option<Vec<Waiting>> {
        let mut groups = self.0.lock();
        let group = groups.get_mut(queues).map(std::mem::take).filter(|group| !group.is_empty());
        if group.is_none() {
            groups.remove(queues);
        }
        group
    }
}
