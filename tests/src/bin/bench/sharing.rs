//! A store in a replica set: what it costs one host, and what three gain by it.

use std::time::Duration;

use anyhow::{Result, ensure};
use bson::{Document, doc};
use eclusa_tests::{Authority, Eclusa, Server};

use crate::Bench;
use crate::data::SMALL;
use crate::measure::{ROUNDS, Times, shell};

const SHARED: &str = "Collector to insert, with the outbox in a replica set";
const LOCAL: &str = "The outbox in SQLite";
const THREE: &str = "Three hosts, with a destination that answers in 20 ms";
const ONE: &str = "One host";

const DELIVERIES: usize = 24;
const EACH: usize = 200;

pub(crate) async fn shared_store(bench: &Bench) -> Result<()> {
    let store = Server::start(&["--replSet", "rs0"]);
    Server::initiate(&[&store]).await;
    let mut stores = (0..).map(|n| {
        let mut eclusa = Eclusa::default();
        eclusa.store = Some(format!("{}/store{n}", store.uri()));
        eclusa
    });
    outbox(bench, &mut stores).await?;
    hosts(&mut stores).await
}

async fn outbox(bench: &Bench, stores: &mut impl Iterator<Item = Eclusa>) -> Result<()> {
    SMALL.seed(bench).await?;
    let jobs = "deliveries.insert.collection = 'copy'
        collectors.route = { collection = 'small', limit = 10000000, format = 'ejson', deliver_to = 'insert' }";
    let mut times = Times::default();
    for shared in stores.take(ROUNDS) {
        for (name, eclusa) in [(SHARED, shared), (LOCAL, Eclusa::default())] {
            bench.configure(&eclusa, jobs);
            times.run(name, &mut shell(&eclusa, "eclusa collect app/route > totals"))?;
            crate::writing::check(bench, &SMALL, SMALL.count).await?;
        }
    }
    times.compare(SMALL.count, SHARED, LOCAL, Some(0.5));
    Ok(())
}

/// The destination is said to be DocumentDB, which has no `bulkWrite`. Each upsert is then a command,
/// and a host has as many in flight as its pool allows. That is small, so that the cores, which all
/// hosts share here, are not what bounds three.
async fn hosts(stores: &mut impl Iterator<Item = Eclusa>) -> Result<()> {
    let authority = Authority::new("Benchmark CA");
    let bench = Bench::on(Server::start_with_tls(&authority, "allowTLS", &[])).await;
    let site = format!(
        "[connections.db]
        service = 'documentdb'
        uri = 'mongodb://localhost:{}'
        database = 'bench'
        ca_certificate = '''{}'''
        pool_size = 8
        [applications.app]
        connection = 'db'\n",
        bench.server.port,
        authority.pem()
    );
    let slow = doc! { "failCommands": ["update"], "blockConnection": true, "blockTimeMS": 20 };
    bench.server.fail_point("failCommand", "alwaysOn", slow).await;

    let mut times = Times::default();
    for _ in 0..ROUNDS {
        for ((name, count), first) in [(THREE, 3), (ONE, 1)].into_iter().zip(&mut *stores) {
            let job = |n| {
                format!(
                    "deliveries.d{n} = {{ collection = 'c{n}', mode = 'upsert', keys = '_id' }}\n"
                )
            };
            first.apply(&(site.clone() + &String::from_iter((0..DELIVERIES).map(job))));
            let hosts = Vec::from_iter((0..count).map(|_| first.peer()));
            let services = Vec::from_iter(hosts.iter().map(|host| host.serve(&[])));
            // The jobs are dealt out again as each host joins.
            tokio::time::sleep(Duration::from_secs(3)).await;

            let client = services[0].client().header("Content-Type", "application/x-ndjson");
            let lines: String = (0..EACH).map(|n| format!("{{\"_id\":{n},\"v\":{n}}}\n")).collect();
            let deliver = async {
                for n in 0..DELIVERIES {
                    let route = format!("/v1/applications/app/deliveries/d{n}/messages");
                    client.send("POST", &route, &lines).expect(202);
                }
                for n in 0..DELIVERIES {
                    while bench.count(&format!("c{n}")).await? < EACH as u64 {
                        tokio::time::sleep(Duration::from_millis(20)).await;
                    }
                }
                Ok(())
            };
            times.time(name, deliver).await?;
            for n in 0..DELIVERIES {
                let written = bench.database.collection::<Document>(&format!("c{n}"));
                let right = written.count_documents(doc! { "$expr": { "$eq": ["$_id", "$v"] } });
                ensure!(right.await? == EACH as u64, "{name} wrote other documents");
            }
            bench.database.drop().await?;
        }
    }
    times.compare(DELIVERIES * EACH, THREE, ONE, Some(2.5));
    Ok(())
}
