//! A mirror of a whole database. Each copy is judged by a comparison that does not use `verify`.

mod collections;
mod indexes;
mod losses;
mod operating;
mod options;
mod origins;
mod random;
mod saving;
mod sharded;
mod side;
mod stops;
mod verifying;

use std::sync::Arc;

use eclusa::{
    Applied, Item, MessageRecord, MessageState, MirrorStatus, Problem, Result, Run, Runtime,
    Verification,
};
use eclusa_tests::{Comparison, Eclusa, Server};
use serde_json::{Value, json};

use self::side::{MARKER, Side};
use crate::fixture::{eventually, expect, merged, of_job, replica_set, saw, standalone};

/// The mirror `north`, from the connection `north` to `office`. It is not saved at first.
struct Mirror {
    name: &'static str,
    origin: Option<&'static str>,
    runtime: Runtime,
    eclusa: Arc<Eclusa>,
    source: Side,
    copy: Side,
}

impl Mirror {
    async fn new() -> Self {
        Self::between(replica_set().await, standalone()).await
    }

    async fn between(source: &Server, destination: &Server) -> Self {
        let eclusa = Arc::new(Eclusa::default());
        let runtime = eclusa.builder().open().await.unwrap();
        let (source, copy) = (Side::on(source).await, Side::on(destination).await);
        let mirror = Self { name: "north", origin: None, runtime, eclusa, source, copy };
        mirror.connect("north", &mirror.source, json!({})).await;
        mirror.connect("office", &mirror.copy, json!({})).await;
        mirror
    }

    /// The mirror `south`, from another source into the same copy.
    async fn neighbour(&self) -> Self {
        let source = Side::on(replica_set().await).await;
        self.connect("south", &source, json!({})).await;
        let (runtime, eclusa, copy) =
            (self.runtime.clone(), self.eclusa.clone(), self.copy.clone());
        Self { name: "south", origin: None, runtime, eclusa, source, copy }
    }

    /// Makes its name its origin.
    fn with_origin(self) -> Self {
        Self { origin: Some(self.name), ..self }
    }

    async fn connect(&self, name: &str, side: &Side, keys: Value) {
        let definition = merged(json!({ "uri": side.uri, "database": side.database.name() }), keys);
        self.runtime.edit(Item::Connection(name.into())).put(definition).await.unwrap();
    }

    fn item(&self) -> Item {
        Item::Mirror(self.name.into())
    }

    fn definition(&self, keys: Value) -> Value {
        let mut definition = json!({ "from": self.name, "to": "office" });
        if let Some(origin) = self.origin {
            definition["origin"] = origin.into();
        }
        merged(definition, keys)
    }

    async fn try_save(&self, keys: Value) -> Result<Applied> {
        self.runtime.edit(self.item()).put(self.definition(keys)).await
    }

    async fn save(&self, keys: Value) -> Applied {
        self.try_save(keys).await.unwrap()
    }

    /// Saves it with no further key, and waits for an equal copy.
    async fn start(&self) {
        self.save(json!({})).await;
        self.expect_equal().await;
    }

    /// One run of its collector, with the delivery of its messages.
    async fn try_run(&self) -> Result<Run> {
        let collector = format!("{}/source", self.name);
        Box::pin(self.runtime.collect(&collector).write_to(tokio::io::sink())).await
    }

    /// Such a run, which must succeed and leave no message dead.
    async fn run(&self) -> Run {
        let run = self.try_run().await.unwrap();
        assert_eq!(run.stopped, None);
        self.expect_none_dead().await;
        run
    }

    async fn run_until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        Box::pin(eventually(what, async || {
            self.run().await;
            holds().await
        }))
        .await;
    }

    async fn expect_equal(&self) {
        self.expect_equal_but(&[]).await;
    }

    /// Runs it until all changes so far have come, and only these collections differ.
    async fn expect_equal_but(&self, different: &[&str]) {
        self.source.mark().await;
        self.run_until("the copy caught up", async || self.differs_in(different).await).await;
    }

    /// As [`expect_equal_but`](Self::expect_equal_but), where `serve` runs it.
    async fn wait_until_equal_but(&self, different: &[&str]) {
        self.source.mark().await;
        Box::pin(eventually("the copy caught up", async || {
            self.expect_none_dead().await;
            self.differs_in(different).await
        }))
        .await;
    }

    fn comparison(&self) -> Comparison<'_> {
        Comparison { source: &self.source.database, copy: &self.copy.database, origin: self.origin }
    }

    /// Whether exactly these collections differ. They are in the order of their names.
    async fn differs_in(&self, collections: &[&str]) -> bool {
        saw(self.comparison().differences().await).is_ok_and(|found| found.keys().eq(collections))
    }

    async fn dead(&self) -> Vec<MessageRecord> {
        let filter = of_job(&format!("{}/copy", self.name), MessageState::Dead);
        self.runtime.messages(filter).await.unwrap()
    }

    async fn expect_none_dead(&self) {
        let dead = self.dead().await;
        assert!(dead.is_empty(), "{} dead, such as {:?}", dead.len(), dead[0]);
    }

    /// Runs it until the copy has refused a definition, and discards the dead messages.
    async fn expect_refusal(&self, words: &[&str]) {
        Box::pin(eventually("it was refused", async || {
            self.try_run().await.unwrap();
            !self.dead().await.is_empty()
        }))
        .await;
        assert!(self.trouble().await.is_some());
        for record in self.dead().await {
            expect(&record.problem.unwrap(), "definition_refused", words);
            self.runtime.discarding().one(record.message.id).await.unwrap();
        }
    }

    async fn status(&self) -> MirrorStatus {
        self.runtime.status(self.name).await.unwrap().mirror.unwrap()
    }

    /// What makes its health wrong.
    async fn trouble(&self) -> Option<Problem> {
        self.runtime.status(self.name).await.unwrap().health.problem
    }

    /// Runs it until exactly these collections have stopped.
    async fn expect_stopped(&self, expected: &[&str]) {
        let stopped = async || collections_of(&self.status().await.stopped);
        self.run_until("they had stopped", async || saw(stopped().await) == expected).await;
    }

    async fn reset(&self, collection: &str) {
        self.runtime.reset_collection(self.name, collection).await.unwrap();
    }

    async fn verify(&self) -> Verification {
        Box::pin(self.runtime.verify(self.name).run()).await.unwrap()
    }

    async fn repair(&self) -> Verification {
        Box::pin(self.runtime.verify(self.name).repair(true).run()).await.unwrap()
    }

    async fn expect_agreement(&self) {
        let report = self.verify().await;
        assert_eq!(report.state, "agrees", "{report:?}");
    }

    async fn enable(&self, item: Item, is_enabled: bool) {
        self.runtime.edit(item).enable(is_enabled).await.unwrap();
    }
}

/// The collections that these problems are about, in order.
fn collections_of(problems: &[Problem]) -> Vec<String> {
    let name = |problem: &Problem| problem.details()["collection"].as_str().unwrap().to_owned();
    let mut names = Vec::from_iter(problems.iter().map(name));
    names.sort();
    names
}

/// A replica set of one node, for a test that changes how its server behaves.
async fn own_replica_set(arguments: &[&str]) -> Server {
    let server = Server::start(&[&["--replSet", "rs0"], arguments].concat());
    Server::initiate(&[&server]).await;
    server
}
