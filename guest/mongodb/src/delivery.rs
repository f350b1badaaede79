//! The delivery: each message becomes a document, and each document a write.

mod builder;
mod document_template;
mod keyed;
mod late;
mod merge;
mod mirror;
mod version;

use eclusa_sdk::bson::DateTime;
use eclusa_sdk::{Job, Message, Problem, Trait, Verdict, Writes, json, problem, serde_json};

use self::builder::DocumentBuilder;
use self::keyed::{Keyed, WriteKind};
use crate::{promise_each, shape};

pub(crate) struct Delivery {
    mode: Mode,
    builder: DocumentBuilder,
}

enum Mode {
    Insert,
    InsertMany,
    Keyed(Keyed),
    Mirror,
}

const MODES: [&str; 7] =
    ["insert", "insert-many", "upsert", "update", "replace", "delete", "mirror"];

impl eclusa_sdk::Delivery for Delivery {
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        let settings = &job.settings;
        let keys = settings.names("keys")?;
        let builder = DocumentBuilder::new(job, &keys, verdict)?;
        let name = settings.choice("mode", &MODES.map(|mode| (mode, mode)))?.unwrap_or("insert");
        let is_deep = settings.choice("merge", &[("shallow", false), ("deep", true)])?;
        let is_deep = is_deep.unwrap_or(false);
        if is_deep && !matches!(name, "upsert" | "update") {
            return Err(problem!("config_invalid-merge").at("merge"));
        }
        if settings.get("newer_field").is_some() && !matches!(name, "upsert" | "update" | "replace")
        {
            return Err(problem!("config_invalid-newer_mode").at("newer_field"));
        }
        let coalesces = settings.flag("coalesce")?.unwrap_or(false);
        if coalesces && matches!(name, "insert" | "insert-many") {
            return Err(problem!("config_invalid-coalesce").at("coalesce"));
        }
        let must_match = settings.choice("on_no_match", &[("ignore", false), ("fail", true)])?;
        let must_match = must_match.unwrap_or(false);
        if must_match && !matches!(name, "update" | "delete") {
            return Err(problem!("config_invalid-no_match").at("on_no_match"));
        }
        if !keys.is_empty() && matches!(name, "insert" | "insert-many" | "mirror") {
            verdict.warn(problem!("setting_ignored-keys", mode = name).at("keys"));
        }

        let mut keyed =
            |kind| Keyed::new(job, &keys, kind, must_match, &builder, verdict).map(Mode::Keyed);
        let (mode, actions): (_, &[_]) = match name {
            "insert" => (Mode::Insert, &["insert"]),
            "insert-many" => (Mode::InsertMany, &["insert"]),
            "upsert" => {
                (keyed(WriteKind::Merge { creates: true, is_deep })?, &["update", "insert"])
            }
            "update" => (keyed(WriteKind::Merge { creates: false, is_deep })?, &["update"]),
            "replace" => (keyed(WriteKind::Replace)?, &["update", "insert"]),
            "delete" => (keyed(WriteKind::Delete)?, &["remove"]),
            "mirror" => (Mode::Mirror, &["update", "insert", "remove"]),
            _ => unreachable!("every name in MODES has an arm"),
        };
        actions.iter().for_each(|action| verdict.needs_action(&job.collection, action));
        let is_plain = !builder.has_template();
        let mirrors = matches!(mode, Mode::Mirror);
        let traits = [
            (Trait::Unordered, matches!(mode, Mode::Insert | Mode::InsertMany)),
            (Trait::Objects, mirrors || is_plain && !matches!(mode, Mode::InsertMany)),
            (Trait::Verbatim, is_plain),
            (Trait::Typed, true),
            (Trait::Mirror, mirrors),
            (Trait::Coalesces, coalesces),
        ];
        promise_each(verdict, &traits);
        let (kind, keys, document) = match mode {
            Mode::Insert | Mode::InsertMany => ("insert", Vec::new(), builder.shape()),
            Mode::Keyed(_) => (name, keys, builder.shape()),
            Mode::Mirror => ("replace", vec!["_id".into()], mirror::shape(builder.shape())),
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
}

impl Delivery {
    fn write(&mut self, item: &str, now: DateTime, writes: &mut Writes) -> Result<(), Problem> {
        match &self.mode {
            Mode::Insert | Mode::InsertMany => writes.insert(&self.builder.document(item, now)?),
            Mode::Keyed(keyed) => keyed.write(&self.builder.document(item, now)?, writes)?,
            Mode::Mirror => mirror::apply(item, &mut self.builder, now, writes)?,
        }
        Ok(())
    }
}
