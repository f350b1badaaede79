//! A configuration as a flat list of items, and how two such lists differ.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_config::{Mirror, Section};
use eclusa_core::{JobName, Problem};
use eclusa_store::{Definitions, JobIds};
use semver::Version;
use serde::Serialize;
use serde_json::{Map, Value, json};

type Keys = Map<String, Value>;

/// What a change does to one connection, application, mirror or job.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ItemChange {
    /// `connection`, `application`, `mirror`, `collector`, `delivery` or `webhook`.
    pub kind: &'static str,
    /// The item's name. For a job, it is `application/job`.
    pub name: String,
    /// `added`, `changed`, `renamed` or `removed`.
    pub change: &'static str,
    /// For a renamed item, the name that it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_name: Option<String>,
    /// For a changed or renamed item, the keys that differ.
    pub keys: Vec<String>,
    /// The values that those keys had. A secret has none.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[cfg_attr(feature = "utoipa", schema(value_type = HashMap<String, Value>))]
    pub before: Map<String, Value>,
    /// The values that they have now.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[cfg_attr(feature = "utoipa", schema(value_type = HashMap<String, Value>))]
    pub after: Map<String, Value>,
    /// The consequences. Those that stop a job, or may lose or repeat data, are also in the save's
    /// warnings.
    pub consequences: Vec<Problem>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Connection,
    Application,
    Mirror,
    Job(Section),
}

/// The items by kind and identity. A job's identity is its id, so a renamed job is the same item.
#[derive(Default)]
pub(crate) struct Outline(BTreeMap<(Kind, String), Item>);

pub(crate) struct Item {
    pub(crate) name: String,
    /// An application's keys exclude its jobs.
    pub(crate) keys: Keys,
}

/// One item in two outlines.
#[derive(Clone, Copy)]
pub(crate) struct Pair<'a> {
    pub(crate) kind: Kind,
    pub(crate) old: Option<&'a Item>,
    pub(crate) new: Option<&'a Item>,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Connection => "connection",
            Self::Application => "application",
            Self::Mirror => "mirror",
            Self::Job(section) => section.noun(),
        }
    }
}

impl Outline {
    pub(crate) fn of(all: &Definitions) -> Self {
        let mut outline = Self::default();
        for (name, row) in &all.connections {
            outline.insert(Kind::Connection, name, name, &row.definition);
        }
        for (name, row) in &all.applications {
            outline.add_application(name, &row.definition, &row.ids);
        }
        outline
    }

    pub(crate) fn add_application(&mut self, name: &str, definition: &Value, ids: &JobIds) {
        if Mirror::is(definition) {
            return self.insert(Kind::Mirror, name, name, &Mirror::written(definition.clone()));
        }
        let is_own = |(key, _): &(&String, _)| Section::ALL.iter().all(|jobs| jobs.key() != *key);
        let keys = definition.as_object().into_iter().flatten().filter(is_own);
        let keys = keys.map(|(key, value)| (key.clone(), value.clone())).collect();
        self.0.insert((Kind::Application, name.into()), Item { name: name.into(), keys });
        for section in Section::ALL {
            for (job, definition) in definition[section.key()].as_object().into_iter().flatten() {
                let job = JobName::new(name, job);
                let id = ids.queue(section.role(), &job).id;
                self.insert(Kind::Job(section), &id.to_string(), &job.to_string(), definition);
            }
        }
    }

    /// Shows the versions that an application uses, in the place of those that it asks for.
    pub(crate) fn set_versions(&mut self, name: &str, versions: &BTreeMap<String, Version>) {
        for kind in [Kind::Application, Kind::Mirror] {
            if let Some(item) = self.0.get_mut(&(kind, name.into())) {
                item.keys.insert("versions".into(), json!(versions));
            }
        }
    }

    /// Makes an application the same item as the one that has the name `to` in another outline.
    pub(crate) fn identify(&mut self, name: &str, to: &str) {
        for kind in [Kind::Application, Kind::Mirror] {
            let item = self.0.remove(&(kind, name.into()));
            self.0.extend(item.map(|item| ((kind, to.into()), item)));
        }
    }

    /// Every item of this outline and of a newer one, by kind and name.
    pub(crate) fn pairs<'a>(&'a self, new: &'a Self) -> Vec<Pair<'a>> {
        let all = BTreeSet::from_iter(self.0.keys().chain(new.0.keys())).into_iter();
        let pair =
            |key: &(Kind, _)| Pair { kind: key.0, old: self.0.get(key), new: new.0.get(key) };
        let mut pairs = Vec::from_iter(all.map(pair));
        pairs.sort_by_key(|pair| (pair.kind, pair.name()));
        pairs
    }

    fn insert(&mut self, kind: Kind, identity: &str, name: &str, definition: &Value) {
        let keys = definition.as_object().cloned().unwrap_or_default();
        self.0.insert((kind, identity.into()), Item { name: name.into(), keys });
    }
}

impl<'a> Pair<'a> {
    pub(crate) fn name(self) -> &'a str {
        self.new.or(self.old).map_or("", |item| &item.name)
    }

    /// `None` if the item is the same. `secrets` are the keys of its secrets that have changed.
    pub(crate) fn change(self, secrets: &[String]) -> Option<ItemChange> {
        let mut change = ItemChange {
            kind: self.kind.name(),
            name: self.name().into(),
            change: if self.old.is_none() { "added" } else { "removed" },
            former_name: None,
            keys: Vec::new(),
            before: Keys::new(),
            after: Keys::new(),
            consequences: Vec::new(),
        };
        let Some((old, new)) = self.old.zip(self.new) else { return Some(change) };
        // The jobs of a renamed application keep their own names.
        let own_name = |item: &'a Item| item.name.rsplit('/').next();
        change.former_name = (own_name(old) != own_name(new)).then(|| old.name.clone());
        change.change = if change.former_name.is_some() { "renamed" } else { "changed" };
        let keys = differing(&old.keys, &new.keys);
        [change.before, change.after] = [old, new].map(|item| {
            keys.iter().filter_map(|key| Some((key.clone(), item.keys.get(key)?.clone()))).collect()
        });
        change.keys = [&keys, secrets].concat();
        (change.former_name.is_some() || !change.keys.is_empty()).then_some(change)
    }
}

/// The keys whose values differ. Values are compared as text, since key order matters in a sort.
fn differing(old: &Keys, new: &Keys) -> Vec<String> {
    let text =
        |keys: &Keys, key| keys.get(key).filter(|value| !value.is_null()).map(Value::to_string);
    let all = new.keys().chain(old.keys().filter(|key| !new.contains_key(*key)));
    all.filter(|key| text(old, *key) != text(new, *key)).cloned().collect()
}
