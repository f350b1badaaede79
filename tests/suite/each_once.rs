//! Random writers and limits, against each kind of collection and each type of watermark.

use bson::{Bson, Decimal128, Document, doc};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::fixture::{Plant, at, sorted};
use crate::watermark_types::{object_id, since, timestamp};

/// `ECLUSA_SEEDS=50` is the long mode.
const SEEDS: u64 = 2;
const ROUNDS: usize = 8;

/// How far behind the newest a writer may be, in seconds.
const DELAY: i64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Plain,
    /// Each stored document is up to three rows, some of them equal.
    View,
    TimeSeries,
    Sharded,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Date,
    Text,
    Sequence,
    Epoch,
    ObjectId,
    Timestamp,
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Date, Self::Text, Self::Sequence, Self::Epoch, Self::ObjectId, Self::Timestamp];

    fn filter(self) -> Value {
        match self {
            Self::Date => since("v", "$date"),
            Self::Text => json!({ "v": { "$gte": "{{last_run}}" } }),
            Self::Sequence | Self::Epoch => since("v", "$numberLong"),
            Self::ObjectId => since("v", "$oid"),
            Self::Timestamp => since("v", "$timestamp"),
        }
    }

    fn value(self, second: i64, random: &mut Rng) -> Bson {
        let mut number = |number: i64| match random.u8(..3) {
            0 => Bson::from(number),
            1 => (number as f64).into(),
            _ => number.to_string().parse::<Decimal128>().unwrap().into(),
        };
        match self {
            Self::Date => at(second).into(),
            Self::Text => at(second).try_to_rfc3339_string().unwrap().into(),
            Self::Sequence => number(second),
            Self::Epoch => number(at(second).timestamp_millis()),
            Self::ObjectId => object_id(second, random.u8(..3), random.u8(..2)).into(),
            Self::Timestamp => timestamp(second, random.u32(1..3)).into(),
        }
    }
}

struct Writers {
    source: Source,
    kind: Kind,
    delay: i64,
    random: Rng,
    second: i64,
    /// The last `_id` at each site.
    ids: [i32; 2],
    /// The `n` of every row so far.
    rows: Vec<i64>,
}

impl Writers {
    fn document(&mut self) -> Document {
        let Self { random, source, .. } = self;
        self.second += i64::from(random.u8(..5) == 0);
        let value = self.kind.value(self.second - random.i64(0..=self.delay), random);
        let site = if *source == Source::Sharded { random.usize(..2) } else { 0 };
        self.ids[site] += i32::from(*source != Source::TimeSeries || random.bool());
        let first = self.rows.len() as i64;
        let count = if *source == Source::View { random.usize(1..=3) } else { 1 };
        let rows = Vec::from_iter((0..count).map(|_| first + random.i64(0..count as i64)));
        self.rows.extend(&rows);
        let n = if *source == Source::View { Bson::from(rows) } else { rows[0].into() };
        let id = self.ids[site];
        let name = ["a", "b"][site];
        doc! { "_id": id, "site": name, "n": n, "v": value, "t": at(self.second) }
    }
}

/// A job with a random limit, and a random way to shape its output.
fn job(Writers { source, kind, delay, random, .. }: &mut Writers) -> Value {
    let mut keys = match random.u8(..4) {
        0 => json!({ "filter": kind.filter() }),
        1 => json!({ "filter": kind.filter(), "projection": { "n": 1, "_id": 0 } }),
        2 => json!({ "filter": kind.filter(), "sort": { "n": -1 } }),
        _ => json!({ "pipeline": [{ "$match": kind.filter() }, { "$project": { "n": 1 } }] }),
    };
    keys["collection"] = if *source == Source::View { "rows" } else { "in" }.into();
    keys["limit"] = random.u8(1..12).into();
    keys["overlap"] = match kind {
        Kind::Sequence => json!(delay),
        _ => json!(format!("{delay}s")),
    };
    keys
}

async fn check(plant: Plant, source: Source) {
    let seeds = std::env::var("ECLUSA_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for (kind, seed) in Kind::ALL.into_iter().flat_map(|kind| (0..seeds).map(move |n| (kind, n))) {
        let delay = DELAY * (seed % 2) as i64;
        let random = Rng::with_seed(seed * 8 + kind as u64);
        let mut writers =
            Writers { source, kind, delay, random, second: 0, ids: [0; 2], rows: Vec::new() };
        let mut came = Vec::new();
        for round in 0..ROUNDS {
            let count = writers.random.usize(1..15);
            plant.insert(Vec::from_iter((0..count).map(|_| writers.document()))).await;
            plant.collector(job(&mut writers)).await;
            came.extend(if round + 1 < ROUNDS {
                plant.collect().await
            } else {
                plant.drain().await
            });
        }
        came.extend(plant.collect().await);
        writers.rows.sort_unstable();
        assert_eq!(sorted(&came), writers.rows, "{kind:?} with the seed {seed}");
        plant.collection("in").delete_many(doc! {}).await.unwrap();
        plant.runtime.reset_checkpoint("app/c", None, None).await.unwrap();
    }
}

#[tokio::test]
async fn of_a_plain_collection() {
    check(Plant::new().await, Source::Plain).await;
}

#[tokio::test]
async fn of_a_view() {
    let plant = Plant::new().await;
    let view = doc! { "create": "rows", "viewOn": "in", "pipeline": [{ "$unwind": "$n" }] };
    plant.database.run_command(view).await.unwrap();
    check(plant, Source::View).await;
}

#[tokio::test]
async fn of_a_time_series() {
    let plant = Plant::new().await;
    let series = doc! { "create": "in", "timeseries": { "timeField": "t", "metaField": "site" } };
    plant.database.run_command(series).await.unwrap();
    check(plant, Source::TimeSeries).await;
}

#[tokio::test]
async fn of_a_sharded_collection() {
    check(Plant::sharded().await, Source::Sharded).await;
}
