//! What a retry would do, before its messages are made pending.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::precedence::review;
use crate::application::{Host, Job, Sink};
use crate::message::{MessageId, Precedence, Ruling};
use crate::problem::{Problem, Result, problem};
use crate::store::MessageFilter;

/// What a retry did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Retried {
    /// The messages that are pending again.
    pub count: u64,
    /// Those of them that later messages have written over. They write only what none of those has.
    pub superseded: u64,
    /// The messages that stay as they are, since they could undo a later write. A warning says why.
    pub refused: u64,
    /// What the operator should know.
    pub warnings: Vec<Problem>,
}

/// How the messages of a retry stand to later ones. They are reviewed again as they are written.
#[derive(Default)]
pub(crate) struct Forecast {
    pub(crate) superseded: u64,
    pub(crate) refused: HashSet<MessageId>,
    pub(crate) warnings: Vec<Problem>,
}

impl Forecast {
    /// Adds the job's messages that pass the filter. If the retry `overwrites`, it only warns.
    pub(crate) async fn add(
        &mut self,
        host: &Host,
        job: &Job<Sink>,
        filter: MessageFilter,
        overwrites: bool,
    ) -> Result<()> {
        let mut counts = BTreeMap::<_, u64>::new();
        review(host, job, filter.into(), |message| {
            let is_overtaken =
                |own: &Ruling| !own.covered.is_empty() || own.precedence == Precedence::Superseded;
            let is_superseded = message.rulings.iter().any(is_overtaken);
            let objection = message.precedences().find_map(Precedence::objection);
            let entry = match objection {
                _ if overwrites => {
                    (is_superseded || objection.is_some()).then_some("retry_overwrites")
                }
                Some(_) => objection.filter(|_| self.refused.insert(message.id)),
                None => {
                    self.superseded += u64::from(is_superseded);
                    None
                }
            };
            entry.into_iter().for_each(|entry| *counts.entry(entry).or_default() += 1);
            overwrites || objection.is_none()
        })
        .await?;
        let warning =
            |(entry, count): (&str, u64)| problem!(entry, job = job.config.name, count = count);
        self.warnings.extend(counts.into_iter().map(warning));
        Ok(())
    }
}
