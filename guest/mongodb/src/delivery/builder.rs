//! Builds the document to write from a payload: applies the template, converts the types, and adds
//! the time of writing.

use std::borrow::Cow;

use eclusa_sdk::bson::raw::CString;
use eclusa_sdk::bson::{DateTime, RawDocument, RawDocumentBuf};
use eclusa_sdk::json::{self, Encoder};
use eclusa_sdk::{Job, Problem, Verdict, problem};

use super::document_template::DocumentTemplate;
use super::keyed::is_plain_name;
use super::settings::Settings;
use crate::shape::{Origin, Shape, unchanged};

pub(super) struct DocumentBuilder {
    template: Option<DocumentTemplate>,
    timestamp_field: Option<CString>,
    encoder: Encoder,
}

impl DocumentBuilder {
    pub(super) fn new(
        job: &Job,
        settings: &Settings,
        verdict: &mut Verdict,
    ) -> Result<Self, Problem> {
        let timestamp_field = timestamp_field(settings)?;
        let template = settings.template.as_ref().map(|json| DocumentTemplate::new(&json.0, job));
        let template = template.transpose().map_err(|problem| problem.at("template"))?;
        if let Some(mistake) = template.as_ref().and_then(DocumentTemplate::mistake) {
            verdict.refuse_new(mistake.at("template"));
        }
        Ok(Self { template, timestamp_field, encoder: Encoder::default() })
    }

    pub(super) fn has_template(&self) -> bool {
        self.template.is_some()
    }

    /// Maps a path in the payload to the path of the same value in the document, if there is one.
    pub(super) fn destination_of(&self, path: &str) -> Option<String> {
        let found = match &self.template {
            Some(template) => template.destination_of(path)?,
            None => path.into(),
        };
        self.timestamp_field.as_ref().is_none_or(|stamp| stamp.as_str() != found).then_some(found)
    }

    /// How the document is made from the payload.
    pub(super) fn shape(&self) -> Shape {
        let mut shape = self.template.as_ref().map_or_else(unchanged, DocumentTemplate::shape);
        shape.extend(self.timestamp_field.iter().map(|field| (field.as_str().into(), Origin::New)));
        shape
    }

    /// Whether [`document`](Self::document) does no more than [`convert`](Self::convert).
    pub(super) fn is_verbatim(&self) -> bool {
        self.template.is_none() && self.timestamp_field.is_none()
    }

    pub(super) fn document(
        &mut self,
        payload: &str,
        now: DateTime,
    ) -> Result<Cow<'_, RawDocument>, Problem> {
        let json = match &mut self.template {
            Some(template) => template.apply(payload)?,
            None => payload,
        };
        encode(&mut self.encoder, json, self.timestamp_field.as_ref(), now)
    }

    /// As [`document`](Self::document), except that an array from the template gives a document for
    /// each item.
    pub(super) fn each_document(
        &mut self,
        payload: &str,
        now: DateTime,
        mut take: impl FnMut(Result<Cow<'_, RawDocument>, Problem>),
    ) -> Result<(), Problem> {
        let Some(template) = &mut self.template else {
            take(self.document(payload, now));
            return Ok(());
        };
        let json = template.apply(payload)?;
        for item in json::items(json)?.as_deref().unwrap_or(&[json]) {
            take(encode(&mut self.encoder, item, self.timestamp_field.as_ref(), now));
        }
        Ok(())
    }

    /// As [`document`](Self::document), for a payload that is BSON already. The job has no template.
    pub(super) fn stamped<'a>(
        &self,
        payload: &'a RawDocument,
        now: DateTime,
    ) -> Result<Cow<'a, RawDocument>, Problem> {
        with_time(payload, self.timestamp_field.as_ref(), now)
    }

    /// Converts JSON to BSON, without the template or the time of writing.
    pub(super) fn convert(&mut self, json: &str) -> Result<&RawDocument, Problem> {
        self.encoder.document(json)
    }
}

fn timestamp_field(settings: &Settings) -> Result<Option<CString>, Problem> {
    let Some(field) = settings.timestamp_field.as_deref() else { return Ok(None) };
    let is_key =
        field == "_id" || settings.keys.iter().any(|key| key.split('.').next() == Some(field));
    let name = CString::try_from(field).ok().filter(|_| is_plain_name(field) && !is_key);
    let invalid = || problem!("config_invalid-timestamp", name = field).at("timestamp_field");
    name.map(Some).ok_or_else(invalid)
}

fn encode<'a>(
    encoder: &'a mut Encoder,
    json: &str,
    timestamp_field: Option<&CString>,
    now: DateTime,
) -> Result<Cow<'a, RawDocument>, Problem> {
    with_time(encoder.document(json)?, timestamp_field, now)
}

fn with_time<'a>(
    document: &'a RawDocument,
    timestamp_field: Option<&CString>,
    now: DateTime,
) -> Result<Cow<'a, RawDocument>, Problem> {
    Ok(match timestamp_field {
        Some(field) => stamp(document, field, now)?.into(),
        None => document.into(),
    })
}

/// The document with `field` set to `now`, in place of any value that it had.
fn stamp(
    document: &RawDocument,
    field: &CString,
    now: DateTime,
) -> Result<RawDocumentBuf, Problem> {
    let mut stamped = RawDocumentBuf::new();
    if document.get(field.as_str())?.is_none() {
        stamped = document.to_owned();
    } else {
        for element in document {
            let (name, value) = element?;
            if name.as_str() != field.as_str() {
                stamped.append(name, value);
            }
        }
    }
    stamped.append(field, now);
    Ok(stamped)
}
