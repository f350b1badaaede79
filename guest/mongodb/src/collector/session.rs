//! A collector during one run.

use std::cell::Cell;

use eclusa_sdk::bson::{DateTime, Document, RawDocumentBuf, doc};
use eclusa_sdk::json::Format;
use eclusa_sdk::serde_json::{Map, Value};
use eclusa_sdk::{Checkpoint, Cursor, Description, Forms, Problem, Reader, Run, date};

use super::Collector;
use super::output::Output;
use super::position::Position;
use super::query::Query;
use super::watermark::NOW;
use crate::with_value_error_code;

/// The most documents in one commit on a metered server, which may throttle a larger read for
/// minutes.
pub(super) const METERED_COMMIT: u64 = 1000;

#[derive(Clone)]
pub(super) struct Session<'a> {
    pub(super) collector: &'a Collector,
    pub(super) reader: &'a Reader<'a>,
    pub(super) run: &'a Run<'a>,
    pub(super) values: Map<String, Value>,
    /// The server's clock, once it is known. It is the `{{now}}` of the post-collect update.
    pub(super) clock: Option<i64>,
}

impl<'a> Session<'a> {
    pub(super) fn bind_date(&mut self, name: &str, millis: i64) {
        self.values.insert(name.to_owned(), date::format(millis).into());
    }

    /// Stores the server's clock, and returns the `{{now}}` of the query, which is `overlap`
    /// earlier.
    pub(super) fn set_clock(&mut self, clock: DateTime) -> i64 {
        let clock = *self.clock.insert(clock.timestamp_millis());
        let now = clock.saturating_sub(self.collector.overlap.millis());
        self.bind_date(NOW, now);
        now
    }

    /// The query with this run's values, and the output that its results go to.
    pub(super) fn prepare(&self) -> Result<(Query, Output<'a>), Problem> {
        let Collector { job, query, post_collect, format, single, .. } = self.collector;
        let with_value_error_code = |problem| with_value_error_code(problem, "parameter_invalid");
        let query = query.resolve(&self.values).map_err(with_value_error_code)?;
        let update = post_collect.as_ref().map(|update| {
            let mut values = self.values.clone();
            values.extend(self.clock.map(|clock| (NOW.to_owned(), date::format(clock).into())));
            update.document(&values)
        });
        // Allow for the brackets of a single message, and for the guest's three copies of the text.
        let max_bytes = job.message_limit().saturating_sub(if *single { 2 } else { 0 });
        let forms = self.run.forms();
        let wanted = if forms == Forms::Typed { Format::Extended } else { Format::Simple };
        let has_two_forms = matches!(forms, Forms::Both | Forms::PlainAndBson);
        let output = Output {
            run: self.run,
            format: format.unwrap_or(wanted),
            forms,
            single: *single,
            hold: false,
            is_keyed: false,
            message_limit: job.message_limit(),
            document_limit: max_bytes.min(job.memory_limit() / if has_two_forms { 6 } else { 3 }),
            post_collect: update
                .transpose()
                .map_err(|problem| with_value_error_code(problem).at("post_collect"))?,
            note: RawDocumentBuf::new(),
            is_late: Cell::new(false),
        };
        Ok((query, output))
    }

    pub(super) fn open(&self, query: &Query, limit: Option<u64>) -> Result<Cursor, Problem> {
        match query.stages {
            Some(_) => self.reader.aggregate(self.collection(), &query.request(limit)),
            None => self.reader.find(self.collection(), &query.request(limit)),
        }
    }

    pub(super) fn aggregate(&self, stages: Vec<Document>) -> Result<Cursor, Problem> {
        self.reader.aggregate(self.collection(), &doc! { "pipeline": stages })
    }

    pub(super) fn describe(&self) -> Result<Description, Problem> {
        self.reader.describe(self.collection())
    }

    /// A view and a time series have no index on `_id`.
    pub(super) fn has_id_index(&self) -> Result<bool, Problem> {
        Ok(self.describe()?.kind.as_deref() == Some("collection"))
    }

    /// The paths that identify a document when it is set aside: the collection's key, or else
    /// `_id`.
    pub(super) fn key_paths(&self) -> Result<Vec<String>, Problem> {
        Ok(self.describe()?.key.unwrap_or_else(|| vec!["_id".into()]))
    }

    /// Where the last run stopped, or `None` if there is no checkpoint.
    pub(super) fn position(&self) -> Result<Option<(Position, Checkpoint)>, Problem> {
        let fields = self.collector.scan.conditions().iter().map(ToString::to_string);
        self.checkpoint(fields).map(|stored| Ok((Position::decode(&stored)?, stored))).transpose()
    }

    /// Whether the source was replaced since the checkpoint was committed. A time stays valid in
    /// new data, so the run continues. It warns unless the collection was only recreated.
    pub(super) fn is_source_replaced(&self) -> bool {
        let Some(problem) = self.run.source_replaced() else { return false };
        if problem.detail("reason").is_none_or(|reason| reason != "collection") {
            self.run.warn(problem);
        }
        true
    }

    /// Reads the checkpoint. Its scope is `follows`, plus the values of the variables that select
    /// documents.
    pub(super) fn checkpoint(
        &self,
        follows: impl IntoIterator<Item = String>,
    ) -> Option<Checkpoint> {
        let Collector { job, query, .. } = self.collector;
        let mut names = query.selecting_names();
        names.retain(|name| !job.parameters.iter().any(|parameter| parameter == name));
        names.sort_unstable();
        names.dedup();
        let variables =
            names.iter().filter_map(|name| Some(format!("{name}={}", job.variables.get(*name)?)));
        let scope: Vec<_> = follows.into_iter().chain(variables).collect();
        self.run.checkpoint(&scope.join(", "))
    }

    /// The start time that the operator chose for a job with no checkpoint. Fails if the operator
    /// gave a start that is not a time.
    pub(super) fn start_time(&self) -> Result<Option<i64>, Problem> {
        match self.run.start_value() {
            Some(value) => Err(super::start::invalid_start(&value)),
            None => Ok(self.run.start().map(|start| start.timestamp_millis())),
        }
    }

    pub(super) fn collection(&self) -> &'a str {
        &self.collector.job.collection
    }
}
