//! Measures Eclusa beside its peers, on one `mongod`, and prints Markdown tables.
//!
//! An argument keeps only the sections whose names contain it. Every output is checked.

mod changing;
mod copying;
mod data;
mod distance;
mod far;
mod journal;
mod looking_back;
mod measure;
mod memory;
mod mirroring;
mod pushing;
mod reading;
mod resting;
mod searching;
mod service;
mod sharing;
mod state;
mod transforming;
mod verifying;
mod watching;
mod writing;

use anyhow::Result;
use bson::doc;
use eclusa_tests::{Eclusa, Server};
use mongodb::Database;

use crate::data::{LARGE, NESTED, SMALL};

struct Bench {
    server: Server,
    database: Database,
    eclusa: Eclusa,
}

#[tokio::main]
async fn main() -> Result<()> {
    let bench = Bench::on(Server::start(&[])).await;
    let build = bench.server.administer(doc! { "buildInfo": 1 }).await?;
    let cores = std::thread::available_parallelism()?;
    println!(
        "mongod {} (debug: {}), {cores} cores",
        build.get_str("version")?,
        build.get_bool("debug")?
    );

    let filters: Vec<_> = std::env::args().skip(1).collect();
    let section = |name: &str, heading: &str| {
        let is_wanted = filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
        is_wanted.then(|| println!("\n{name}\n\n{heading}")).is_some()
    };
    for shape in [SMALL, NESTED, LARGE] {
        if section(&format!("collect-{}", shape.name), measure::RATIOS) {
            reading::collect(&bench, &shape).await?;
        }
        if section(&format!("deliver-{}", shape.name), measure::RATIOS) {
            writing::deliver(&bench, &shape).await?;
        }
    }
    if section("state", measure::RATIOS) {
        state::current_state(&bench).await?;
    }
    if section("journal", measure::RATIOS) {
        journal::cost(&bench).await?;
    }
    if section("runs", measure::RATIOS) {
        reading::short_runs(&bench).await?;
    }
    if section("conversion", measure::RATIOS) {
        reading::conversion(&bench).await?;
    }
    if section("http", measure::RATIOS) {
        service::single_messages(&bench).await?;
    }
    if section("transform", measure::RATIOS) {
        transforming::files(&bench).await?;
    }
    if section("transform-post", measure::FIGURES) {
        transforming::single_posts(&bench).await?;
    }
    if section("webhook", measure::RATIOS) {
        pushing::webhook(&bench).await?;
    }
    if section("mirror", measure::RATIOS) {
        mirroring::mirror().await?;
    }
    if section("mirror-copy", measure::RATIOS) {
        copying::first_copy().await?;
    }
    if section("mirror-memory", measure::FIGURES) {
        copying::memory().await?;
    }
    if section("mirror-idle", measure::FIGURES) {
        copying::idle().await?;
    }
    if section("hosts", measure::RATIOS) {
        sharing::shared_store(&bench).await?;
    }
    if section("neighbour", measure::FIGURES) {
        service::slow_neighbour(&bench).await;
    }
    if section("latency", measure::FIGURES) {
        service::swapping(&bench);
        service::neighbours(&bench);
    }
    if section("watch", measure::FIGURES) {
        watching::latency().await?;
    }
    if section("scale", measure::FIGURES) {
        memory::large_runs(&bench).await?;
        service::full_outbox(&bench);
    }
    if section("rest", measure::FIGURES) {
        resting::idle_collectors(&bench).await?;
        resting::idle_watches().await?;
        resting::many_collectors(&bench).await?;
        resting::large_file(&bench)?;
        memory::many_applications(&bench);
    }
    if section("far", measure::RATIOS) {
        far::server().await?;
    }
    if section("look-back", measure::FIGURES) {
        looking_back::cost("standalone", Bench::on(Server::start(&[])).await).await?;
        looking_back::cost("replica set", Bench::on_replica_set().await).await?;
    }
    if section("search", measure::FIGURES) {
        searching::search(&bench)?;
    }
    if section("verify", measure::FIGURES) {
        verifying::mirror().await?;
    }
    if section("changes", measure::FIGURES) {
        changing::rollout(&bench)?;
        changing::pause().await?;
        changing::rename(&bench)?;
        changing::trial(&bench).await?;
        changing::revisions(&bench)?;
    }
    if section("soak", measure::FIGURES) {
        memory::soak(&bench).await?;
    }
    Ok(())
}

impl Bench {
    async fn on(server: Server) -> Self {
        let database = server.client().await.database("bench");
        Self { server, database, eclusa: Eclusa::default() }
    }

    /// On a server of its own, since a change stream needs a replica set.
    async fn on_replica_set() -> Self {
        let server = Server::start(&["--replSet", "rs0"]);
        Server::initiate(&[&server]).await;
        Self::on(server).await
    }

    /// Saves the application `app` with these keys, in TOML.
    fn configure(&self, eclusa: &Eclusa, keys: &str) {
        let connection = format!(
            "[connections.db]\nuri = '{}'\ndatabase = 'bench'\ntimeout_ms = 60000",
            self.server.uri()
        );
        eclusa.apply(&format!("{connection}\n[applications.app]\nconnection = 'db'\n{keys}"));
    }

    /// A command line of `mongoexport` or `mongoimport`, for one collection.
    fn tool(&self, program: &str, collection: &str) -> String {
        format!("{program} --quiet --uri {}/bench --collection {collection}", self.server.uri())
    }

    /// A command line that copies a collection to `copy`, without its indexes.
    fn dump_and_restore(&self, collection: &str) -> String {
        let names = format!("--nsFrom bench.{collection} --nsTo bench.copy");
        let restore = format!("mongorestore --quiet --uri {} {names}", self.server.uri());
        format!(
            "{} --archive | {restore} --archive --noIndexRestore --numInsertionWorkersPerCollection 4",
            self.tool("mongodump", collection)
        )
    }

    async fn count(&self, collection: &str) -> Result<u64> {
        Ok(self.database.collection::<bson::Document>(collection).count_documents(doc! {}).await?)
    }

    async fn clear(&self, collection: &str) -> Result<()> {
        Ok(self.database.collection::<bson::Document>(collection).drop().await?)
    }
}
