//! The collector: reads a job's settings, and picks the way it runs.
//!
//! Three terms are used throughout. A *stamp* is the value of the watermark's field. A *level* is a
//! stamp mapped to an integer, so that stamps of any type can be ordered and subtracted. *Twins*
//! are rows that share a stamp and an `_id`.

mod database;
mod declarations;
mod diagnose;
mod entry;
mod grouping;
mod horizon;
mod lint;
mod look_back;
mod loop_guard;
mod output;
mod paged;
mod pager;
mod payload;
mod plain;
mod position;
mod post_collect;
mod query;
mod recall;
mod requirements;
mod reread;
mod sample;
mod selection;
mod session;
pub(crate) mod settings;
mod stamp;
mod start;
mod watch;
mod watermark;
mod windowed;

use eclusa_sdk::bson::{Document, doc};
use eclusa_sdk::json::Format;
use eclusa_sdk::{Job, Problem, Reader, Run, Trait, Verdict, problem};
pub(crate) use position::FORMAT as CHECKPOINT_FORMAT;

use self::database::DatabaseCollector;
use self::horizon::Overlap;
use self::look_back::LookBackLimit;
use self::query::QueryTemplate;
use self::session::Session;
use self::settings::{DEFAULT_LIMIT, Operation, PayloadFormat, ResultMode, Settings};
use self::stamp::Kind;
use self::watermark::{PERIOD, Scan, WATERMARK, is_time};
use self::windowed::Periods;
use crate::template::{Context, Template, is_list};
use crate::{promise_each, with_value_error_code};

/// How many entries a checkpoint holds by default. It needs only the rows that tie for the newest
/// stamp, unless the job has an overlap or its stamps count whole seconds.
const REMEMBER: u64 = 10_000;
const REMEMBER_WITH_OVERLAP: u64 = 100_000;

pub(crate) enum AnyCollector {
    Collection(Box<Collector>),
    Database(Box<DatabaseCollector>),
}

impl eclusa_sdk::Collector for AnyCollector {
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        Ok(match &job.mirror {
            Some(mirror) => Self::Database(DatabaseCollector::new(job, mirror, verdict).into()),
            None => Self::Collection(Collector::new(job, verdict)?.into()),
        })
    }

    fn collect(self, reader: &Reader, run: &Run) -> Result<(), Problem> {
        match self {
            Self::Collection(collector) => collector.collect(reader, run),
            Self::Database(collector) => collector.collect(reader, run),
        }
    }
}

pub(crate) struct Collector {
    job: Job,
    query: QueryTemplate,
    scan: Scan,
    post_collect: Option<Template>,
    /// Whether the post-collect update can make a document stop matching the query.
    drains: bool,
    limit: Option<u64>,
    /// With `None`, the consumers of the messages decide the format.
    format: Option<Format>,
    single: bool,
    overlap: Overlap,
    remember: usize,
    look_back: LookBackLimit,
    periods: Option<Periods>,
}

impl Collector {
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        let settings: Settings = job.settings.parse()?;
        let Settings { copy_existing: copies, pre_images, .. } = settings;
        let mut query = QueryTemplate::read(&settings)?;
        let periods = Periods::read(&settings, &job.time_zone)?;
        let scan = match settings.operation {
            Some(Operation::Watch) => Scan::Changes { copies, pre_images },
            _ if copies => return Err(problem!("config_invalid-copy").at("copy_existing")),
            _ if pre_images => return Err(problem!("config_invalid-pre_images").at("pre_images")),
            _ => Scan::extract(&mut query, periods.is_some(), verdict),
        };
        query.protect()?;
        let post_collect = job.post_collect.as_deref().map(|text| {
            let mut update = Template::parse(text)?;
            Context::Update.protect(&mut update).map(|()| update)
        });

        let kind = scan.conditions().first().map(|condition| condition.kind);
        let overlap = Overlap::read(settings.overlap.as_ref(), kind == Some(Kind::Number))?;
        let needs_few_entries = overlap == Overlap::NONE && !kind.is_some_and(Kind::counts_seconds);
        let remember = if needs_few_entries { REMEMBER } else { REMEMBER_WITH_OVERLAP };
        let mut collector = Self {
            job: job.clone(),
            query,
            scan,
            post_collect: post_collect.transpose().map_err(|p: Problem| p.at("post_collect"))?,
            drains: false,
            limit: settings.limit.map(|limit| limit.0),
            format: match settings.format {
                PayloadFormat::Auto => None,
                PayloadFormat::Simple => Some(Format::Simple),
                PayloadFormat::Ejson => Some(Format::Extended),
            },
            single: settings.result == ResultMode::Single,
            overlap,
            remember: settings.remember.map_or(remember, |most| most.0) as usize,
            look_back: LookBackLimit::read(
                settings.look_back.as_ref(),
                kind == Some(Kind::Number),
            )?,
            periods,
        };
        collector.check(verdict).map_err(|p| with_value_error_code(p, "config_invalid"))?;
        Ok(collector)
    }

    fn collect(self, reader: &Reader, run: &Run) -> Result<(), Problem> {
        let mut values = self.job.variables.clone();
        values.extend(run.parameters());
        let session = Session { collector: &self, reader, run, values, clock: None };
        if let Some(rereading) = run.rereading()? {
            return reread::collect(session, &rereading);
        }
        match &self.scan {
            Scan::Plain => plain::collect(session),
            Scan::Paged(condition) => paged::collect(session, condition),
            Scan::Windowed(window) => windowed::collect(session, window),
            &Scan::Changes { copies, pre_images } => watch::collect(session, copies, pre_images),
        }
    }

    /// Checks everything that is known before a run. Null replaces the values that are not known
    /// yet.
    fn check(&mut self, verdict: &mut Verdict) -> Result<(), Problem> {
        let Job { parameters, variables, .. } = &self.job;
        let is_reserved = |name: &str| is_time(name) || name == PERIOD && self.periods.is_some();
        if let Some(name) = parameters.iter().find(|name| is_reserved(name)) {
            return Err(problem!("config_invalid-reserved", name = name.as_str()).at("parameters"));
        }
        let is_unbound =
            |name: &str| parameters.iter().any(|p| p == name) && !variables.contains_key(name);
        let non_lists = self.non_list_variables(verdict);
        let unknown = |name: &str| {
            is_reserved(name) || is_unbound(name) || non_lists.iter().any(|n| n == name)
        };

        let mut query = self.query.without(&unknown).resolve(variables)?;
        lint::check(&self.query, &query, verdict);
        self.declare_watermark(&query, &unknown, verdict)?;
        self.declare_parameters(verdict);
        if self.post_collect.is_some() && query.stages.is_none() {
            // A run fetches `_id` even if the projection hides it.
            query.trace(["_id"]);
        }
        let checked = query.check(&self.job)?;
        let mut rereads = !matches!(self.scan, Scan::Windowed(_)) && self.query.is_per_document();
        if let Scan::Changes { copies, pre_images } = self.scan {
            let query_only_keys = [
                ("post_collect", self.post_collect.is_some()),
                ("result", self.single),
                ("overlap", self.overlap != Overlap::NONE),
            ];
            if let Some((key, _)) = query_only_keys.into_iter().find(|(_, is_set)| *is_set) {
                return Err(problem!("config_invalid-watch", name = key).at(key));
            }
            if let Some(name) = self.names().find(|name| is_reserved(name)) {
                return Err(problem!("config_invalid-watch", name = format!("{{{{{name}}}}}"))
                    .at("pipeline"));
            }
            let pipeline = watch::Pipeline::new(&query)?;
            pipeline.declare(copies, pre_images, verdict);
            rereads &= pipeline.takes_copies();
        }
        requirements::declare(&self.job.collection, &query, &self.scan, verdict);
        checked.joined().iter().for_each(|collection| verdict.needs_action(collection, "find"));
        if let Some(update) = &self.post_collect {
            let mut check = || {
                if let Some(name) = update.names().into_iter().find(|name| WATERMARK.contains(name))
                {
                    return Err(problem!("placeholder_not_allowed", name = name));
                }
                if let Some(warning) = lint::in_wrappers(update) {
                    verdict.warn(warning.at("post_collect"));
                }
                checked.keeps_identity().map_err(violation_problem)?;
                let update = update.without(&unknown).document(variables)?;
                post_collect::check(&update, &query, &self.scan, verdict)
            };
            self.drains = check().map_err(|problem| problem.at("post_collect"))?;
        }
        let traits = [
            (Trait::Stateless, matches!(self.scan, Scan::Plain)),
            (Trait::NewestFirst, query.is_descending()),
            (Trait::Untyped, self.format == Some(Format::Simple)),
            (Trait::Typed, self.format.is_none()),
            (Trait::Bson, self.format != Some(Format::Simple) && !self.single),
            (Trait::Rereads, rereads),
            (Trait::Paired, self.post_collect.is_some() && !self.single),
        ];
        promise_each(verdict, &traits);
        self.declare_selection(&unknown, verdict)
    }

    /// Warns of each variable that is used as a list but does not hold one. Returns their names.
    fn non_list_variables(&self, verdict: &mut Verdict) -> Vec<String> {
        let update = self.post_collect.iter().map(|update| ("post_collect", update));
        let mut names = Vec::new();
        for (key, part) in self.query.parts().chain(update) {
            for name in part.list_names() {
                if is_time(name) || self.job.variables.get(name).is_some_and(|v| !is_list(v)) {
                    verdict.warn(problem!("query_cannot_run-list", name = name).at(key));
                    names.push(name.to_owned());
                }
            }
        }
        names
    }

    fn limit(&self) -> u64 {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let update = self.post_collect.iter().flat_map(Template::names);
        self.query.names().into_iter().chain(update)
    }
}

fn violation_problem(violation: eclusa_guard::Violation) -> Problem {
    problem!(violation.entry(), name = violation.name())
}

/// Joins filters with `$and`, leaving out the empty ones.
fn all_of(filters: impl IntoIterator<Item = Document>) -> Document {
    join("$and", filters.into_iter().filter(|filter| !filter.is_empty()).collect())
}

/// Joins filters with `$or`. There must be at least one filter.
fn any_of(filters: impl IntoIterator<Item = Document>) -> Document {
    join("$or", Vec::from_iter(filters))
}

fn join(operator: &str, mut filters: Vec<Document>) -> Document {
    match filters.len() {
        0 | 1 => filters.pop().unwrap_or_default(),
        _ => doc! { operator: filters },
    }
}

/// Panics unless each kind of checkpoint either rejects this state or can decode its own encoding
/// of the state.
#[cfg(feature = "fuzzing")]
pub(crate) fn check_round_trip(state: Vec<u8>) {
    use self::position::Position;
    use self::watch::Progress;

    let checkpoint = eclusa_sdk::Checkpoint { format: CHECKPOINT_FORMAT, state };
    if let Ok(position) = Position::decode(&checkpoint) {
        position.ranges("at").ok();
        let written = position.encode();
        assert_eq!(Position::decode(&written).unwrap().encode().state, written.state);
    }
    if let Some(Ok(written)) = Progress::decode(&checkpoint).map(|progress| progress.encode()) {
        assert_eq!(Progress::decode(&written).unwrap().encode().unwrap().state, written.state);
    }
}
