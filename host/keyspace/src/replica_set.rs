//! The keyspace as a collection in a MongoDB replica set, which also coordinates its hosts.

mod membership;
mod ticket;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bson::{Document, RawDocumentBuf, doc};
use eclusa_core::cores::blocking;
use eclusa_core::server::{ErrorClass, Server, Service};
use eclusa_core::{Problem, Result, excerpt, problem};
use mongodb::error::{CommandError, Error, ErrorKind};
use mongodb::options::{
    ClientOptions, IndexOptions, ReadConcern, ReadPreference, SessionOptions, TransactionOptions,
    WriteConcern,
};
use mongodb::{Client, ClientSession, Collection, IndexModel};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
pub(crate) use ticket::Ticket;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::membership::Membership;
use crate::backend::{Backend, Body, Done};
use crate::lease::{Lease, SERVING, Share};
use crate::transaction::Access;

/// The most concurrent transactions. Reads and writes each have this limit.
const SESSIONS: usize = 8;

/// How long an operation waits for a primary. An election takes up to 12 seconds by default.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(15);

/// The timeout of one operation, since the driver has none.
const TIMEOUT: Duration = Duration::from_secs(20);

/// The longest wait for a session, and the longest time for a read with its retries.
const DEADLINE: Duration = Duration::from_secs(60);

/// The wire version of MongoDB 5.0, which added snapshot reads.
const OLDEST_WIRE_VERSION: i32 = 13;

pub(crate) struct ReplicaSet {
    membership: Arc<Membership>,
    records: Collection<RawDocumentBuf>,
    /// Every write uses one of these, so that other hosts can end it if this host goes silent.
    sessions: Mutex<Vec<ClientSession>>,
    writers: Arc<Semaphore>,
    readers: Arc<Semaphore>,
    _thread: Thread,
}

/// The driver has a thread of its own, so that no load on the host delays its heartbeat.
struct Thread(Option<Runtime>);

impl ReplicaSet {
    pub(crate) async fn open(uri: &SecretString, build: &'static str) -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("eclusa-store").enable_all().build();
        let runtime = runtime.map_err(|error| problem!("internal", cause = error))?;
        let handle = runtime.handle().clone();
        let thread = Thread(Some(runtime));
        let (membership, records, sessions) = detach(&handle, connect(uri.clone(), build)).await?;
        let [writers, readers] = [(); 2].map(|()| Arc::new(Semaphore::new(SESSIONS)));
        let sessions = Mutex::new(sessions);
        Ok(Self { membership, records, sessions, writers, readers, _thread: thread })
    }
}

#[async_trait]
impl Backend for ReplicaSet {
    async fn transact(self: Arc<Self>, access: Access, work: Body) -> Result<Done> {
        let permits =
            if matches!(access, Access::Write(..)) { &self.writers } else { &self.readers };
        let deadline = if matches!(access, Access::Snapshot) { Duration::MAX } else { DEADLINE };
        let is_read = matches!(access, Access::Read);
        let permit =
            timeout(deadline, permits.clone().acquire_owned()).await.map_err(unavailable)?;

        let done = blocking(move || {
            let _permit = permit;
            match access {
                Access::Read | Access::Snapshot => self.read(!is_read, work),
                Access::Write(_, fence) => self.write(fence.token(), work),
            }
        });
        // An abandoned write could still commit, so a write has no timeout here.
        if is_read { timeout(deadline, done).await.map_err(unavailable)? } else { done.await }
    }

    async fn lock(&self, name: &str) -> Result<Lease> {
        Ok(Ticket::wait(&self.membership, name).await?.into())
    }

    async fn share(&self, membership: &mut Option<Lease>) -> Result<Option<Share>> {
        let Some(Lease { ticket: Some(ticket), .. }) = membership else {
            *membership = Some(Ticket::take(&self.membership, SERVING).await?.0.into());
            return Ok(None);
        };
        let share = ticket.position().await?;
        membership.take_if(|_| share.is_none());
        Ok(share)
    }

    async fn is_served(&self) -> Result<bool> {
        Ticket::is_any_in(&self.membership, SERVING).await
    }

    async fn exclusive(&self) -> Result<Option<Lease>> {
        Ok(self.membership.is_alone().await?.then(Lease::default))
    }

    async fn has_other_builds(&self) -> Result<bool> {
        self.membership.has_other_builds().await
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn close(&self) {
        self.membership.leave().await;
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

type Connected = (Arc<Membership>, Collection<RawDocumentBuf>, Vec<ClientSession>);

async fn connect(uri: SecretString, build: &'static str) -> Result<Connected> {
    let client = client(&uri).await?;
    let database = client.default_database().unwrap_or_else(|| client.database("eclusa"));
    let hello = database.run_command(doc! { "isMaster": 1 }).await.map_err(failed)?;
    let wire_version = hello.get_i32("maxWireVersion").unwrap_or_default();
    if !hello.contains_key("setName") || wire_version < OLDEST_WIRE_VERSION {
        return Err(problem!("store_failed-unfit"));
    }

    let records = database.collection("eclusa.records");
    expect_supported(&records).await?;

    // This also creates the collection, which a transaction may not do.
    let parts = IndexOptions::builder().sparse(true).build();
    let parts = IndexModel::builder().keys(doc! { "of": 1 }).options(parts).build();
    records.create_index(parts).await.map_err(failed)?;

    let transactions = TransactionOptions::builder().read_concern(ReadConcern::snapshot()).build();
    let options = SessionOptions::builder().default_transaction_options(transactions).build();
    let mut sessions = Vec::new();
    for _ in 0..SESSIONS {
        sessions.push(client.start_session().with_options(options.clone()).await.map_err(failed)?);
    }
    let ids: Vec<Document> = sessions.iter().map(|session| session.id().clone()).collect();
    Ok((Membership::join(&database, ids, build).await?, records, sessions))
}

/// Tests two features that MongoDB emulations lack, and changes no data: a snapshot read, and a
/// retryable update that uses the server's clock.
async fn expect_supported(records: &Collection<RawDocumentBuf>) -> Result<()> {
    let tried = async {
        let nothing = doc! { "_id": { "$in": [] } };
        records.update_one(nothing.clone(), vec![doc! { "$set": { "at": "$$NOW" } }]).await?;
        let mut session = records.client().start_session().snapshot(true).await?;
        records.find_one(nothing).session(&mut session).await
    };
    tried.await.map(drop).map_err(|error| match &*error.kind {
        ErrorKind::Command(refusal) if is_unsupported(refusal) => {
            problem!("store_failed-lacks", cause = excerpt(&refusal.message))
        }
        _ => failed(error),
    })
}

/// Whether the refusal is permanent. A store's URI names no service, so self-hosted is assumed.
fn is_unsupported(refusal: &CommandError) -> bool {
    let class = Server::assumed(Service::SelfHosted).classify(refusal.code, &refusal.message);
    matches!(class, ErrorClass::Unsupported | ErrorClass::NoRetryableWrites | ErrorClass::Faulty(_))
}

/// Makes a client that reads from the primary and writes to a majority, whatever the URI says.
async fn client(uri: &SecretString) -> Result<Client> {
    // The driver's own message may quote the URI, which holds the password.
    let mut options =
        ClientOptions::parse(uri.expose_secret()).await.map_err(|error| match *error.kind {
            ErrorKind::DnsResolve { .. } => failed(error),
            _ => problem!("config_invalid-store"),
        })?;
    let mut majority = WriteConcern::majority();
    majority.w_timeout = Some(ELECTION_TIMEOUT);
    options.write_concern = Some(majority);
    options.read_concern = None;
    options.selection_criteria = Some(ReadPreference::Primary.into());
    options.retry_writes = Some(true);
    options.server_selection_timeout.get_or_insert(ELECTION_TIMEOUT);
    options.app_name.get_or_insert_with(|| "eclusa-store".into());
    Client::with_options(options).map_err(|_| problem!("config_invalid-store"))
}

/// Runs work on the driver's thread, where it continues even if the caller is cancelled.
async fn detach<T: Send + 'static>(
    thread: &Handle,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    timeout(TIMEOUT, thread.spawn(work)).await.map_err(unavailable)?.map_err(unavailable)?
}

fn failed(error: Error) -> Problem {
    // What follows a brace is a dump of the topology, or an echo of the command.
    unavailable(error.kind.to_string().split(" {").next().unwrap_or_default())
}

fn unavailable(cause: impl ToString) -> Problem {
    problem!("store_failed-replica_set", cause = excerpt(&cause.to_string()))
}
