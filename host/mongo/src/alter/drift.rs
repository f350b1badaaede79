//! How a collection differs from its definition, as the steps that would make it match.

use bson::{Bson, Document, doc};
use eclusa_core::key::are_equal;
use eclusa_guard::alteration::{Definition, INDEX_OPTIONS};

use crate::catalog::CatalogEntry;
use crate::{Database, Failure, Original, Target};

const VIEW: [&str; 3] = ["viewOn", "pipeline", "collation"];

/// The options of an index that are flags. An older index may have numbers there.
const FLAGS: [&str; 3] = ["unique", "sparse", "hidden"];

#[derive(Debug, PartialEq)]
pub enum Step {
    Create(Document),
    /// The option that differs, and the arguments of `collMod`.
    Modify(&'static str, Document),
    /// A user with the role `readWrite` may drop and create a view, but may not modify one.
    ReplaceView(Document),
    DropIndex(String),
    CreateIndex(Document),
    /// This part differs, and only dropping the collection could change it.
    Conflict(String),
}

impl Step {
    /// The path of what differs, such as `indexes.email_1`. It is empty for a missing collection.
    pub fn part(&self) -> String {
        match self {
            Self::Create(_) => String::new(),
            Self::Modify(option, _) => format!("options.{option}"),
            Self::ReplaceView(_) => "options.pipeline".into(),
            Self::DropIndex(name) => format!("indexes.{name}"),
            Self::CreateIndex(index) => format!("indexes.{}", name(index)),
            Self::Conflict(part) => part.clone(),
        }
    }

    pub(super) fn index(&self) -> Option<&Document> {
        if let Self::CreateIndex(index) = self { Some(index) } else { None }
    }
}

impl Database {
    /// The steps that would make the target match the definition. There are none if it does.
    pub async fn steps_to(
        &self,
        target: &Target<'_>,
        original: &Original,
        definition: &Definition,
    ) -> Result<Vec<Step>, Failure> {
        let mut options = definition.options.clone();
        // The source may hold documents that are older than its validator.
        if options.contains_key("validator") && !target.bypasses_validation {
            options.insert("validationAction", "warn");
        }
        let Some(entry) = self.entry(target.collection).await? else {
            return Ok(vec![Step::Create(options)]);
        };
        let is_shared = original.origin.is_some();
        let mut steps = option_steps(&options, &entry, is_shared);
        if let Some(wanted) = definition.indexes.as_ref().filter(|_| entry.kind == "collection") {
            let found = self.index_specifications(target.collection).await?;
            steps.extend(index_steps(wanted, &found, is_shared, |name| original.has_made(name)));
        }
        Ok(steps)
    }

    pub async fn entry(&self, collection: &str) -> Result<Option<CatalogEntry>, Failure> {
        Ok(self.entries(doc! { "name": collection }).await?.pop())
    }
}

fn option_steps(wanted: &Document, entry: &CatalogEntry, is_shared: bool) -> Vec<Step> {
    let found = &entry.options;
    let differs = |names: &[&str]| !are_equal(&pick(wanted, names), &pick(found, names));
    match (wanted.contains_key("viewOn"), entry.kind.as_str()) {
        (true, "view") => {
            return Vec::from_iter(differs(&VIEW).then(|| Step::ReplaceView(wanted.clone())));
        }
        (false, "collection") => {}
        _ => return vec![Step::Conflict("type".into())],
    }
    let is_clustered = |options: &Document| options.contains_key("clusteredIndex");
    let conflicts = [
        ("collation", differs(&["collation"])),
        ("capped", is_set(wanted, "capped") != is_set(found, "capped")),
        ("clusteredIndex", !is_shared && is_clustered(wanted) != is_clustered(found)),
    ];
    let conflicts = conflicts.into_iter().filter(|(_, differs)| *differs);
    let mut steps =
        Vec::from_iter(conflicts.map(|(name, _)| Step::Conflict(format!("options.{name}"))));
    if !is_shared && !are_equal(&validation(wanted), &validation(found)) {
        steps.push(Step::Modify("validator", validation(wanted)));
    }
    if is_set(wanted, "capped") && is_set(found, "capped") {
        // Setting no limit on the count would leave an option `max` that the source lacks.
        let present = caps(found);
        let changed = caps(wanted).into_iter().filter(|(cap, to)| present.get(cap) != Some(to));
        let changed = Document::from_iter(changed);
        steps.extend((!changed.is_empty()).then_some(Step::Modify("size", changed)));
    }
    steps
}

/// The options of validation, with their defaults.
fn validation(options: &Document) -> Document {
    let mut all =
        doc! { "validator": {}, "validationLevel": "strict", "validationAction": "error" };
    if options.get_document("validator").is_ok_and(|rules| !rules.is_empty()) {
        all.extend(pick(options, &["validator", "validationLevel", "validationAction"]));
    }
    all
}

/// The limits of a capped collection, as `collMod` takes them. A count of 0 is no limit.
fn caps(options: &Document) -> Document {
    let count = options.get("max").and_then(number).filter(|count| *count < i32::MAX.into());
    doc! { "cappedSize": options.get("size").and_then(number), "cappedMax": count.unwrap_or(0) }
}

fn index_steps(
    wanted: &[Document],
    found: &[Document],
    is_shared: bool,
    has_made: impl Fn(&str) -> bool,
) -> Vec<Step> {
    // In a shared collection, another origin may need any index that is not unique.
    let may_drop =
        |index: &Document| has_made(name(index)) && (!is_shared || is_set(index, "unique"));
    let is_same = |a: &Document, b: &Document| are_equal(&substance(a), &substance(b));
    let is_obsolete =
        |index: &&Document| match wanted.iter().find(|other| name(other) == name(index)) {
            Some(namesake) => !is_same(namesake, index) && (!is_shared || may_drop(index)),
            None => may_drop(index),
        };
    let (obsolete, kept): (Vec<_>, Vec<_>) = found.iter().partition(is_obsolete);
    let missing = wanted.iter().filter(|index| !kept.iter().any(|other| is_same(index, other)));
    let drops = obsolete.into_iter().map(|index| Step::DropIndex(name(index).into()));
    drops.chain(missing.cloned().map(Step::CreateIndex)).collect()
}

/// What an index does, whatever its name and the spelling of its options.
fn substance(index: &Document) -> Document {
    let names = INDEX_OPTIONS.into_iter().chain(["expireAfterSeconds"]);
    let options = names.filter_map(|option| match (option, index.get(option)?) {
        ("name", _) => None,
        ("collation", collation) if *collation == doc! { "locale": "simple" }.into() => None,
        _ if FLAGS.contains(&option) => is_set(index, option).then(|| (option.into(), true.into())),
        (_, value) => Some((option.into(), value.clone())),
    });
    options.collect()
}

fn name(index: &Document) -> &str {
    index.get_str("name").unwrap_or_default()
}

pub(super) fn is_set(options: &Document, flag: &str) -> bool {
    options.get(flag).is_some_and(|value| *value != false.into() && number(value) != Some(0))
}

fn number(value: &Bson) -> Option<i64> {
    let whole = value.as_i64().or(value.as_i32().map(Into::into));
    whole.or(value.as_f64().map(|number| number as i64))
}

fn pick(options: &Document, names: &[&str]) -> Document {
    names.iter().filter_map(|name| Some((name.to_string(), options.get(name)?.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_indexes_that_the_mirror_has_made_are_dropped() {
        let index = |name: &str, path: &str| doc! { "name": name, "key": { path: 1 } };
        let found = [index("ours", "a"), index("theirs", "b"), index("renamed", "c")];
        let steps = index_steps(&[index("new", "c")], &found, false, |name| name != "theirs");
        let [ours, renamed] = ["ours", "renamed"].map(|name| Step::DropIndex(name.into()));
        assert_eq!(steps, [ours, renamed, Step::CreateIndex(index("new", "c"))]);
    }

    #[test]
    fn an_index_is_the_same_in_another_spelling_but_not_with_an_expiry() {
        let wanted = [
            doc! { "name": "i", "key": { "a": 1 }, "unique": true, "collation": { "locale": "simple" } },
        ];
        let mut found =
            doc! { "v": 2, "unique": 1.0, "key": { "a": 1.0 }, "name": "i", "sparse": false };
        assert_eq!(index_steps(&wanted, &[found.clone()], false, |_| false), []);
        found.insert("expireAfterSeconds", 5);
        assert_eq!(index_steps(&wanted, &[found], false, |_| false).len(), 2);
    }
}
