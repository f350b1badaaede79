//! A database mirror under `serve`: its first copy, its memory, and its cost while nothing changes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::{Document, RawDocumentBuf, doc};
use eclusa_tests::{Comparison, Eclusa, Service, processor_seconds};
use tokio::time::sleep;

use crate::Bench;
use crate::data::SMALL;
use crate::distance::Distant;
use crate::measure::{ROUNDS, Times, figure, megabytes, shell};

const DOCUMENTS: usize = 150_000;

/// That of `_id`, a unique one and a plain one.
const INDEXES: usize = 3;

const PIPE: &str = "`mongodump` piped to `mongorestore` with 4 workers";

/// A copy that takes this long has stopped.
const DEADLINE: Duration = Duration::from_secs(600);

const IDLE: Duration = Duration::from_secs(30);

/// A source and a destination, each a replica set of its own.
struct Sites {
    source: Bench,
    destination: Bench,
    /// The source has this many collections, from `c0` on, and each has that many documents.
    collections: usize,
    each: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Database,
    /// A watch and a delivery of `c0`, with default settings. It copies no index.
    HandWritten,
}

pub(crate) async fn first_copy() -> Result<()> {
    let sites = Sites::start(1, DOCUMENTS).await?;
    let distant = Distant::start(sites.source.server.port).await?;
    sites.race("A database mirror's first copy, with 2 indexes", Kind::Database, None).await?;
    sites.race("The same from 50 ms away", Kind::Database, Some(&distant)).await?;
    sites.race("A watch and a delivery from 50 ms away", Kind::HandWritten, Some(&distant)).await?;
    drop(sites);

    let sites = Sites::start(100, 200).await?;
    let distant = Distant::start(sites.source.server.port).await?;
    sites.race("A database of 100 collections of 200 documents", Kind::Database, None).await?;
    sites.race("The same from 50 ms away", Kind::Database, Some(&distant)).await
}

pub(crate) async fn memory() -> Result<()> {
    let peak = async |documents| {
        let sites = Sites::start(1, documents).await?;
        let eclusa = sites.configure(Kind::Database, &sites.source.server.uri());
        let service = sites.copy(&eclusa, Kind::Database).await?;
        let peak = megabytes(service.process.id(), "VmHWM").context("serve has ended")?;
        sites.check(Kind::Database).await.map(|()| peak)
    };
    let (few, many) = (peak(DOCUMENTS).await?, peak(10 * DOCUMENTS).await?);
    let what =
        "Peak memory of `serve` in a database mirror's first copy: 150,000 documents; 1,500,000";
    figure(what, format!("{few:.0} MB; {many:.0} MB"), "the same", many < few * 1.25);
    Ok(())
}

pub(crate) async fn idle() -> Result<()> {
    let (one, many) = (idle_shares(1).await?, idle_shares(500).await?);
    for (who, (one, many)) in ["`serve`", "the two servers"].iter().zip(one.into_iter().zip(many)) {
        let what = format!("Share of a core that {who} took for an idle mirror: 1 collection; 500");
        // The system counts in hundredths of a second, so a small share is not exact.
        figure(&what, format!("{one:.1}%; {many:.1}%"), "the same", many < one * 1.25 + 0.3);
    }
    Ok(())
}

/// The percentages of a core that the host and the servers take.
async fn idle_shares(collections: usize) -> Result<[f64; 2]> {
    let mut sites = Sites::start(collections, 1).await?;
    let eclusa = sites.configure(Kind::Database, &sites.source.server.uri());
    let service = sites.copy(&eclusa, Kind::Database).await?;
    sites.destination.server.administer(doc! { "fsync": 1 }).await?;
    sleep(IDLE / 3).await;
    let used = || {
        let servers = [&sites.source, &sites.destination].map(|own| own.server.processor_seconds());
        [processor_seconds(service.process.id()), servers.iter().sum()]
    };
    let before = used();
    sleep(IDLE).await;
    let after = used();

    // A mirror that had stopped would be cheap too.
    sites.grow(2).await?;
    let started = Instant::now();
    while let Err(difference) = sites.check(Kind::Database).await {
        ensure!(started.elapsed() < IDLE, "{difference}");
        sleep(Duration::from_millis(100)).await;
    }
    Ok([0, 1].map(|at| 100.0 * (after[at] - before[at]) / IDLE.as_secs_f64()))
}

impl Sites {
    async fn start(collections: usize, each: usize) -> Result<Self> {
        let (source, destination) = (Bench::on_replica_set().await, Bench::on_replica_set().await);
        let mut sites = Self { source, destination, collections, each: 0 };
        let unique = doc! { "name": "n", "key": { "n": 1 }, "unique": true };
        let plain = doc! { "name": "tag", "key": { "tag": 1 } };
        for name in sites.names() {
            let command = doc! { "createIndexes": name, "indexes": [&unique, &plain] };
            sites.source.database.run_command(command).await?;
        }
        sites.grow(each).await?;
        sites.source.server.administer(doc! { "fsync": 1 }).await?;
        Ok(sites)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        (0..self.collections).map(|number| format!("c{number}"))
    }

    /// Fills each collection of the source up to this many documents.
    async fn grow(&mut self, each: usize) -> Result<()> {
        for name in self.names() {
            let collection = self.source.database.collection::<RawDocumentBuf>(&name);
            SMALL.insert_into(&collection, self.each..each).await?;
        }
        self.each = each;
        Ok(())
    }

    /// Prints the row of a first copy beside the pipe.
    async fn race(&self, name: &'static str, kind: Kind, distant: Option<&Distant>) -> Result<()> {
        let source = distant.map_or_else(|| self.source.server.uri(), Distant::uri);
        let count = self.collections * self.each;
        let finish = async || {
            // Even compressed, a document is more than a byte.
            ensure!(
                distant.is_none_or(|relay| relay.take_carried() > count),
                "the relay was unused"
            );
            self.check(kind).await?;
            self.destination.database.drop().await?;
            Ok(self.destination.server.administer(doc! { "fsync": 1 }).await.map(drop)?)
        };
        let mut times = Times::default();
        for _ in 0..ROUNDS {
            let eclusa = self.configure(kind, &source);
            let started = Instant::now();
            let service = self.copy(&eclusa, kind).await?;
            times.add(name, started.elapsed().as_secs_f64());
            drop(service);
            finish().await?;

            times.run(PIPE, &mut shell(&eclusa, &self.pipe(kind, &source)))?;
            finish().await?;
        }
        times.compare(count, name, PIPE, Some(1.0));
        Ok(())
    }

    fn pipe(&self, kind: Kind, source: &str) -> String {
        let destination = self.destination.server.uri();
        let indexes = if kind == Kind::HandWritten { "--noIndexRestore" } else { "" };
        format!(
            "mongodump --quiet --uri '{source}' --db bench --archive | \
             mongorestore --quiet --uri {destination} --archive \
             --numInsertionWorkersPerCollection 4 {indexes}"
        )
    }

    fn configure(&self, kind: Kind, source: &str) -> Eclusa {
        let mirror = match kind {
            Kind::Database => "mirrors.site = { from = 'plant', to = 'office' }",
            Kind::HandWritten => {
                "[applications.office]
                connection = 'office'
                deliveries.c0 = { collection = 'c0', mode = 'mirror', host.allow_delete = true }
                [applications.plant]
                connection = 'plant'
                [applications.plant.collectors.c0]
                collection = 'c0'
                operation = 'watch'
                copy_existing = true
                every = '1s'
                deliver_to = 'office/c0'"
            }
        };
        let eclusa = Eclusa::default();
        eclusa.apply(&format!(
            "connections.plant = {{ uri = '{source}', database = 'bench' }}
            connections.office = {{ uri = '{}', database = 'bench' }}
            {mirror}",
            self.destination.server.uri()
        ));
        eclusa
    }

    /// Starts `serve`, and waits for the whole copy.
    async fn copy(&self, eclusa: &Eclusa, kind: Kind) -> Result<Service> {
        let service = eclusa.serve(&[]);
        self.wait_for_copy(eclusa, kind).await.map(|()| service)
    }

    async fn wait_for_copy(&self, eclusa: &Eclusa, kind: Kind) -> Result<()> {
        let started = Instant::now();
        let pause = async || {
            ensure!(started.elapsed() < DEADLINE, "the copy has stopped:\n{}", eclusa.log());
            sleep(Duration::from_millis(10)).await;
            Ok(())
        };
        for name in self.names() {
            let copy = self.destination.database.collection::<Document>(&name);
            while copy.estimated_document_count().await? < self.each as u64 {
                pause().await?;
            }
            while kind == Kind::Database && copy.list_index_names().await?.len() < INDEXES {
                pause().await?;
            }
        }
        // An index is listed as soon as its build begins.
        let admin = self.destination.database.client().database("admin");
        let builds = doc! { "currentOp": 1, "command.createIndexes": { "$exists": true } };
        while !admin.run_command(builds.clone()).await?.get_array("inprog")?.is_empty() {
            pause().await?;
        }
        Ok(())
    }

    async fn check(&self, kind: Kind) -> Result<()> {
        let (source, copy) = (&self.source.database, &self.destination.database);
        let comparison = Comparison { source, copy, origin: None };
        let difference = match kind {
            Kind::Database => comparison.differences().await?.into_values().next(),
            Kind::HandWritten => comparison.documents("c0", false).await?,
        };
        ensure!(difference.is_none(), "the copy differs from its source: {difference:?}");
        Ok(())
    }
}
