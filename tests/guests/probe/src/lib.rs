//! A plugin that shares no logic with the built-in one. The tests copy it at many versions.
//!
//! Its collector follows a counter `n` and emits text. The checkpoint's format is the
//! major version, and it reads those of earlier versions too. Its delivery records which
//! version wrote each payload, and its transformer splits arrays. A setting whose name ends
//! in `_in` gives the version in which it has a fault. In a version that ends in `-stateful`, the
//! transformer counts how often it has seen each payload.

use eclusa_sdk::bindings::eclusa::connector::extended_json::{from_bson, to_bson};
use eclusa_sdk::bson::{Document, doc, rawdoc};
use eclusa_sdk::serde_json::{Value, json};
use eclusa_sdk::{
    Checkpoint, Collector, Delivery, Job, Level, Manifest, Message, Problem, Reader, Run, Trait,
    Transformer, Verdict, Writes, look_up, state,
};

/// Overwritten in the compiled file.
static VERSION: &str = "0.0.0-version-slot";

fn version() -> &'static str {
    std::hint::black_box(VERSION).trim()
}

fn major() -> u32 {
    version().split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
}

fn is_stateful() -> bool {
    version().ends_with("-stateful")
}

/// Adds one to a key's count in the state, and returns the count.
fn count(key: &[u8]) -> u8 {
    let count = state::get(&[key.into()]).remove(0).map_or(0, |own| own[0]) + 1;
    state::put(key, &[count]);
    count
}

struct Probe(Job);

impl Probe {
    fn read(job: &Job) -> Result<Self, Problem> {
        if job.settings.text("refused_by")? == Some(version()) {
            return Err(Problem::new("config_invalid", "This version dislikes <b>the job</b>")
                .at("refused_by"));
        }
        Ok(Self(job.clone()))
    }

    /// Calls each import that the rest of this plugin does not.
    fn tour(&self, reader: &Reader, run: &Run) -> Result<(), Problem> {
        let query = Document::from_reader(&to_bson(r#"{"pipeline": [{"$count": "n"}]}"#)?[..])?;
        let cursor = reader.aggregate(&self.0.collection, &query)?;
        for (document, source) in cursor.next_batch()?.iter().flat_map(|batch| batch.documents()) {
            run.emit(&from_bson(document.as_bytes(), true)?, &[source]);
        }
        if let Ok(stream) = reader.watch(&self.0.collection, &doc! {}) {
            let has_events = stream.next_events()?.is_some();
            run.emit(&format!("{}\n", json!([has_events, stream.token()?.len()])), &[]);
        }
        eclusa_sdk::log(Level::Debug, &format!("{:?} {:?}", run.parameters(), run.start()));
        run.warn(Problem::new("tour", reader.now()?.to_string()));
        Ok(())
    }

    /// Adds each document to the count of its field's value in the keyed state, and emits all counts.
    fn tally(&self, field: &str, reader: &Reader, run: &Run) -> Result<(), Problem> {
        let cursor = reader.find(&self.0.collection, &doc! {})?;
        for (document, _) in cursor.next_batch()?.iter().flat_map(|batch| batch.documents()) {
            count(document.get_str(field)?.as_bytes());
        }
        for (key, count) in state::scan(&[]) {
            run.emit(&format!("{}\n", json!([String::from_utf8_lossy(&key), count[0]])), &[]);
        }
        run.commit(None, None)
    }

    fn has(&self, fault: &str) -> bool {
        self.0.settings.get(fault).is_some_and(|own| own == version())
    }

    fn maybe_trap(&self, payload: &str) -> Result<(), Problem> {
        assert!(!self.has("traps_in"), "version {} is broken", version());
        assert!(!payload.contains("poison"), "this payload is poison");
        if self.has("sleeps_in") {
            std::thread::sleep(std::time::Duration::from_secs(3600));
        }
        if self.has(if payload.contains("fine") { "dislikes_fine_in" } else { "rejects_in" }) {
            return Err(Problem::new("unwanted", "This version is fussy").with("trapped", true));
        }
        Ok(())
    }

    /// Sets a payload's fields in the document whose `_id` is its `k`.
    fn upsert(&self, mut fields: Document, writes: &mut Writes) -> Result<(), Problem> {
        let key = doc! { "_id": fields.remove("k") };
        if let Some(value) =
            fields.get_i32("v").ok().filter(|own| self.has("skews_in") && own % 7 == 0)
        {
            fields.insert("v", value + 1);
        }
        // Version 2 has renamed this setting.
        let name = if major() < 2 { "offset" } else { "bias" };
        if let Some((value, offset)) =
            fields.get_i32("v").ok().zip(self.0.settings.integer(name, 0..=1000)?)
        {
            fields.insert("v", value + offset as i32);
        }
        if let Some(collection) = self.0.settings.text("looks_up")? {
            let found = look_up(collection, [&key])?.concat();
            fields.insert("name", found.first().and_then(|found| found.get("name")));
        }
        writes.upsert(key, doc! { "$set": fields })
    }
}

impl Collector for Probe {
    fn new(job: &Job, _: &mut Verdict) -> Result<Self, Problem> {
        Self::read(job)
    }

    fn collect(self, reader: &Reader, run: &Run) -> Result<(), Problem> {
        self.maybe_trap("")?;
        if self.0.settings.get("tour").is_some() {
            return self.tour(reader, run);
        }
        if let Some(field) = self.0.settings.text("tallies")? {
            return self.tally(field, reader, run);
        }
        let stored = run
            .checkpoint("n")
            .and_then(|stored| String::from_utf8(stored.state).ok()?.parse().ok());
        let mut last: i32 = stored.unwrap_or(-1);
        for recalled in run.recalled()? {
            run.emit(&format!("\"number {}\"\n", recalled.key.get_i32("_id")?), &[]);
        }
        let query = doc! { "filter": { "n": { "$gt": last } }, "sort": { "n": 1 }, "limit": 100 };
        let cursor = reader.find(&self.0.collection, &query)?;
        while let Some(batch) = cursor.next_batch()? {
            for (document, _) in batch.documents() {
                last = document.get_i32("n")?;
                if self.has("sets_aside_in") {
                    let problem = Problem::new("unwanted", "This version is fussy");
                    run.set_aside(&rawdoc! { "_id": last }, &rawdoc! {}, problem);
                    continue;
                }
                let shown = last + i32::from(self.has("skews_in"));
                run.emit(&format!("\"number {shown}\"\n"), &[]);
            }
            run.commit(
                Some(&Checkpoint { format: major(), state: last.to_string().into() }),
                None,
            )?;
            run.more();
        }
        Ok(())
    }
}

impl Delivery for Probe {
    fn new(job: &Job, _: &mut Verdict) -> Result<Self, Problem> {
        Self::read(job)
    }

    fn deliver(&mut self, message: Message, writes: &mut Writes) -> Result<(), Problem> {
        self.maybe_trap(message.payload)?;
        if self.0.settings.get("keyed").is_some() {
            return self.upsert(message.document()?, writes);
        }
        writes.insert(&rawdoc! { "payload": message.payload, "by": version() });
        Ok(())
    }
}

impl Transformer for Probe {
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        if is_stateful() {
            verdict.promise(Trait::Stateful);
        }
        Self::read(job)
    }

    fn prepare(&mut self, _: impl Iterator<Item = Value>) -> Result<(), Problem> {
        if self.has("forgets_in") {
            state::clear();
        }
        Ok(())
    }

    fn transform(&mut self, payload: Value) -> Result<Vec<Value>, Problem> {
        self.maybe_trap(&payload.to_string())?;
        if is_stateful() {
            return Ok(vec![json!({ "n": count(payload.to_string().as_bytes()) })]);
        }
        match payload {
            Value::Array(mut items) => {
                items.retain(|item| item.is_object() || !self.has("weeds_in"));
                if self.has("stamps_in") {
                    items.iter_mut().for_each(|item| *item = json!({ "was": item }));
                }
                Ok(items)
            }
            _ => {
                Err(Problem::new("not_a_list", "The payload is not an array")
                    .hint("Send an array."))
            }
        }
    }
}

fn manifest() -> Manifest {
    let schema =
        json!({ "properties": { "refused_by": { "type": "string", "title": "Refused by" } } });
    Manifest::new("probe", version())
        .checkpoint_formats(&Vec::from_iter(1..=major()))
        .schema("delivery", schema)
}

eclusa_sdk::plugin!(manifest(), collector = Probe, delivery = Probe, transformer = Probe,);
