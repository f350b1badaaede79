//! Quick questions to a server that the caller does not depend on, such as a mirror's destination.

use std::time::Duration;

use bson::oid::ObjectId;
use eclusa_core::Result;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::Database;

/// How long the caller waits for an answer. That is enough to connect to a distant server.
const TIMEOUT: Duration = Duration::from_secs(3);

/// How long a server that did not answer is left alone, so that it seldom delays the caller.
const PAUSE: Duration = Duration::from_secs(30);

/// How long a primary's process id is used. It changes with an election or a restart.
const PROCESS_TTL: Duration = Duration::from_secs(10);

/// What the server has answered lately.
#[derive(Default)]
pub(crate) struct Answers {
    process: Mutex<Option<(Option<ObjectId>, Instant)>>,
    timed_out_at: Mutex<Option<Instant>>,
}

/// Which collection has a name.
pub enum Presence {
    Absent,
    /// The collection with this UUID.
    Present(String),
    /// The server does not answer, or does not report UUIDs to this user.
    Unknown,
}

impl Database {
    pub async fn presence(&self, collection: &str) -> Presence {
        let listing = async {
            // A pattern stands for the first collection of the database, which is as good a witness.
            match collection.contains('*') {
                true => {
                    self.listing(&self.collections().await?.into_iter().next().unwrap_or_default())
                        .await
                }
                false => self.listing(collection).await,
            }
        };
        match self.ask_briefly(listing).await {
            Some(Some(listing)) => {
                crate::layout::id_of(&listing).map_or(Presence::Unknown, Presence::Present)
            }
            Some(None) => Presence::Absent,
            None => Presence::Unknown,
        }
    }

    /// Whether `collection` is known to be the same one in both, whatever their addresses.
    ///
    /// A server is known by the process that takes its writes, since a server that was restored
    /// from another's files has the same UUIDs. A router has no such process, so the UUID decides.
    pub async fn shares(&self, other: &Self, collection: &str) -> bool {
        if self.connection.address() == other.connection.address() {
            return true;
        }
        if self.connection.database != other.connection.database
            || [self, other].iter().any(|one| one.connection.service.is_emulated())
        {
            return false;
        }
        match tokio::join!(self.process(), other.process()) {
            (Some(Some(ours)), Some(Some(theirs))) => ours == theirs,
            (Some(None), Some(None)) => matches!(
                tokio::join!(self.presence(collection), other.presence(collection)),
                (Presence::Present(ours), Presence::Present(theirs)) if ours == theirs
            ),
            _ => false,
        }
    }

    /// The id of the process that takes the writes, which a router lacks. `None` without an answer.
    async fn process(&self) -> Option<Option<ObjectId>> {
        let known = *self.answers.process.lock();
        if let Some((process, _)) = known.filter(|(_, at)| at.elapsed() < PROCESS_TTL) {
            return Some(process);
        }
        let process = self.ask_briefly(async { Ok(self.hello().await?.process) }).await?;
        *self.answers.process.lock() = Some((process, Instant::now()));
        Some(process)
    }

    /// `None` if the question fails, or the server has lately been slow to answer one.
    pub async fn ask_briefly<T>(&self, question: impl Future<Output = Result<T>>) -> Option<T> {
        if self.answers.timed_out_at.lock().is_some_and(|at| at.elapsed() < PAUSE) {
            return None;
        }
        let answer = timeout(TIMEOUT, question).await.ok();
        let is_silent = |answer: &Result<T>| answer.as_ref().is_err_and(|why| why.is_transient());
        if answer.as_ref().is_none_or(is_silent) {
            *self.answers.timed_out_at.lock() = Some(Instant::now());
        }
        answer?.ok()
    }
}
