//! Compares the source's collections with the ledger, and decides what happens to each.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_sdk::bson::{Bson, DateTime, Document, doc};
use eclusa_sdk::{Problem, Reader};
use xxhash_rust::xxh3::xxh3_64;

use super::Mirroring;
use super::ledger::{Cleanup, Loss, Stage, Tracked};

/// A collection or a view, as the host lists it.
pub(super) struct Entry {
    pub(super) name: String,
    kind: String,
    pub(super) id: Option<String>,
    pub(super) options: Document,
    /// These are empty unless the details were asked for.
    pub(super) indexes: Vec<Bson>,
    count: i64,
    pub(super) key: Vec<String>,
}

/// What a listing calls for in one collection.
enum Action {
    Keep,
    Forget,
    Set(Stage),
    /// Sends the definition if it has changed.
    Check,
    Copy(Cleanup),
}

pub(super) fn entries(
    reader: &Reader,
    query: &Document,
) -> Result<BTreeMap<String, Entry>, Problem> {
    let read = |listed: Document| {
        let paths = listed.get_array("key").map(|paths| paths.iter().filter_map(Bson::as_str));
        let entry = Entry {
            name: listed.get_str("name")?.into(),
            kind: listed.get_str("kind")?.into(),
            id: listed.get_str("id").ok().map(Into::into),
            options: listed.get_document("options")?.clone(),
            indexes: listed.get_array("indexes").cloned().unwrap_or_default(),
            count: listed.get_i64("count").unwrap_or(0),
            key: paths.map_or(vec!["_id".into()], |paths| paths.map(Into::into).collect()),
        };
        Ok((entry.name.clone(), entry))
    };
    reader.collections(query)?.into_iter().map(read).collect()
}

impl Entry {
    pub(super) fn is_view(&self) -> bool {
        self.kind == "view"
    }

    pub(super) fn is_time_series(&self) -> bool {
        self.kind == "timeseries"
    }

    /// Whether this is what was copied. A view holds no data, so any view will do.
    pub(super) fn is(&self, tracked: &Tracked) -> bool {
        self.is_view() && tracked.is_view || self.id.is_some() && self.id == tracked.id
    }

    pub(super) fn tracked(&self, stage: Stage) -> Tracked {
        Tracked {
            stage,
            id: self.id.clone(),
            is_view: self.is_view(),
            is_capped: self.options.get_bool("capped").unwrap_or(false),
            options: digest(&self.options),
            indexes: digest(Bson::from(self.indexes.clone())),
        }
    }
}

fn digest(value: impl ToString) -> u64 {
    xxh3_64(value.to_string().as_bytes())
}

/// While a collection is followed, only the stream may stop it, since its last changes are still to
/// come. `is_lost` says that the stream has a gap.
fn decide(
    tracked: Option<&Tracked>,
    entry: Option<&Entry>,
    is_selected: bool,
    is_lost: bool,
) -> Action {
    let stage = tracked.map(|tracked| &tracked.stage);
    let is_same = entry.zip(tracked).is_some_and(|(entry, tracked)| entry.is(tracked));
    let waits_for_event = !is_lost && tracked.is_some_and(|tracked| !tracked.is_view);
    match (stage, entry) {
        (None | Some(Stage::Uncovered | Stage::Due(Cleanup::None | Cleanup::Drop)), None) => {
            Action::Forget
        }
        (Some(_), None) if !is_selected => Action::Set(Stage::Excluded),
        (None | Some(Stage::Uncovered), Some(_)) => Action::Copy(Cleanup::None),
        (Some(&Stage::Due(cleanup)), Some(_)) if is_same || cleanup != Cleanup::Prune => {
            Action::Copy(cleanup)
        }
        (Some(Stage::Following | Stage::Copying { .. }), _) if is_same && !is_lost => Action::Check,
        _ if is_same => Action::Copy(Cleanup::Prune),
        (Some(Stage::Stopped(_)), _) => Action::Keep,
        (Some(Stage::Following), _) if waits_for_event => Action::Keep,
        (_, Some(_)) => Action::Set(Stage::Stopped(Loss::Replaced)),
        (_, None) => Action::Set(Stage::Stopped(Loss::Dropped)),
    }
}

impl Mirroring<'_> {
    pub(super) fn list(&mut self, is_lost: bool) -> Result<(), Problem> {
        let listed = entries(self.reader, &doc! {})?;
        let polls = self.reader.server_info()?.lacks("schema-events") && self.needs_listing;
        let altered = std::mem::take(&mut self.altered);
        let known = self.ledger.all()?.clone();
        let mut wanted = BTreeMap::new();
        for name in BTreeSet::from_iter(listed.keys().chain(known.keys())) {
            let (tracked, entry) = (known.get(name), listed.get(name));
            let is_selected = self.collector.selection.contains(name);
            if is_selected && tracked.is_some_and(|it| it.stage == Stage::Due(Cleanup::Drop)) {
                self.messages.drop_collection(name)?;
            }
            let has_other_options =
                || tracked.map(|it| it.options) != entry.map(|it| digest(&it.options));
            match (decide(tracked, entry, is_selected, is_lost), entry) {
                (Action::Forget, _) => self.ledger.set(name, None),
                (Action::Set(stage), _) => self.ledger.set_stage(name, stage),
                (Action::Copy(_), Some(entry)) if entry.is_time_series() => {
                    self.ledger.set(name, Some(entry.tracked(Stage::Uncovered)));
                }
                (Action::Copy(cleanup), _) => drop(wanted.insert(name, Some(cleanup))),
                (Action::Check, _) if polls || altered.contains(name) || has_other_options() => {
                    wanted.insert(name, None);
                }
                (Action::Check | Action::Keep, _) => {}
            }
        }
        let query = doc! { "names": Vec::from_iter(wanted.keys().copied()), "details": true };
        let mut detailed =
            if wanted.is_empty() { BTreeMap::new() } else { entries(self.reader, &query)? };
        for (name, cleanup) in wanted {
            // It may have been dropped or replaced between the two listings.
            let entry = detailed.remove(name).filter(|entry| entry.id == listed[name].id);
            match (entry, cleanup) {
                (Some(entry), Some(cleanup)) => {
                    self.begin_copy(&entry, cleanup)?;
                    self.described.insert(name.clone(), entry);
                }
                (Some(entry), None) => {
                    self.redefine(&entry, &known[name], altered.contains(name))?
                }
                (None, Some(_)) => self.ledger.set_stage(name, Stage::Stopped(Loss::Dropped)),
                (None, None) => {}
            }
        }
        self.progress.patterns.clone_from(&self.collector.patterns);
        self.progress.listed_at = DateTime::now().timestamp_millis();
        self.needs_listing = false;
        Ok(())
    }

    /// The indexes follow the documents, since an index is built faster than it is kept up.
    fn begin_copy(&mut self, entry: &Entry, cleanup: Cleanup) -> Result<(), Problem> {
        let mut tracked = entry.tracked(Stage::Following);
        // A capped collection is read in its natural order, which has no ranges to prune by.
        if tracked.is_capped && cleanup != Cleanup::Drop && self.ledger.get(&entry.name)?.is_some()
        {
            self.messages.drop_collection(&entry.name)?;
        }
        self.messages.define(entry, false)?;
        if !entry.is_view() {
            tracked.stage = Stage::Copying { after: None, prunes: cleanup == Cleanup::Prune };
            self.progress.expect(entry.count);
        }
        self.ledger.set(&entry.name, Some(tracked));
        Ok(())
    }

    /// An index that was dropped and made again looks the same, but the copy may have lost it meanwhile.
    fn redefine(
        &mut self,
        entry: &Entry,
        tracked: &Tracked,
        is_altered: bool,
    ) -> Result<(), Problem> {
        self.described.remove(&entry.name);
        let present = entry.tracked(tracked.stage.clone());
        if is_altered || present != *tracked {
            self.messages.define(entry, tracked.stage == Stage::Following)?;
            self.ledger.set(&entry.name, Some(present));
        }
        Ok(())
    }
}
