//! The servers and the hosts of one run.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use bson::doc;
use eclusa_tests::{Cluster, Eclusa, Outage, Receiver, Server, Service};
use mongodb::Database;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::flows;
use crate::names::Clients;
use crate::relay::Relay;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Servers {
    /// One of two nodes for each
    ReplicaSets,
    /// One cluster of two shards for both
    Sharded,
}

pub(crate) struct Site {
    pub(crate) hosts: Vec<Host>,
    pub(crate) source: Database,
    pub(crate) destination: Database,
    pub(crate) receiver: Receiver,
    /// A second destination, and the server that holds it.
    pub(crate) depot: Database,
    pub(crate) standalone: Mutex<Server>,
    backing: Backing,
    /// The nodes of the shared store, if there is one.
    pub(crate) store: Vec<Server>,
    pub(crate) clients: Clients,
    http: reqwest::Client,
}

enum Backing {
    ReplicaSets([[Server; 2]; 2]),
    Sharded(Cluster),
}

pub(crate) struct Host {
    pub(crate) eclusa: Eclusa,
    pub(crate) relay: Arc<Relay>,
    /// A fault holds this for as long as it has the process stopped or dead.
    pub(crate) service: Mutex<Option<Service>>,
    /// A command holds this while it has the store open, which it must not during a power loss.
    pub(crate) commands: Mutex<()>,
    port: AtomicU16,
}

impl Site {
    pub(crate) async fn start(servers: Servers, count: u8) -> Result<Self> {
        static RELAYS: AtomicU8 = AtomicU8::new(2);
        let backing = match servers {
            Servers::ReplicaSets => Backing::ReplicaSets([pair().await, pair().await]),
            Servers::Sharded => Backing::Sharded(Cluster::start().await),
        };
        let store = if count > 1 { pair().await.into() } else { Vec::new() };
        let doors: [&[Server]; 2] = match &backing {
            Backing::ReplicaSets([source, destination]) => [source, destination],
            Backing::Sharded(cluster) => [std::slice::from_ref(&cluster.router); 2],
        };
        let [source_uri, destination_uri] = doors.map(uri);
        let source = mongodb::Client::with_uri_str(&source_uri).await?.database("plant");
        let destination = mongodb::Client::with_uri_str(&destination_uri).await?.database("office");
        if let Backing::Sharded(cluster) = &backing {
            shard(cluster).await?;
        }
        flows::index(&source).await?;

        let standalone = Server::start(&[]);
        let depot = standalone.client().await.database("depot");
        depot.create_collection("latest").await?;

        let receiver = Receiver::start();
        let nodes = doors.into_iter().flatten().chain(&store).chain([&standalone]);
        let mut ports = Vec::from_iter(nodes.map(|server| server.port));
        ports.extend(reqwest::Url::parse(&receiver.url)?.port());
        ports.dedup();
        let mut hosts = Vec::new();
        for _ in 0..count {
            let address = Ipv4Addr::new(127, 0, 0, RELAYS.fetch_add(1, Ordering::Relaxed));
            let mut eclusa = Eclusa::default();
            eclusa.store = (count > 1).then(|| uri(&store));
            let relay = Relay::start(address, &ports).await?;
            let (service, commands, port) = Default::default();
            hosts.push(Host { eclusa, relay, service, commands, port });
        }

        let first = &hosts[0].eclusa;
        std::fs::create_dir(first.path("data"))?;
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", "size=96m,mode=700", "none"]).arg(first.path("data"));
        ensure!(mount.status()?.success(), "no disk could be made");
        flows::configure(first, [source_uri, destination_uri, standalone.uri()], &receiver);
        for host in &hosts[1..] {
            std::fs::create_dir(host.eclusa.path("data"))?;
            std::fs::copy(first.path("data/key"), host.eclusa.path("data/key"))?;
        }
        for host in &hosts {
            *host.service.lock().await = Some(host.launch());
        }
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = http.timeout(Duration::from_secs(5)).build()?;
        let standalone = standalone.into();
        let clients = Clients::default();
        Ok(Self {
            hosts,
            source,
            destination,
            receiver,
            depot,
            standalone,
            backing,
            store,
            clients,
            http,
        })
    }

    /// Those that hold most of the source, and of the destination.
    pub(crate) fn nodes(&self) -> [&[Server]; 2] {
        match &self.backing {
            Backing::ReplicaSets([source, destination]) => [source, destination],
            Backing::Sharded(cluster) => cluster.shards.each_ref().map(std::slice::from_ref),
        }
    }

    pub(crate) fn any_host(&self, random: &mut fastrand::Rng) -> &Host {
        &self.hosts[random.usize(..self.hosts.len())]
    }

    pub(crate) fn request(&self, host: &Host, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(host, method, path).bearer_auth(Eclusa::TOKEN)
    }

    /// A request that has no token yet.
    pub(crate) fn anonymous(&self, host: &Host, method: Method, path: &str) -> RequestBuilder {
        let url = format!("http://127.0.0.1:{}{path}", host.port.load(Ordering::Relaxed));
        self.http.request(method, url)
    }

    pub(crate) fn save_logs(&self) -> Result<PathBuf> {
        let folder = tempfile::Builder::new().prefix("eclusa-soak-").tempdir()?.keep();
        for (number, host) in self.hosts.iter().enumerate() {
            std::fs::write(folder.join(format!("{number}.log")), host.eclusa.log())?;
        }
        Ok(folder)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.hosts.iter_mut().for_each(|host| *host.service.get_mut() = None);
        Command::new("umount").arg(self.hosts[0].eclusa.path("data")).status().ok();
    }
}

impl Host {
    pub(crate) fn launch(&self) -> Service {
        let mut command = self.eclusa.command(&["serve"]);
        Outage::prepare(&self.eclusa, &mut command);
        self.eclusa.with_movable_clock(&mut command);
        command.env("PRELOAD_ROUTE", self.relay.address.to_string());
        let service = tokio::task::block_in_place(|| self.eclusa.serve_with(command));
        self.port.store(service.port, Ordering::Relaxed);
        service
    }
}

/// The body of a reply, which must be a success.
pub(crate) async fn json_of(reply: Response) -> Result<Value> {
    Ok(serde_json::from_str(&reply.error_for_status()?.text().await?)?)
}

async fn pair() -> [Server; 2] {
    let nodes = [(); 2].map(|()| Server::start(&["--replSet", "rs0"]));
    Server::initiate(&nodes.each_ref()).await;
    nodes
}

fn uri(nodes: &[Server]) -> String {
    let hosts = Vec::from_iter(nodes.iter().map(Server::host)).join(",");
    format!("mongodb://{hosts}/?w=majority")
}

/// The events, and one of their destinations, lie on both shards.
async fn shard(cluster: &Cluster) -> Result<()> {
    for command in [
        doc! { "enableSharding": "plant", "primaryShard": "one" },
        doc! { "enableSharding": "office", "primaryShard": "two" },
        doc! { "shardCollection": "plant.events", "key": { "k": "hashed" } },
        doc! { "shardCollection": "office.by_date", "key": { "_id": "hashed" } },
    ] {
        cluster.router.administer(command).await?;
    }
    Ok(())
}
