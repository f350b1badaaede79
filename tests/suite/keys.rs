//! The host's comparison of keys, held to the server's in each place that uses it.

use bson::{Bson, Decimal128, Document, doc};
use eclusa::MessageState;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::fixture::{Plant, at, of_job, with_probes};

const KEYS: usize = 400;

/// From few enough values that many are equal, each in some of its spellings.
fn key(random: &mut Rng, depth: u8) -> Bson {
    const TEXTS: [&str; 9] = ["tt-1", "TT-1", "tt1", "TT-01", "é", "E", "e\u{301}", "1", " "];
    const DECIMALS: [&str; 9] =
        ["1.00", "-0", "0.1", "5E-1", "9007199254740993", "1E+19", "1E+400", "NaN", "Infinity"];
    const DOUBLES: [f64; 9] =
        [1.0, -0.0, 0.1, 0.5, 9_007_199_254_740_992.0, 1e19, 2e300, f64::NAN, f64::INFINITY];
    let at_random = random.usize(..9);
    match random.u8(..7 + 2 * depth) {
        0 => random.i32(0..2).into(),
        1 => [0, 1, 1 << 53, (1 << 53) + 1, i64::MAX][at_random % 5].into(),
        2 => DOUBLES[at_random].into(),
        3 => DECIMALS[at_random].parse::<Decimal128>().unwrap().into(),
        4 | 5 => TEXTS[at_random].into(),
        6 if random.bool() => true.into(),
        6 => at(0).into(),
        7 => doc! { "list": [key(random, depth - 1)] }.into(),
        _ => doc! { ["a", "b"][at_random % 2]: key(random, depth - 1) }.into(),
    }
}

fn keys(seed: u64) -> Vec<Bson> {
    let mut random = Rng::with_seed(seed);
    Vec::from_iter((0..KEYS).map(|_| key(&mut random, 2)))
}

fn collations() -> [Document; 3] {
    [
        doc! { "locale": "simple" },
        doc! { "locale": "en", "strength": 2 },
        doc! { "locale": "pt", "strength": 1, "alternate": "shifted", "numericOrdering": true },
    ]
}

fn message(n: usize, key: &Bson) -> Value {
    json!({ "k": key.clone().into_canonical_extjson(), "n": n })
}

impl Plant {
    async fn collated(&self, name: &str, collation: &Document) {
        self.database.run_command(doc! { "create": name, "collation": collation }).await.unwrap();
    }

    /// Its collection `expected` has taken each key in turn, with its number as `n`.
    async fn expecting(keys: &[Bson], collation: &Document) -> Self {
        let plant = Self::new().await;
        for name in ["out", "expected"] {
            plant.collated(name, collation).await;
        }
        let update = |(n, key)| doc! { "q": { "k": { "$eq": key } }, "u": { "$set": { "n": n } }, "upsert": true };
        let updates = Vec::from_iter((0..).zip(keys).map(update));
        plant
            .database
            .run_command(doc! { "update": "expected", "updates": updates })
            .await
            .unwrap();
        plant
    }

    async fn numbers_in(&self, collection: &str) -> Vec<Bson> {
        self.collection(collection).distinct("n", doc! {}).await.unwrap()
    }
}

#[tokio::test]
async fn a_lookup_finds_what_the_server_finds() {
    for (seed, collation) in (1..).zip(collations()) {
        let plant = with_probes(&["1.0.0"]).await;
        plant.collated("names", &collation).await;
        let names = plant.collection("names");
        for (name, key) in (0..60).zip(keys(seed + 100)) {
            let first = doc! { "$setOnInsert": { "name": name } };
            names.update_one(doc! { "_id": { "$eq": key } }, first).upsert(true).await.unwrap();
        }
        let host = json!({ "lookup": ["names"] });
        plant.delivery(json!({ "keyed": true, "looks_up": "names", "host": host })).await;
        plant.send(keys(seed).iter().enumerate().map(|(n, key)| message(n, key))).await;

        let stored = plant.stored("out").await;
        assert!(stored.iter().filter(|own| own["name"] != Bson::Null).count() > 20);
        for own in stored {
            let found = names.find_one(doc! { "_id": { "$eq": &own["_id"] } }).await.unwrap();
            let name = found.map_or(Bson::Null, |found| found["name"].clone());
            assert_eq!(own["name"], name, "{own} under {collation}");
        }
    }
}

#[tokio::test]
async fn coalescing_merges_the_keys_that_the_server_takes_for_equal() {
    for (seed, collation) in (1..).zip(collations()) {
        let keys = keys(seed);
        let plant = Plant::expecting(&keys, &collation).await;
        plant.delivery(json!({ "mode": "upsert", "keys": "k", "coalesce": true })).await;
        let lines = keys.iter().enumerate().map(|(n, key)| format!("{}\n", message(n, key)));
        let (delivered, _) = plant.try_deliver(String::from_iter(lines)).await;

        let expected = plant.numbers_in("expected").await;
        assert_eq!(plant.numbers_in("out").await, expected, "{collation}");
        assert_eq!(delivered.totals.coalesced as usize, KEYS - expected.len(), "{collation}");
    }
}

#[tokio::test]
async fn a_retry_is_superseded_by_the_keys_that_the_server_takes_for_equal() {
    for (seed, collation) in (1..).zip(collations()) {
        let keys = keys(seed);
        let plant = Plant::expecting(&keys, &collation).await;
        plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
        let mut dead = Vec::from_iter(keys.iter().enumerate().map(|(n, key)| message(n, key)));
        let later = dead.split_off(KEYS * 3 / 4);
        plant.send_dead(dead).await;
        plant.send(later).await;

        assert_eq!(
            plant
                .runtime
                .retrying()
                .matching(of_job("app/d", MessageState::Dead))
                .await
                .unwrap()
                .count as usize,
            KEYS * 3 / 4
        );
        plant.runtime.flush("app/d").await.unwrap();
        assert_eq!(
            plant.numbers_in("out").await,
            plant.numbers_in("expected").await,
            "{collation}"
        );
    }
}
