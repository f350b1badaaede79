//! An application `app` on a connection `db`, with a database of its own.

mod probes;
mod shards;
mod waiting;

use std::pin::Pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll};

use bson::{Bson, DateTime, Document, doc};
use eclusa::{Applied, Delivered, Item, Language, Problem, Receipt, Result, Run, Runtime};
use eclusa_tests::{Authority, Client, Eclusa, Receiver, Server, Service};
use futures_util::TryStreamExt;
use mongodb::{Collection, Database, IndexModel};
pub(crate) use probes::{in_use, with_probes};
use serde_json::{Value, json};
pub(crate) use shards::cluster;
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

pub(crate) use self::waiting::{eventually, saw};

/// The filter of the specification.
pub(crate) const SINCE: &str = r#"{"at": {"$gt": {"$date": "{{ultimaExecucao}}"}}}"#;

/// The filter of a [`queue`].
pub(crate) const UNDONE: &str = r#"{"done": {"$ne": true}}"#;

pub(crate) static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::new("Test CA"));

pub(crate) fn standalone() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| Server::start(&[]));
    &SERVER
}

/// One node, which takes connections with and without TLS.
pub(crate) async fn replica_set() -> &'static Server {
    static SERVER: OnceCell<Server> = OnceCell::const_new();
    let start = async || {
        let server = Server::start_with_tls(&AUTHORITY, "allowTLS", &["--replSet", "rs0"]);
        Server::initiate(&[&server]).await;
        server
    };
    SERVER.get_or_init(start).await
}

/// The URI of an empty store in that replica set.
pub(crate) async fn shared_store() -> String {
    format!("{}/{}?directConnection=true", replica_set().await.uri(), unique("store"))
}

pub(crate) fn unique(name: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{name}{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Makes two tests of each function that takes a [`Plant`]: one for each kind of store.
macro_rules! on_both_stores {
    ($($case:ident),* $(,)?) => {
        crate::fixture::on_both_stores!(sqlite, None; $($case)*);
        crate::fixture::on_both_stores!(replica_set, Some(shared_store().await); $($case)*);
    };
    ($kind:ident, $store:expr; $($case:ident)*) => {
        mod $kind {
            use crate::fixture::*;
            $(
                #[tokio::test]
                async fn $case() {
                    super::$case(Plant::with_store(standalone(), $store).await).await;
                }
            )*
        }
    };
}
pub(crate) use on_both_stores;

/// Its collector is `app/c` on the collection `in`, and its delivery `app/d` on `out`.
pub(crate) struct Plant {
    pub(crate) runtime: Runtime,
    pub(crate) eclusa: Eclusa,
    pub(crate) database: Database,
    pub(crate) uri: String,
    pub(crate) port: u16,
}

impl Plant {
    pub(crate) async fn new() -> Self {
        Self::on(standalone()).await
    }

    pub(crate) async fn on(server: &Server) -> Self {
        Self::with_store(server, None).await
    }

    pub(crate) async fn with_store(server: &Server, store: Option<String>) -> Self {
        let database = server.client().await.database(&unique("plant"));
        let mut eclusa = Eclusa::default();
        eclusa.store = store;
        let runtime = eclusa.builder().open().await.unwrap();
        let plant = Self { runtime, eclusa, database, uri: server.uri(), port: server.port };
        plant.connect(json!({})).await.unwrap();
        plant.application(json!({})).await.unwrap();
        plant
    }

    pub(crate) async fn connect(&self, keys: Value) -> Result<Applied> {
        let definition = merged(json!({ "uri": self.uri, "database": self.database.name() }), keys);
        self.runtime.edit(Item::Connection("db".into())).put(definition).await
    }

    /// Changes these keys of the application, and keeps its jobs.
    pub(crate) async fn application(&self, keys: Value) -> Result<Applied> {
        let item = Item::Application("app".into());
        let saved = self
            .runtime
            .get(&item)
            .await
            .map_or(json!({ "connection": "db" }), |found| found.value);
        self.runtime.edit(item).put(merged(saved, keys)).await
    }

    pub(crate) async fn try_collector(&self, keys: Value) -> Result<Applied> {
        self.runtime
            .edit(Item::Collector("app/c".into()))
            .put(merged(json!({ "collection": "in" }), keys))
            .await
    }

    /// Returns the codes of the warnings.
    pub(crate) async fn collector(&self, keys: Value) -> Vec<String> {
        codes(&self.try_collector(keys).await.unwrap().warnings)
    }

    pub(crate) async fn try_delivery(&self, keys: Value) -> Result<Applied> {
        self.runtime
            .edit(Item::Delivery("app/d".into()))
            .put(merged(json!({ "collection": "out" }), keys))
            .await
    }

    pub(crate) async fn delivery(&self, keys: Value) {
        self.try_delivery(keys).await.unwrap();
    }

    pub(crate) async fn try_webhook(&self, keys: Value) -> Result<Applied> {
        self.runtime.edit(Item::Webhook("app/w".into())).put(keys).await
    }

    /// Saves the webhook `app/w` with these further keys, and gives its receiver.
    pub(crate) async fn webhook(&self, keys: Value) -> Receiver {
        let receiver = Receiver::start();
        let own = json!({ "url": receiver.url, "secret": Receiver::SECRET });
        self.try_webhook(merged(own, keys)).await.unwrap();
        receiver
    }

    pub(crate) fn collection(&self, name: &str) -> Collection<Document> {
        self.database.collection(name)
    }

    pub(crate) async fn insert(&self, documents: impl IntoIterator<Item = Document>) {
        self.collection("in").insert_many(documents).await.unwrap();
    }

    /// In order of `_id`.
    pub(crate) async fn stored(&self, collection: &str) -> Vec<Document> {
        self.collection(collection)
            .find(doc! {})
            .sort(doc! { "_id": 1 })
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap()
    }

    /// What the delivery wrote, less the `_id`s that the host made.
    pub(crate) async fn written(&self) -> Vec<Document> {
        let without_id = |document: Document| {
            document.into_iter().filter(|(_, value)| !matches!(value, Bson::ObjectId(_))).collect()
        };
        self.stored("out").await.into_iter().map(without_id).collect()
    }

    pub(crate) async fn count(&self, collection: &str, filter: Document) -> u64 {
        self.collection(collection).count_documents(filter).await.unwrap()
    }

    /// One run, and the text that it wrote.
    pub(crate) async fn run(&self, parameters: Value) -> Result<(Run, String)> {
        let mut out = Vec::new();
        let parameters = parameters.as_object().cloned().unwrap_or_default();
        let run = self.runtime.collect("app/c").parameters(parameters).write_to(&mut out).await?;
        Ok((run, String::from_utf8(out).unwrap()))
    }

    pub(crate) async fn collect_with(&self, parameters: Value) -> Vec<Value> {
        let (run, text) = self.run(parameters).await.unwrap();
        assert_eq!(run.stopped, None);
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) async fn collect(&self) -> Vec<Value> {
        self.collect_with(json!({})).await
    }

    /// The field `n` of each payload of one run.
    pub(crate) async fn numbers(&self) -> Vec<i64> {
        numbers(&self.collect().await)
    }

    /// The payloads of as many runs as it takes to leave nothing waiting.
    pub(crate) async fn drain(&self) -> Vec<Value> {
        let mut payloads = Vec::new();
        loop {
            let (run, text) = self.run(json!({})).await.unwrap();
            assert_eq!(run.stopped, None);
            payloads.extend(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
            if !run.more {
                return payloads;
            }
        }
    }

    /// The payloads of as many runs as it takes to get `count`.
    pub(crate) async fn take(&self, count: usize) -> Vec<Value> {
        let mut payloads = Vec::new();
        eventually("they came", async || {
            payloads.extend(self.collect().await);
            saw(payloads.len()) >= count
        })
        .await;
        payloads
    }

    /// One run, with something done after its read and before its commit, and the text that it wrote.
    pub(crate) async fn try_interrupted(
        &self,
        meanwhile: impl AsyncFnOnce(),
    ) -> Result<(Run, Vec<u8>)> {
        let (out, mut reader) = tokio::io::duplex(1);
        let read = async {
            let mut text = vec![reader.read_u8().await.unwrap()];
            meanwhile().await;
            reader.read_to_end(&mut text).await.map(|_| text).unwrap()
        };
        let (run, text) = tokio::join!(self.runtime.collect("app/c").write_to(out), read);
        Ok((run?, text))
    }

    /// The payloads of such a run, which must succeed.
    pub(crate) async fn interrupted(&self, meanwhile: impl AsyncFnOnce()) -> Vec<Value> {
        let (run, text) = self.try_interrupted(meanwhile).await.unwrap();
        assert_eq!(run.stopped, None);
        serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
    }

    pub(crate) async fn index(&self, keys: Document) {
        self.collection("in").create_index(IndexModel::builder().keys(keys).build()).await.unwrap();
    }

    pub(crate) async fn update(&self, filter: Document, update: Document) {
        assert!(self.collection("in").update_many(filter, update).await.unwrap().matched_count > 0);
    }

    /// What is wrong with the collector, by its status.
    pub(crate) async fn trouble(&self) -> Option<Problem> {
        self.runtime.status("app").await.unwrap().collectors.remove(0).health.problem
    }

    /// The index keys and the documents of `in` that the server examines during some work.
    pub(crate) async fn examined(&self, work: impl AsyncFnOnce()) -> i64 {
        self.collection("system.profile").drop().await.unwrap();
        self.database.run_command(doc! { "profile": 2 }).await.unwrap();
        work().await;
        self.database.run_command(doc! { "profile": 0 }).await.unwrap();
        let both = doc! { "$sum": ["$keysExamined", "$docsExamined"] };
        let sum = [doc! { "$group": { "_id": 0, "n": { "$sum": { "$toLong": both } } } }];
        let mut sums = self.collection("system.profile").aggregate(sum).await.unwrap();
        sums.try_next().await.unwrap().unwrap().get_i64("n").unwrap()
    }

    pub(crate) async fn findings(&self) -> Vec<Problem> {
        let findings = self.runtime.doctor(Some("app")).await.unwrap();
        findings.into_iter().map(|found| found.problem).collect()
    }

    /// The doctor's one finding with this code.
    pub(crate) async fn finding(&self, code: &str) -> Problem {
        let all = self.findings().await;
        let found = Vec::from_iter(all.iter().filter(|problem| problem.code() == code));
        assert_eq!(found.len(), 1, "{code} in {all:?}");
        found[0].clone()
    }

    pub(crate) async fn failure(&self) -> Problem {
        self.run(json!({})).await.unwrap_err()
    }

    pub(crate) async fn try_deliver(&self, input: impl Into<Vec<u8>>) -> (Delivered, Vec<Receipt>) {
        let mut receipts = Vec::new();
        let deliver =
            self.runtime.deliver("app/d").on_report(|report| receipts.push(report.receipt.clone()));
        (deliver.read_from(std::io::Cursor::new(input.into())).await.unwrap(), receipts)
    }

    pub(crate) async fn deliver(&self, input: impl Into<Vec<u8>>) -> Vec<Receipt> {
        let (delivered, receipts) = self.try_deliver(input).await;
        assert_eq!(delivered.stopped, None);
        receipts
    }

    /// The one rejection of one message.
    pub(crate) async fn rejection(&self, payload: &str) -> Problem {
        let receipts = self.deliver(payload).await;
        assert_eq!((receipts.len(), receipts[0].rejected.len()), (1, 1), "{payload}: {receipts:?}");
        receipts[0].rejected[0].problem.clone()
    }

    /// A client of `service` with a new token.
    pub(crate) fn client(&self, service: &Service, name: &str, flags: &str) -> Client {
        let made = self.eclusa.line(&format!("token create {name} {flags} --json")).json();
        let header = format!("Bearer {}", made["token"].as_str().unwrap());
        Client::new(service.port).header("Authorization", &header)
    }

    /// Serves in this process until the guard is dropped.
    pub(crate) fn serve(&self) -> tokio::sync::oneshot::Sender<()> {
        let (guard, dropped) = tokio::sync::oneshot::channel();
        let runtime = self.runtime.clone();
        tokio::spawn(async move { runtime.serve(async { drop(dropped.await) }).await });
        guard
    }
}

pub(crate) fn merged(mut base: Value, keys: Value) -> Value {
    base.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    base
}

/// A collector that marks what it hands over as `done`.
pub(crate) fn queue(mut keys: Value) -> Value {
    keys["post_collect"] = json!({ "$set": { "done": true } });
    keys
}

/// Some seconds after 08:00 on a day in the past.
pub(crate) fn at(seconds: i64) -> DateTime {
    DateTime::from_millis(1_709_280_000_000 + seconds * 1000)
}

/// Documents `{_id, n, at}`, a second apart.
pub(crate) fn readings(numbers: std::ops::Range<i32>) -> impl Iterator<Item = Document> {
    numbers.map(|n| doc! { "_id": n, "n": n, "at": at(n.into()) })
}

pub(crate) fn numbers(payloads: &[Value]) -> Vec<i64> {
    payloads.iter().map(|payload| payload["n"].as_i64().unwrap()).collect()
}

/// As [`numbers`], from the least up.
pub(crate) fn sorted(payloads: &[Value]) -> Vec<i64> {
    let mut numbers = numbers(payloads);
    numbers.sort_unstable();
    numbers
}

pub(crate) fn codes<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> Vec<String> {
    problems.into_iter().map(|problem| problem.code().to_owned()).collect()
}

/// The codes that each message was rejected with, joined; empty for one that was not.
pub(crate) fn verdicts(receipts: &[Receipt]) -> Vec<String> {
    receipts
        .iter()
        .map(|receipt| codes(receipt.rejected.iter().map(|item| &item.problem)).join(" "))
        .collect()
}

/// Checks a problem's code, and that its English message or hint has each of these.
#[track_caller]
pub(crate) fn expect(problem: &Problem, code: &str, words: &[&str]) {
    let text = format!("{problem} {}", problem.hint(Language::English).unwrap_or_default());
    assert_eq!(problem.code(), code, "{text}");
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in: {text}"));
    for language in [Language::English, Language::Portuguese] {
        let text =
            format!("{} {}", problem.message(language), problem.hint(language).unwrap_or_default());
        assert!(!text.contains("{$"), "a variable is missing in: {text}");
    }
}

/// Tests that take the whole machine go one at a time, so that none starves another's timeouts.
pub(crate) async fn alone() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::const_new(());
    MACHINE.lock().await
}

/// An output that takes every write and then fails to flush, as a closed pipe does.
pub(crate) struct Unflushable;

impl tokio::io::AsyncWrite for Unflushable {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<std::io::Result<usize>> {
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<std::io::Result<()>> {
        Poll::Ready(Err(std::io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<std::io::Result<()>> {
        self.poll_flush(context)
    }
}

/// The filter for a job's messages in one state.
pub(crate) fn of_job(job: &str, state: eclusa::MessageState) -> eclusa::MessageFilter {
    let mut filter = eclusa::MessageFilter::default();
    filter.job = Some(job.into());
    filter.state = Some(state);
    filter
}
