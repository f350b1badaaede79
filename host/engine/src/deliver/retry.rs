//! What a retry would do, before its messages are made pending.

use std::collections::{BTreeMap, HashSet};

use eclusa_core::message::MessageId;
use eclusa_core::{Problem, Result, problem};
use eclusa_store::MessageFilter;

use super::precedence::review;
use crate::application::{Host, Job};
use crate::decision::{Decision, Precedence};
use crate::destination::Sink;

/// How a retry's messages relate to later messages. They are reviewed again when written.
#[derive(Default)]
pub struct RetryPreview {
    pub superseded: u64,
    pub refused: HashSet<MessageId>,
    pub warnings: Vec<Problem>,
}

impl RetryPreview {
    /// Adds the job's messages that pass the filter. If the retry `overwrites`, it only warns.
    pub async fn add(
        &mut self,
        host: &Host,
        job: &Job<Sink>,
        filter: MessageFilter,
        overwrites: bool,
    ) -> Result<()> {
        let mut counts = BTreeMap::<_, u64>::new();
        review(host, job, filter.into(), |message| {
            let is_overtaken = |decision: &Decision| {
                !decision.covered.is_empty() || decision.precedence == Precedence::Superseded
            };
            let is_superseded = message.decisions.iter().any(is_overtaken);
            let refusal_entry = message.precedences().find_map(Precedence::refusal_entry);
            let entry = match refusal_entry {
                _ if overwrites => {
                    (is_superseded || refusal_entry.is_some()).then_some("retry_overwrites")
                }
                Some(_) => refusal_entry.filter(|_| self.refused.insert(message.id)),
                None => {
                    self.superseded += u64::from(is_superseded);
                    None
                }
            };
            entry.into_iter().for_each(|entry| *counts.entry(entry).or_default() += 1);
            overwrites || refusal_entry.is_none()
        })
        .await?;
        let warning =
            |(entry, count): (&str, u64)| problem!(entry, job = job.config.name, count = count);
        self.warnings.extend(counts.into_iter().map(warning));
        Ok(())
    }
}
