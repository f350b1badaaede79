//! Random writers, deletes, limits and clocks, against each kind of collection and each type of watermark.

use bson::{Bson, Decimal128, Document, doc};
use eclusa_tests::Printed;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::fixture::{Plant, at, queue, sorted};
use crate::watermark_types::{object_id, since, timestamp};

/// `ECLUSA_SEEDS=50` is the long mode.
const SEEDS: u64 = 2;
const ROUNDS: usize = 8;

/// How far behind the newest a writer may be, in seconds. All are within the default `look_back`.
const DELAYS: [i64; 4] = [0, 0, 3, 6 * 86_400];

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
        let fraction = [0, 30, 500, 999][random.usize(..4)];
        let mut number = |number: i64| match random.u8(..3) {
            0 => Bson::from(number),
            1 => (number as f64).into(),
            _ => number.to_string().parse::<Decimal128>().unwrap().into(),
        };
        match self {
            Self::Date => at(second).into(),
            Self::Text => {
                at(second).saturating_add_millis(fraction).try_to_rfc3339_string().unwrap().into()
            }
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
    /// That of the job's output, where it must stay the same.
    shape: u8,
    random: Rng,
    second: i64,
    /// The last `_id` at each site.
    ids: [i32; 2],
    /// The `n` of every row so far.
    rows: Vec<i64>,
}

impl Writers {
    fn new(source: Source, kind: Kind, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed * 8 + kind as u64);
        Self {
            source,
            kind,
            shape: random.u8(..4),
            random,
            second: 0,
            ids: [0; 2],
            rows: Vec::new(),
        }
    }

    async fn insert(&mut self, plant: &Plant) {
        let count = self.random.usize(1..15);
        plant.insert(Vec::from_iter((0..count).map(|_| self.document()))).await;
    }

    /// An older server deletes from a time series only by its meta field.
    async fn delete(&mut self, plant: &Plant) {
        let filter = match self.source {
            Source::TimeSeries => doc! { "site": "a" },
            _ => doc! { "_id": { "$mod": [3, self.random.i32(0..3)] } },
        };
        plant.collection("in").delete_many(filter).await.unwrap();
        self.ids = self.ids.map(|id| id + 1);
    }

    fn document(&mut self) -> Document {
        let Self { random, source, .. } = self;
        self.second += i64::from(random.u8(..5) == 0);
        let delay = DELAYS[random.usize(..DELAYS.len())];
        let value = self.kind.value(self.second - random.i64(0..=delay), random);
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
fn job(Writers { source, kind, shape, random, .. }: &mut Writers) -> Value {
    // Rows that are known by their content are known by what the projection leaves of it.
    let has_keys = matches!(source, Source::Plain | Source::Sharded);
    let mut keys = match if has_keys { random.u8(..4) } else { *shape } {
        0 => json!({ "filter": kind.filter() }),
        1 => json!({ "filter": kind.filter(), "projection": { "n": 1, "_id": 0 } }),
        2 => json!({ "filter": kind.filter(), "sort": { "n": -1 } }),
        _ => json!({ "pipeline": [{ "$match": kind.filter() }, { "$project": { "n": 1 } }] }),
    };
    keys["collection"] = if *source == Source::View { "rows" } else { "in" }.into();
    keys["limit"] = random.u8(1..12).into();
    keys
}

fn cases() -> impl Iterator<Item = (Kind, u64)> {
    let seeds = std::env::var("ECLUSA_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    Kind::ALL.into_iter().flat_map(move |kind| (0..seeds).map(move |seed| (kind, seed)))
}

/// One run of a process whose clock is wrong by up to a day.
fn collect_at_another_time(plant: &Plant, random: &mut Rng) -> Vec<Value> {
    plant.eclusa.move_clock(random.i64(-86_400..86_400));
    let mut command = plant.eclusa.command(&["collect", "app/c"]);
    let printed = Printed::of(plant.eclusa.with_movable_clock(&mut command), b"");
    printed.ok().lines().map(|line| line.parse().unwrap()).collect()
}

async fn start_over(plant: &Plant) {
    plant.collection("in").delete_many(doc! {}).await.unwrap();
    plant.runtime.reset_checkpoint_to("app/c", None, None).await.unwrap();
}

async fn check(plant: Plant, source: Source) {
    for (kind, seed) in cases() {
        let mut writers = Writers::new(source, kind, seed);
        let [with_wrong_clock, with_deletes] = [(); 2].map(|()| writers.random.usize(1..ROUNDS));
        let mut came = Vec::new();
        for round in 0..ROUNDS {
            if round == with_deletes {
                came.extend(plant.drain().await);
                writers.delete(&plant).await;
            }
            writers.insert(&plant).await;
            let mut keys = job(&mut writers);
            // Nobody needs an overlap, but one must do no harm.
            if seed % 2 == 1 && writers.random.bool() {
                keys["overlap"] =
                    if matches!(kind, Kind::Sequence) { json!(3) } else { json!("3s") };
            }
            plant.collector(keys).await;
            came.extend(match round == with_wrong_clock {
                true => collect_at_another_time(&plant, &mut writers.random),
                false => plant.collect().await,
            });
        }
        came.extend(plant.drain().await);
        came.extend(plant.collect().await);
        writers.rows.sort_unstable();
        assert_eq!(sorted(&came), writers.rows, "{kind:?} with the seed {seed}");
        start_over(&plant).await;
    }
}

/// An edit gives a document a number that no other has had. Its last number must come, and none twice.
async fn check_edits(plant: Plant, source: Source) {
    for (kind, seed) in cases() {
        let mut writers = Writers::new(source, kind, seed);
        let mut came = Vec::new();
        for _ in 0..ROUNDS {
            writers.insert(&plant).await;
            plant.collector(queue(job(&mut writers))).await;
            let some = doc! { "done": null, "_id": { "$mod": [3, writers.random.i32(0..3)] } };
            let source = plant.collection("in");
            let edit = source.update_many(some, doc! { "$inc": { "n": 1000 } });
            came.extend(plant.interrupted(async || drop(edit.await.unwrap())).await);
        }
        came.extend(plant.drain().await);
        came.extend(plant.collect().await);
        let came = sorted(&came);
        assert!(
            came.is_sorted_by(|one, next| one < next),
            "{kind:?} with the seed {seed}: {came:?}"
        );
        let lost = doc! { "$or": [{ "n": { "$nin": came } }, { "done": null }] };
        assert_eq!(plant.count("in", lost).await, 0, "{kind:?} with the seed {seed}");
        start_over(&plant).await;
    }
}

#[tokio::test]
async fn with_edits_before_the_mark() {
    check_edits(Plant::new().await, Source::Plain).await;
    check_edits(Plant::sharded().await, Source::Sharded).await;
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
