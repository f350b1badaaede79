//! The interface `extended-json`, for guests whose language has no BSON library.

use bson::{Bson, Document};
use eclusa_config::parse_object;
use eclusa_core::{Result, extended_json};

use crate::call::{Answer, Call};
use crate::wit;

/// A parsed value takes up to this many times the bytes of its text.
pub(crate) const PARSE_COST: usize = 16;

impl Call {
    /// Converts one document at a time, within the call's memory and wall time.
    async fn convert<T>(
        &mut self,
        bytes: usize,
        convert: impl FnOnce() -> Result<T>,
    ) -> Result<Result<T>> {
        self.meter.hold(bytes * PARSE_COST).await?;
        let converted = convert();
        self.meter.release(bytes * PARSE_COST);
        tokio::task::consume_budget().await;
        Ok(converted)
    }
}

impl wit::extended_json::Host for Call {
    async fn to_bson(&mut self, objects: String) -> Answer<Vec<u8>> {
        let mut documents = Vec::new();
        for line in objects.lines() {
            match self.convert(line.len(), || to_bson(line)).await? {
                Ok(document) => documents.extend(document),
                failed => return Ok(self.lower(failed)),
            }
        }
        Ok(Ok(documents))
    }

    async fn from_bson(&mut self, documents: Vec<u8>, canonical: bool) -> Answer<String> {
        let mut lines = String::new();
        for document in eclusa_guard::split(&documents) {
            let bytes = document.as_ref().map_or(0, |document| document.as_bytes().len());
            match self.convert(bytes, || from_bson(document?, canonical)).await? {
                Ok(line) => lines.extend([&line, "\n"]),
                failed => return Ok(self.lower(failed)),
            }
        }
        Ok(Ok(lines))
    }
}

/// Parses as strictly as a configuration: a repeated key or a rounded integer is an error.
fn to_bson(line: &str) -> Result<Vec<u8>> {
    let object = parse_object(line)
        .map_err(|problem| extended_json::invalid(problem.message(Default::default())))?;
    extended_json::to_bson(object)
}

fn from_bson(document: &bson::RawDocument, canonical: bool) -> Result<String> {
    eclusa_guard::data(document)?;
    let document = Bson::from(Document::try_from(document).map_err(eclusa_guard::Violation::from)?);
    let json =
        if canonical { document.into_canonical_extjson() } else { document.into_relaxed_extjson() };
    Ok(json.to_string())
}
