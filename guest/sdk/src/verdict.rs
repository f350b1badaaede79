use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::bindings::eclusa::connector::types;
use crate::{Job, Order, Problem};

/// A promise about a job that lets the host do better.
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
    /// Some changes give no message, so a copy that is made of them drifts.
    Partial,
    /// The documents that were there before the collector's first run give no message.
    Uncopied,
    /// The collector gives ObjectIds, dates and decimals as text.
    Untyped,
    /// The delivery takes objects alone, so each item of an array in a file is a message.
    Objects,
    /// The delivery takes each value of a payload as it comes.
    Verbatim,
    /// The delivery applies events, so that its collection holds no more than their source does.
    Mirror,
    /// The collector gives each message with its one source, in the same order.
    Paired,
    /// Nobody needs each state of the delivery's documents, so the host may merge the writes of one key.
    Coalesces,
    /// The collector finds late documents through [`Reader::recent_writes`](crate::Reader::recent_writes).
    LooksBack,
    /// The collector uses the job's time zone.
    Zoned,
    /// The delivery stores the wrappers of Extended JSON as their types. The collector gives the
    /// [forms](crate::Run::forms) that its run asks for.
    Typed,
}

/// A query on the job's collection that wants an index.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Lookup {
    /// The paths that it compares for equality.
    pub equal: Vec<String>,
    /// The paths that it sorts by, each with 1 or -1.
    pub sort: Map<String, Value>,
    /// The paths that it compares otherwise.
    pub range: Vec<String>,
    /// The index must give the sort or, where there is none, cover `equal`. Otherwise any that
    /// helps will do.
    pub whole: bool,
    /// Conditions that every result meets, each `{path: condition}` in Extended JSON. A
    /// partial index counts only if its own are among them.
    pub implies: Vec<Value>,
}

/// What a plugin has to say of a job that can run.
#[derive(Debug, Default)]
pub struct Verdict {
    warnings: Vec<Problem>,
    traits: Vec<Trait>,
    indexes: Vec<Lookup>,
    types: BTreeMap<String, String>,
    actions: BTreeMap<String, Vec<String>>,
    features: BTreeSet<String>,
    lookups: BTreeMap<String, Vec<String>>,
    order: Option<Order>,
    parameters: BTreeMap<String, String>,
}

impl Verdict {
    /// What a role's constructor says of a job.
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

    /// Warns whoever saves the job, and has `eclusa doctor` show the warning too.
    pub fn report(&mut self, finding: Problem) {
        self.warn(finding.with("severity", "finding"));
    }

    /// Refuses the job if it is new or edited. A saved job still runs, and `eclusa doctor` names it.
    pub fn refuse_new(&mut self, problem: Problem) {
        self.warn(problem.with("severity", "refusal"));
    }

    /// Says what a delivery can compare the collector's [late](crate::Run::set_late) messages by.
    pub fn orders_by(&mut self, order: Order) {
        self.order = Some(order);
    }

    /// Says that the job reads a parameter only as `integer`, `double`, `date`, `hexadecimal` or
    /// `text`. All spellings of a value then share one checkpoint.
    pub fn reads_parameter(&mut self, name: &str, kind: &str) {
        self.parameters.insert(name.to_owned(), kind.to_owned());
    }

    /// Makes a promise about the job.
    pub fn promise(&mut self, promise: Trait) {
        self.traits.push(promise);
    }

    /// Has `eclusa doctor` check that an index serves this query.
    pub fn needs_index(&mut self, lookup: Lookup) {
        self.indexes.push(lookup);
    }

    /// Has it check that a watermark's field holds the type with this alias, such as `date`.
    pub fn needs_type(&mut self, path: &str, alias: &str) {
        self.types.insert(path.to_owned(), alias.to_owned());
    }

    /// Has it check that the user has a privilege action, such as `insert`, on a collection.
    pub fn needs_action(&mut self, collection: &str, action: &str) {
        self.actions.entry(collection.to_owned()).or_default().push(action.to_owned());
    }

    /// Has it, and saving, check that the server has a stage, an operator or another feature that
    /// the WIT package names.
    pub fn needs_feature(&mut self, name: &str) {
        self.features.insert(name.to_owned());
    }

    /// Says by which paths it will [`look_up`](crate::look_up) documents in a collection. Saving
    /// then checks that the job allows that, and `eclusa doctor` that an index serves it.
    pub fn needs_lookup(&mut self, collection: &str, paths: &[&str]) {
        self.lookups
            .insert(collection.to_owned(), paths.iter().map(|path| (*path).into()).collect());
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
        };
        let Verdict {
            warnings,
            traits,
            indexes,
            types,
            actions,
            features,
            lookups,
            order,
            parameters,
        } = verdict;
        let needs = json!({
            "indexes": indexes,
            "types": types,
            "actions": actions,
            "features": features,
            "lookups": lookups,
            "order": order,
            "parameters": parameters,
        });
        Self {
            warnings: warnings.into_iter().map(Into::into).collect(),
            traits: traits.into_iter().map(name).map(Into::into).collect(),
            needs: needs.to_string(),
        }
    }
}
