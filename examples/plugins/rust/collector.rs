//! A collector that gives an alarm when a tag's value rises above a threshold, and a clearance when
//! it falls back. The readings must be numbered in order, in `n`.

use eclusa_sdk::bson::doc;
use eclusa_sdk::json::{Format, Lines};
use eclusa_sdk::serde_json::{self, Value, json};
use eclusa_sdk::{Checkpoint, Collector, Job, Manifest, Problem, Reader, Run, Verdict};

const FORMAT: u32 = 1;
const PAGE: i64 = 1000;

struct Alarms {
    collection: String,
    above: f64,
}

impl Collector for Alarms {
    fn new(job: &Job, _: &mut Verdict) -> Result<Self, Problem> {
        match job.settings.get("above").and_then(Value::as_f64) {
            Some(above) => Ok(Self { collection: job.collection.clone(), above }),
            None => Err(Problem::new("config_invalid", "Expected a number").at("above")),
        }
    }

    fn collect(self, reader: &Reader, run: &Run) -> Result<(), Problem> {
        let state = run.checkpoint("n").map_or(Value::Null, |stored| parse(&stored.state));
        let mut last = state["last"].as_i64().unwrap_or(-1);
        let mut raised = state["raised"].as_array().cloned().unwrap_or_default();

        let query = doc! { "filter": { "n": { "$gt": last } }, "sort": { "n": 1 }, "limit": PAGE };
        let cursor = reader.find(&self.collection, &query)?;
        let mut readings = Lines::new(Format::Simple);
        while let Some(batch) = cursor.next_batch()? {
            batch.documents().try_for_each(|(document, _)| readings.push(document))?;
        }
        let mut count = 0;
        for reading in readings.as_str()?.lines().map(|line| parse(line.as_bytes())) {
            let tag = &reading["tag"];
            let value = &reading["value"];
            let alarm = value.as_f64().is_some_and(|value| value > self.above);
            if alarm != raised.contains(tag) {
                raised.retain(|other| other != tag);
                raised.extend(alarm.then(|| tag.clone()));
                run.emit(
                    &format!("{}\n", json!({ "tag": tag, "value": value, "alarm": alarm })),
                    &[],
                );
            }
            last = reading["n"].as_i64().unwrap_or(last);
            count += 1;
        }
        let state = json!({ "last": last, "raised": raised }).to_string().into();
        run.commit(Some(&Checkpoint { format: FORMAT, state }), None)?;
        if count == PAGE {
            run.more();
        }
        Ok(())
    }
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

eclusa_sdk::plugin!(
    Manifest::new("example", env!("CARGO_PKG_VERSION")).checkpoint_formats(&[FORMAT]),
    collector = Alarms,
);
