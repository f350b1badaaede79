//! The standalone destination, and an operator who retries and replays its messages.
//!
//! Each key of `latest` takes a few orders and then no more, so a wrong value is never covered up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bson::{Document, doc};
use fastrand::Rng;
use futures_util::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::names;
use crate::site::{Host, Site, json_of};

pub(crate) const JOB: &str = "depot/latest";

/// So many orders in a row share a key.
pub(crate) const ORDERS_OF_KEY: i32 = 6;

/// The number of the order that each key holds.
pub(crate) async fn values(site: &Site) -> Result<BTreeMap<i32, i32>> {
    let all = site.depot.collection::<Document>("latest").find(doc! {}).await?;
    let pair = |own: &Document| Ok((own.get_i32("_id")?, own.get_i32("n")?));
    all.try_collect::<Vec<_>>().await?.iter().map(pair).collect()
}

/// A standalone server keeps no history, so this notes when each key was last seen to go back.
pub(crate) async fn watch(site: Arc<Site>, stop: CancellationToken) -> BTreeMap<i32, Timestamp> {
    let mut former = BTreeMap::new();
    let mut went_back = BTreeMap::new();
    while stop.run_until_cancelled(sleep(Duration::from_millis(500))).await.is_some() {
        for (key, n) in values(&site).await.unwrap_or_default() {
            if former.insert(key, n).is_some_and(|former| n < former) {
                went_back.insert(key, Timestamp::now());
            }
        }
    }
    went_back
}

/// Has a validator refuse half of the orders for a while.
pub(crate) async fn refuse_some(site: &Site, time: Duration) {
    let validate = async |validator: Document| {
        let command =
            doc! { "collMod": "latest", "validator": validator, "writeConcern": { "j": true } };
        while site.depot.run_command(command.clone()).await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    validate(doc! { "n": { "$mod": [2, 1] } }).await;
    sleep(time).await;
    validate(doc! {}).await;
}

/// Says whether there was a dead message.
pub(crate) async fn retry(site: &Site, host: &Host) -> Result<bool> {
    let reply = site.clients.send(site, host, JOB, |job| {
        let filter = json!({ "job": job });
        // A retry first checks each dead message, so it can outlast the client's usual timeout.
        site.request(host, Method::POST, "/v1/messages/retry")
            .timeout(Duration::from_secs(60))
            .body(filter.to_string())
    });
    Ok(json_of(reply.await?).await?["count"] != 0)
}

/// Replays one of the latest messages, with any of the same millisecond. Says whether there was one.
pub(crate) async fn replay(site: &Site, host: &Host, random: &mut Rng) -> Result<bool> {
    let reply = site.clients.send(site, host, JOB, |job| {
        let list = format!("/v1/messages?job={job}&state=delivered&limit=40");
        site.request(host, Method::GET, &list)
    });
    let listed = json_of(reply.await?).await?;
    let Some(message) = listed["messages"].as_array().and_then(|all| random.choice(all)) else {
        return Ok(false);
    };
    let since: Timestamp = serde_json::from_value(message["created_at"].clone())?;
    let span = json!({ "since": since, "until": since + SignedDuration::from_millis(1) });
    let reply = site.clients.send(site, host, JOB, |job| {
        let route = format!("{}/replay", names::route(job));
        site.request(host, Method::POST, &route).body(span.to_string())
    });
    Ok(json_of(reply.await?).await?["messages"] != 0)
}
