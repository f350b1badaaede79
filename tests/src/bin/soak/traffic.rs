//! What the site's users do meanwhile, and their own record of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bson::oid::ObjectId;
use bson::{DateTime, Document, Timestamp, doc};
use eclusa_tests::Arrival;
use mongodb::Collection;
use mongodb::change_stream::event::ResumeToken;
use mongodb::error::ErrorKind;
use reqwest::Method;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::faults::FAULT_TIMEOUT;
use crate::flows::KEYS;
use crate::site::Site;
use crate::{depot, names, origins};

const PACE: Duration = Duration::from_millis(200);

/// The events and the orders of one insert.
const EACH: i32 = 3;

/// The most seconds by which an event's stamps are old: most are not, and some by days.
const DELAYS: [i64; 5] = [0, 0, 0, 30, 6 * 86_400];

const DUPLICATE_KEY: i32 = 11000;

const POSTS: &str = "office/posts";

pub(crate) struct Traffic {
    stop: CancellationToken,
    written: JoinHandle<i32>,
    posted: JoinHandle<i32>,
    origins: JoinHandle<()>,
    marked_early: JoinHandle<BTreeSet<i32>>,
    went_back: JoinHandle<BTreeMap<i32, jiff::Timestamp>>,
    start: ResumeToken,
}

/// All that was confirmed to them.
pub(crate) struct Record {
    /// The events, the orders and the drafts are each numbered from 0 up to this, and the posts up to the next.
    pub(crate) written: i32,
    pub(crate) posted: i32,
    /// The orders that were seen marked before the receiver had them.
    pub(crate) marked_early: BTreeSet<i32>,
    /// When each key of `latest` was last seen to go back.
    pub(crate) went_back: BTreeMap<i32, jiff::Timestamp>,
    /// In the history of the destination's `state`.
    pub(crate) start: ResumeToken,
}

impl Traffic {
    pub(crate) async fn start(site: &Arc<Site>, random: &mut fastrand::Rng) -> Result<Self> {
        site.destination.create_collection("state").await?;
        let history = site.destination.collection::<Document>("state").watch().await?;
        let create = format!("token create poster --role send --scope {POSTS} --json");
        let token =
            serde_json::from_value(site.hosts[0].eclusa.line(&create).json()["token"].take())?;
        let stop = CancellationToken::new();
        // This takes a while, and no order may be written before the marks are watched.
        let origins = origins::write(site, random, stop.clone()).await?;
        Ok(Self {
            start: history.resume_token().context("the stream has no token")?,
            written: tokio::spawn(write(site.clone(), random.fork(), stop.clone())),
            posted: tokio::spawn(post(site.clone(), token, random.fork(), stop.clone())),
            origins,
            marked_early: tokio::spawn(watch_marks(site.clone(), stop.clone())),
            went_back: tokio::spawn(depot::watch(site.clone(), stop.clone())),
            stop,
        })
    }

    pub(crate) async fn stop(self) -> Result<Record> {
        self.stop.cancel();
        let written = self.written.await?;
        self.origins.await?;
        let posted =
            timeout(FAULT_TIMEOUT, self.posted).await.context("no host takes a post")??;
        let marked_early = self.marked_early.await?;
        let went_back = self.went_back.await?;
        Ok(Record { written, posted, marked_early, went_back, start: self.start })
    }
}

async fn write(site: Arc<Site>, mut random: fastrand::Rng, stop: CancellationToken) -> i32 {
    let [events, orders, drafts, assets] =
        ["events", "orders", "drafts", "assets"].map(|name| site.source.collection(name));
    let mut count = 0;
    let mut withheld = Vec::new();
    while !stop.is_cancelled() {
        let numbers = count..count + EACH;
        // Some events wait for a later insert, so the numbers come out of order too.
        withheld.extend(numbers.clone().map(|n| event(n, &mut random)));
        random.shuffle(&mut withheld);
        let mut due = withheld.split_off(withheld.len().min(3));
        // An event with a number below zero is deleted soon, so it comes once or never.
        due.push(event(-1 - count, &mut random));
        insert(&events, due).await;
        drop(events.delete_many(doc! { "n": { "$lt": 0, "$gt": 3 * EACH - count } }).await);

        insert(&orders, numbers.clone().map(order).collect()).await;
        drop(drafts.update_many(doc! { "done": false }, doc! { "$inc": { "revision": 1 } }).await);
        insert(&drafts, numbers.map(order).collect()).await;
        count += EACH;

        // The mirror is compared with whatever comes of these.
        let asset = doc! { "_id": random.i32(..).rem_euclid(30) };
        match random.u8(..5) {
            0 => drop(assets.delete_one(asset).await),
            _ => drop(assets.update_one(asset, doc! { "$set": { "n": count } }).upsert(true).await),
        }
        sleep(PACE).await;
    }
    insert(&events, withheld).await;
    count
}

fn order(n: i32) -> Document {
    doc! { "_id": n, "n": n, "k": n % KEYS, "row": n / depot::ORDERS_OF_KEY, "done": false }
}

fn event(n: i32, random: &mut fastrand::Rng) -> Document {
    let most = DELAYS[random.usize(..DELAYS.len())];
    let now = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(random.i64(0..=most));
    let second = now.as_second() as u32;
    let counter = n.to_be_bytes();
    let mut event = order(n);
    event.extend(doc! {
        "at": DateTime::from_millis(now.as_millisecond()),
        "text": format!("{now:.3}"),
        "oid": ObjectId::from_parts(second, [0; 5], [counter[1], counter[2], counter[3]]),
        "stamp": Timestamp { time: second, increment: n.unsigned_abs() + 1 },
    });
    event
}

/// Returns once a majority has them all.
async fn insert(collection: &Collection<Document>, documents: Vec<Document>) {
    while let Err(error) = collection.insert_many(&documents).ordered(false).await {
        if let ErrorKind::InsertMany(failed) = &*error.kind
            && failed.write_concern_error.is_none()
            && failed.write_errors.iter().flatten().all(|own| own.code == DUPLICATE_KEY)
        {
            return;
        }
        sleep(PACE).await;
    }
}

/// Each is posted under a key of its own, to any host, until one accepts it. The token covers only this
/// delivery, so its scope must follow each rename, as the keys must.
async fn post(
    site: Arc<Site>,
    token: String,
    mut random: fastrand::Rng,
    stop: CancellationToken,
) -> i32 {
    let mut count = 0;
    let mut is_open = false;
    while is_open || !stop.is_cancelled() {
        let host = site.any_host(&mut random);
        let build = |job: &str| {
            let route = format!("{}/messages", names::route(job));
            let request = site.anonymous(host, Method::POST, &route).bearer_auth(&token);
            request.header("Idempotency-Key", count).body(count.to_string())
        };
        let reply = site.clients.send(&site, host, POSTS, build).await;
        is_open = !reply.is_ok_and(|reply| reply.status() == 202);
        count += i32::from(!is_open);
        sleep(PACE).await;
    }
    count
}

/// The orders arrive in order, so the newest that is marked must be no newer than the last to arrive.
async fn watch_marks(site: Arc<Site>, stop: CancellationToken) -> BTreeSet<i32> {
    let newest = Arc::new(AtomicI64::new(-1));
    let arrived = newest.clone();
    site.receiver.answer(move |arrival: Arrival| {
        arrived.fetch_max(arrival.messages()[0].1["n"].as_i64().unwrap_or(-1), Ordering::SeqCst);
        std::future::ready(())
    });
    let orders = site.source.collection::<Document>("orders");
    let mut early = BTreeSet::new();
    while stop.run_until_cancelled(sleep(PACE)).await.is_some() {
        let marked = orders.find_one(doc! { "done": true }).sort(doc! { "_id": -1 }).await;
        let marked = marked.ok().flatten().and_then(|order| order.get_i32("n").ok());
        early.extend(marked.filter(|n| i64::from(*n) > newest.load(Ordering::SeqCst)));
    }
    early
}
