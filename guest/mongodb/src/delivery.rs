//! The delivery: each message becomes a document, and each document a write.

mod builder;
mod document_template;
mod keyed;
mod late;
mod merge;
mod mirror;
pub(crate) mod settings;
mod version;

use eclusa_sdk::bson::{DateTime, RawDocument};
use eclusa_sdk::{Job, Message, Problem, Trait, Verdict, Writes, json, problem, serde_json};

use self::builder::DocumentBuilder;
use self::keyed::{Keyed, WriteKind};
use self::settings::{Merge, NoMatch, Settings, WriteMode};
use crate::{promise_each, shape};

pub(crate) struct Delivery {
    mode: Mode,
    builder: DocumentBuilder,
}

enum Mode {
    Insert,
    InsertMany,
    Keyed(Keyed),
    Mirror(mirror::Mirror),
}

impl eclusa_sdk::Delivery for Delivery {
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        use WriteMode::{Delete, Insert, InsertMany, Mirror, Replace, Update, Upsert};

        let settings: Settings = job.settings.parse()?;
        let builder = DocumentBuilder::new(job, &settings, verdict)?;
        let mode = settings.mode;
        let is_deep = settings.merge == Merge::Deep;
        if is_deep && !matches!(mode, Upsert | Update) {
            return Err(problem!("config_invalid-merge").at("merge"));
        }
        if settings.newer_field.is_some() && !matches!(mode, Upsert | Update | Replace) {
            return Err(problem!("config_invalid-newer_mode").at("newer_field"));
        }
        if settings.coalesce && matches!(mode, Insert | InsertMany) {
            return Err(problem!("config_invalid-coalesce").at("coalesce"));
        }
        if settings.on_no_match == NoMatch::Fail && !matches!(mode, Update | Delete) {
            return Err(problem!("config_invalid-no_match").at("on_no_match"));
        }
        if settings.origin.is_some() && !matches!(mode, Mirror) {
            return Err(problem!("config_invalid-origin").at("origin"));
        }
        if !settings.keys.is_empty() && matches!(mode, Insert | InsertMany | Mirror) {
            verdict
                .warn(problem!("setting_ignored-keys", mode = serde_json::json!(mode)).at("keys"));
        }

        let mut keyed = |kind| Keyed::new(job, &settings, kind, &builder, verdict).map(Mode::Keyed);
        let (mode, actions): (_, &[_]) = match mode {
            Insert => (Mode::Insert, &["insert"]),
            InsertMany => (Mode::InsertMany, &["insert"]),
            Upsert => (keyed(WriteKind::Merge { creates: true, is_deep })?, &["update", "insert"]),
            Update => (keyed(WriteKind::Merge { creates: false, is_deep })?, &["update"]),
            Replace => (keyed(WriteKind::Replace)?, &["update", "insert"]),
            Delete => (keyed(WriteKind::Delete)?, &["remove"]),
            Mirror => {
                let mirror = mirror::Mirror::new(job, settings.origin.clone(), verdict);
                (Mode::Mirror(mirror), &["update", "insert", "remove"])
            }
        };
        actions.iter().for_each(|action| verdict.needs_action(&job.collection, action));
        let is_plain = !builder.has_template();
        let mirrors = matches!(mode, Mode::Mirror(_));
        let traits = [
            (Trait::Unordered, matches!(mode, Mode::Insert | Mode::InsertMany)),
            (Trait::Objects, mirrors || is_plain && !matches!(mode, Mode::InsertMany)),
            (Trait::Verbatim, is_plain),
            (Trait::Typed, true),
            (Trait::Bson, if mirrors { builder.is_verbatim() } else { is_plain }),
            (Trait::Mirror, mirrors),
            (Trait::Coalesces, settings.coalesce),
        ];
        promise_each(verdict, &traits);
        let (kind, keys, document) = match &mode {
            Mode::Insert | Mode::InsertMany => (Insert, Vec::new(), builder.shape()),
            Mode::Keyed(_) => (settings.mode, settings.keys.clone(), builder.shape()),
            Mode::Mirror(mirror) => (Replace, vec!["_id".into()], mirror.shape(builder.shape())),
        };
        let writes = serde_json::json!({ "kind": kind, "keys": keys, "document": document });
        shape::declare(verdict, "writes", writes);
        Ok(Self { mode, builder })
    }

    fn deliver(&mut self, message: Message, writes: &mut Writes) -> Result<(), Problem> {
        let Message { payload, now, .. } = message;
        let is_many = matches!(self.mode, Mode::InsertMany);
        let items =
            if is_many || !self.builder.has_template() { json::items(payload)? } else { None };
        match items {
            Some(items) if is_many => {
                for item in items {
                    self.write(item, now, writes).unwrap_or_else(|problem| writes.reject(problem));
                }
                Ok(())
            }
            Some(items) if items.iter().any(|item| item.starts_with('{')) => {
                Err(problem!("payload_not_object-array"))
            }
            _ => self.write(payload, now, writes),
        }
    }

    fn deliver_bson(
        &mut self,
        payload: &RawDocument,
        now: DateTime,
        writes: &mut Writes,
    ) -> Result<(), Problem> {
        match &self.mode {
            Mode::Insert | Mode::InsertMany => writes.insert(&self.builder.stamped(payload, now)?),
            Mode::Keyed(keyed) => keyed.write(&self.builder.stamped(payload, now)?, writes)?,
            Mode::Mirror(mirror) => mirror.apply_bson(payload, writes)?,
        }
        Ok(())
    }
}

impl Delivery {
    fn write(&mut self, item: &str, now: DateTime, writes: &mut Writes) -> Result<(), Problem> {
        match &self.mode {
            Mode::Insert => writes.insert(&self.builder.document(item, now)?),
            Mode::InsertMany => self.builder.each_document(item, now, |built| match built {
                Ok(document) => writes.insert(&document),
                Err(problem) => writes.reject(problem),
            })?,
            Mode::Keyed(keyed) => keyed.write(&self.builder.document(item, now)?, writes)?,
            Mode::Mirror(mirror) => mirror.apply(item, &mut self.builder, now, writes)?,
        }
        Ok(())
    }
}
