//! Times the SDK's conversions. The benchmark runs this one function as a guest and natively.

use std::hint::black_box;
use std::time::Instant;

use eclusa_sdk::bson::{RawDocumentBuf, doc};
use eclusa_sdk::json::{Encoder, Format, Lines, lines as lines_of};
use eclusa_sdk::{Collector, Job, Manifest, Problem, Reader, Run, Verdict};

/// The seconds taken to turn the documents into JSON, and their Extended JSON back into BSON.
pub fn time_conversions(documents: &[RawDocumentBuf]) -> Result<[f64; 2], Problem> {
    let mut lines = Lines::new(Format::Simple);
    let started = Instant::now();
    for batch in documents.chunks(1000) {
        batch.iter().try_for_each(|document| lines.push(document))?;
        black_box(lines.as_str()?);
        lines.clear();
    }
    let to_json = started.elapsed();

    let mut lines = Lines::new(Format::Extended);
    let mut encoder = Encoder::default();
    documents.iter().try_for_each(|document| lines.push(document))?;
    let text = lines.as_str()?;
    let started = Instant::now();
    for line in lines_of(text) {
        black_box(encoder.document(line)?);
    }
    Ok([to_json.as_secs_f64(), started.elapsed().as_secs_f64()])
}

struct Stopwatch(String);

impl Collector for Stopwatch {
    fn new(job: &Job, _: &mut Verdict) -> Result<Self, Problem> {
        Ok(Self(job.collection.clone()))
    }

    fn collect(self, reader: &Reader, run: &Run) -> Result<(), Problem> {
        let cursor = reader.find(&self.0, &doc! { "limit": 100_000 })?;
        let mut documents = Vec::new();
        while let Some(batch) = cursor.next_batch()? {
            documents.extend(batch.documents().map(|(document, _)| document.to_owned()));
        }
        run.emit(&format!("{:?}\n", time_conversions(&documents)?), &[]);
        Ok(())
    }
}

eclusa_sdk::plugin!(Manifest::new("stopwatch", "1.0.0"), collector = Stopwatch);
