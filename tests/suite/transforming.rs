//! Checking, filtering and reshaping messages by configuration: jq, schemas, the deadband and copies.

mod changing;
mod collectors;
mod compression;
mod copies;
mod deadband;
mod interfaces;
mod programs;
mod random;
mod schemas;
mod state;

use std::ops::Range;

use bson::Bson;
use eclusa::{Applied, Item, MessageId, MessageState, Receipt, Result};
use eclusa_tests::Receiver;
use serde_json::{Value, json};

use crate::fixture::{Plant, eventually, merged, saw};

const MESSAGES: &str = "/v1/applications/app/deliveries/d/messages";

fn jq(program: &str) -> Value {
    json!({ "jq": program })
}

/// A deadband on the field `v` of each `tag`, with these further settings.
fn deadband(settings: Value) -> Value {
    json!({ "plugin": "deadband", "settings": merged(json!({ "keys": "tag", "field": "v" }), settings) })
}

/// A deadband that passes every third reading of a [`ramp`].
fn every_third() -> Value {
    deadband(json!({ "by": 2 }))
}

/// Readings `{n, tag, v}` of one tag, whose value is their number.
fn ramp(numbers: Range<i64>) -> impl Iterator<Item = Value> {
    numbers.map(|n| json!({ "n": n, "tag": "a", "v": n }))
}

/// What [`every_third`] passes of such readings, from an empty state.
fn thirds(numbers: Range<i64>) -> Vec<i64> {
    numbers.step_by(3).collect()
}

fn lines(payloads: impl IntoIterator<Item = Value>) -> String {
    payloads.into_iter().map(|payload| format!("{payload}\n")).collect()
}

/// The field `n` of each payload that a receiver has taken, in order.
fn received(receiver: &Receiver) -> Vec<i64> {
    receiver.taken().iter().map(|(_, payload)| payload["n"].as_i64().unwrap()).collect()
}

impl Plant {
    /// Saves a delivery that writes to the collection of its own name.
    async fn try_sink(&self, name: &str, keys: Value) -> Result<Applied> {
        let keys = merged(json!({ "collection": name }), keys);
        self.runtime.edit(Item::Delivery(format!("app/{name}"))).put(keys).await
    }

    async fn sink(&self, name: &str, keys: Value) {
        self.try_sink(name, keys).await.unwrap();
    }

    /// The field `n` of each document, from the least up.
    async fn numbers_of(&self, collection: &str) -> Vec<i64> {
        let stored = self.stored(collection).await;
        crate::fixture::sorted(&Vec::from_iter(
            stored.into_iter().map(|one| Bson::from(one).into()),
        ))
    }

    async fn receipt(&self, id: MessageId) -> Receipt {
        self.runtime.message(id).await.unwrap().receipt.unwrap()
    }

    /// The entries of a job's state.
    async fn state_of(&self, job: &str) -> Value {
        json!(self.runtime.step_state(job).await.unwrap().entries)
    }

    /// Waits until no message is pending, and checks that none is dead.
    async fn settled(&self) {
        let pending = async || saw(self.count_in(MessageState::Pending).await);
        eventually("every message is settled", async || pending().await == 0).await;
        assert_eq!(self.count_in(MessageState::Dead).await, 0);
    }
}
