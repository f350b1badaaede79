use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::bindings::eclusa::connector::types;
use crate::{Job, Order, Problem};

/// A property of a job that the plugin promises, and that the host relies on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trait {
    /// The collector commits no checkpoint, so its runs may overlap.
    Stateless,
    /// The collector emits in descending order.
    NewestFirst,
    /// The delivery only inserts, so several batches may be written at once.
    Unordered,
    /// The delivery never lets a message overwrite a newer one.
    NewestWins,
    /// The collector waits on a change stream, so with `every` each run follows the last at once.
    Continuous,
    /// The collector answers a [`Rereading`](crate::Rereading), so it can be verified.
    Rereads,
    /// The collector's messages are `{operation, key, document}`, one for each change.
    Events,
    /// Some changes produce no message, so a copy that is built from the messages drifts.
    Partial,
    /// The documents that were there before the collector's first run give no message.
    Uncopied,
    /// The collector gives ObjectIds, dates and decimals as text.
    Untyped,
    /// The delivery accepts only objects, so each item of an array in a file is a message.
    Objects,
    /// The delivery stores each value of a payload unchanged.
    Verbatim,
    /// The delivery applies change events, so its collection holds only documents that the source
    /// has.
    Mirror,
    /// The collector emits exactly one source for each message, in the same order.
    Paired,
    /// Intermediate states of the delivery's documents are not needed, so the host may merge the
    /// writes of one key.
    Coalesces,
    /// The collector finds late documents through
    /// [`Reader::recent_writes`](crate::Reader::recent_writes).
    LooksBack,
    /// The collector uses the job's time zone.
    Zoned,
    /// The delivery stores the wrappers of Extended JSON as their types. The collector gives the
    /// [forms](crate::Run::forms) that its run asks for.
    Typed,
    /// The delivery, which must also be [`Typed`](Self::Typed), implements
    /// [`deliver_bson`](crate::Delivery::deliver_bson). The collector gives BSON when its run asks.
    Bson,
    /// The collector hands over all stored documents again if its last run lacked this trait, or
    /// lacked one of this run's [mirrors](crate::Run::mirrors).
    Copies,
    /// The job can be part of a [database mirror](crate::Job::mirror).
    Database,
    /// The transformer uses [`state`](crate::state), so it sees each message once and in order.
    Stateful,
}

/// A query on the job's collection that needs an index.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Lookup {
    /// The paths that it compares for equality.
    pub equal: Vec<String>,
    /// The paths that it sorts by, each with 1 or -1.
    pub sort: Map<String, Value>,
    /// The paths that it compares otherwise.
    pub range: Vec<String>,
    /// If true, the index must provide the sort or, without a sort, cover `equal`. If false, any
    /// index that helps is enough.
    pub whole: bool,
    /// Conditions that every result meets, each `{path: condition}` in Extended JSON. A partial
    /// index counts only if all its conditions are in this list.
    pub implies: Vec<Value>,
}

/// A plugin's warnings, promises and requirements for a valid job.
#[derive(Debug, Default)]
pub struct Verdict {
    warnings: Vec<Problem>,
    traits: Vec<Trait>,
    needs: Needs,
}

/// The host reads these fields by their names.
#[derive(Debug, Default, Serialize)]
struct Needs {
    indexes: Vec<Lookup>,
    types: BTreeMap<String, String>,
    actions: BTreeMap<String, Vec<String>>,
    features: BTreeSet<String>,
    lookups: BTreeMap<String, Vec<String>>,
    order: Option<Order>,
    parameters: BTreeMap<String, String>,
    #[serde(flatten)]
    declared: Map<String, Value>,
}

impl Verdict {
    /// Runs a role's constructor on a job, and returns the verdict.
    pub(crate) fn of<T>(
        job: &str,
        new: impl FnOnce(&Job, &mut Self) -> Result<T, Problem>,
    ) -> Result<types::Verdict, types::Problem> {
        let mut verdict = Self::default();
        new(&Job::parse(job)?, &mut verdict)?;
        Ok(verdict.into())
    }

    /// Warns whoever saves the job.
    pub fn warn(&mut self, warning: Problem) {
        self.warnings.push(warning);
    }

    /// Warns whoever saves the job. `eclusa doctor` also shows the warning.
    pub fn report(&mut self, finding: Problem) {
        self.warn(finding.with("severity", "finding"));
    }

    /// Refuses the job if it is new or edited. A saved job still runs, and `eclusa doctor` names
    /// it.
    pub fn refuse_new(&mut self, problem: Problem) {
        self.warn(problem.with("severity", "refusal"));
    }

    /// Declares the fields by which a delivery can compare the collector's
    /// [late](crate::Run::set_late) messages.
    pub fn orders_by(&mut self, order: Order) {
        self.needs.order = Some(order);
    }

    /// Says that the job reads a parameter only as `integer`, `double`, `date`, `hexadecimal` or
    /// `text`. All spellings of a value then share one checkpoint.
    pub fn reads_parameter(&mut self, name: &str, kind: &str) {
        self.needs.parameters.insert(name.to_owned(), kind.to_owned());
    }

    /// Declares a fact from which saving can say what an edit will do. The WIT package describes
    /// each `key`: `selection`, `post_collect`, `reads` and `writes`.
    pub fn declare(&mut self, key: &str, fact: Value) {
        self.needs.declared.insert(key.to_owned(), fact);
    }

    /// Makes a promise about the job.
    pub fn promise(&mut self, promise: Trait) {
        self.traits.push(promise);
    }

    /// Asks `eclusa doctor` to check that an index serves this query.
    pub fn needs_index(&mut self, lookup: Lookup) {
        self.needs.indexes.push(lookup);
    }

    /// Asks `eclusa doctor` to check that a watermark's field has the type with this alias, such as
    /// `date`.
    pub fn needs_type(&mut self, path: &str, alias: &str) {
        self.needs.types.insert(path.to_owned(), alias.to_owned());
    }

    /// Asks `eclusa doctor` to check that the user has a privilege action, such as `insert`, on a
    /// collection.
    pub fn needs_action(&mut self, collection: &str, action: &str) {
        self.needs.actions.entry(collection.to_owned()).or_default().push(action.to_owned());
    }

    /// Declares that the server must have a stage, an operator or another feature that the WIT
    /// package names. The host checks this when the job is saved, and in `eclusa doctor`.
    pub fn needs_feature(&mut self, name: &str) {
        self.needs.features.insert(name.to_owned());
    }

    /// Declares the paths by which the plugin will [`look_up`](crate::look_up) documents in a
    /// collection. Saving checks that the job allows the lookup, and `eclusa doctor` checks its
    /// index.
    pub fn needs_lookup(&mut self, collection: &str, paths: &[&str]) {
        let paths = paths.iter().map(|path| (*path).into()).collect();
        self.needs.lookups.insert(collection.to_owned(), paths);
    }

    /// The warnings so far.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }
}

impl From<Verdict> for types::Verdict {
    fn from(verdict: Verdict) -> Self {
        let name = |promise| match promise {
            Trait::Stateless => "stateless",
            Trait::NewestFirst => "newest-first",
            Trait::Unordered => "unordered",
            Trait::Coalesces => "coalesces",
            Trait::NewestWins => "newest-wins",
            Trait::Continuous => "continuous",
            Trait::Rereads => "rereads",
            Trait::Events => "events",
            Trait::Partial => "partial",
            Trait::Uncopied => "uncopied",
            Trait::Untyped => "untyped",
            Trait::Objects => "objects",
            Trait::Verbatim => "verbatim",
            Trait::Mirror => "mirror",
            Trait::Paired => "paired",
            Trait::LooksBack => "looks-back",
            Trait::Zoned => "zoned",
            Trait::Typed => "typed",
            Trait::Bson => "bson",
            Trait::Copies => "copies",
            Trait::Database => "database",
            Trait::Stateful => "stateful",
        };
        let Verdict { warnings, traits, needs } = verdict;
        Self {
            warnings: warnings.into_iter().map(Into::into).collect(),
            traits: traits.into_iter().map(name).map(Into::into).collect(),
            needs: json!(needs).to_string(),
        }
    }
}
