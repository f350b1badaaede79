//! The deadband, under random batches and kills, passes what a plain loop does.
//!
//! A seed fixes the readings and the posts, but not where each kill lands. `ECLUSA_SEED` chooses
//! another seed, and `ECLUSA_ROUNDS` a number of kills.

use std::collections::HashMap;
use std::time::Duration;

use eclusa::{MessageFilter, MessageState};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{MESSAGES, deadband, jq, lines};
use crate::fixture::{Plant, shared_store, standalone};
use crate::random_edits::setting;

/// Values and bands are in quarters, which a double holds exactly.
const BANDS: [i64; 3] = [0, 2, 7];
const DEFAULT_BAND: i64 = 4;
const TAGS: usize = 8;

/// Random walks, one for each tag.
struct Sensors {
    random: Rng,
    values: [i64; TAGS],
    /// The tag and the value of each reading so far.
    readings: Vec<(usize, i64)>,
}

impl Sensors {
    fn reading(&mut self) -> Value {
        let tag = self.random.usize(..TAGS);
        self.values[tag] += self.random.i64(-2..=2);
        self.readings.push((tag, self.values[tag]));
        let v = self.values[tag] as f64 / 4.0;
        json!({ "n": self.readings.len() - 1, "tag": format!("t{tag}"), "v": v })
    }

    /// A post of some envelopes, each with a few readings.
    fn post(&mut self) -> String {
        let most = self.random.choice([1, 10, 300]).unwrap();
        let count = self.random.usize(1..=most);
        lines((0..count).map(|_| (0..self.random.usize(..5)).map(|_| self.reading()).collect()))
    }
}

/// The positions of the readings that pass.
fn plain_loop(readings: &[(usize, i64)]) -> Vec<i64> {
    let mut last = HashMap::<_, i64>::new();
    let mut passed = Vec::new();
    for (n, &(tag, value)) in (0..).zip(readings) {
        let band = *BANDS.get(tag).unwrap_or(&DEFAULT_BAND);
        if last.get(&tag).is_none_or(|last| (value - last).abs() > band) {
            last.insert(tag, value);
            passed.push(n);
        }
    }
    passed
}

async fn compare(plant: Plant, kills: u64) {
    let seed = setting("ECLUSA_SEED", 1);
    println!("ECLUSA_SEED={seed}");
    let mut random = Rng::with_seed(seed);
    let mut sensors = Sensors { random: random.fork(), values: [0; TAGS], readings: Vec::new() };
    let mut by = json!({ "default": DEFAULT_BAND as f64 / 4.0 });
    for (tag, band) in BANDS.into_iter().enumerate() {
        by[format!("t{tag}")] = json!(band as f64 / 4.0);
    }
    plant.connect(json!({ "timeout_ms": 1000 })).await.unwrap();
    plant.delivery(json!({ "transformer": [jq(".[]"), deadband(json!({ "by": by }))] })).await;

    for _ in 0..setting("ECLUSA_ROUNDS", kills) {
        let service = plant.eclusa.serve(&[]);
        let client = service.client().header("Content-Type", "application/x-ndjson");
        // The kill should find the service at work, and not starting.
        client.send("POST", MESSAGES, sensors.post()).expect(202);
        plant.settled().await;
        for _ in 0..random.usize(3..15) {
            client.send("POST", MESSAGES, sensors.post()).expect(202);
            tokio::time::sleep(Duration::from_millis(random.u64(..8))).await;
        }
        drop(service);
        println!("killed with {} messages pending", plant.count_in(MessageState::Pending).await);
    }
    let _service = plant.eclusa.serve(&[]);
    plant.settled().await;

    let expected = plain_loop(&sensors.readings);
    assert_eq!(plant.numbers_of("out").await, expected);
    let mut all = MessageFilter::default();
    all.limit = Some(1_000_000);
    let receipts = plant.runtime.messages(all).await.unwrap().into_iter().flat_map(|it| it.receipt);
    let held_back: usize = receipts.map(|receipt| receipt.held_back as usize).sum();
    assert_eq!(held_back, sensors.readings.len() - expected.len());
}

#[tokio::test]
async fn in_sqlite() {
    compare(Plant::new().await, 6).await;
}

/// Each takeover waits for a lease to end, so there are fewer kills.
#[tokio::test]
async fn in_a_replica_set() {
    compare(Plant::with_store(standalone(), Some(shared_store().await)).await, 2).await;
}
