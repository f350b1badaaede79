//! What messages wrote under settings that their job no longer has.

use std::collections::HashMap;
use std::sync::Arc;

use eclusa_core::Result;
use eclusa_mongo::{Guard, Write};
use eclusa_store::{MessageHistory, Page};

use crate::application::{Host, Job};
use crate::deliver::plan_each::{MessagePlan, plan_each};
use crate::destination::Sink;

/// What a message has written.
pub(super) enum PastWrites {
    /// The same as it would write now.
    Same,
    Other(MessagePlan),
    /// Nothing in the job's current collection.
    Elsewhere,
    /// The plugins of that time are gone, or refuse the settings.
    Unknown,
}

#[derive(Default)]
pub(super) struct FormerJobs(HashMap<Arc<str>, Result<Option<Job<Sink>>>>);

impl FormerJobs {
    /// Finds what each message wrote. A message that was written without `newer` still gets the
    /// stamps that it stored, so that a replay can correct them.
    pub(super) async fn plan_each(
        &mut self,
        host: &Host,
        job: &Job<Sink>,
        page: &mut Page,
        plans: &[MessagePlan],
    ) -> Result<Vec<PastWrites>> {
        let present = job.settings();
        let other = |history: &MessageHistory| {
            let is_other =
                |text: &Arc<str>| history.has_written && Some(&**text) != present.as_deref();
            history.settings.clone().filter(is_other)
        };
        let mut all = Vec::new();
        for alike in page.histories.chunk_by(|a, b| other(a) == other(b)) {
            let range = all.len()..all.len() + alike.len();
            let Some(settings) = other(&alike[0]) else {
                all.extend(range.map(|_| PastWrites::Same));
                continue;
            };
            if !self.0.contains_key(&settings) {
                let former = job.with_settings(host, &settings, alike[0].revision);
                self.0.insert(settings.clone(), Box::pin(former).await);
            }
            match &self.0[&settings] {
                Ok(Some(job)) => all.extend(
                    plan_each(job, &page.batch, range).await?.into_iter().map(PastWrites::Other),
                ),
                Ok(None) => all.extend(range.map(|_| PastWrites::Elsewhere)),
                Err(problem) if problem.is_transient() => return Err(problem.clone()),
                Err(_) => all.extend(range.map(|_| PastWrites::Unknown)),
            }
        }
        for ((history, now), former) in page.histories.iter_mut().zip(plans).zip(&all) {
            match former {
                PastWrites::Other(then) => add_stamps(history, then, now),
                PastWrites::Elsewhere => history.stamps.clear(),
                PastWrites::Same | PastWrites::Unknown => {}
            }
        }
        Ok(all)
    }
}

fn add_stamps(history: &mut MessageHistory, then: &MessagePlan, now: &MessagePlan) {
    let path = now.writes.iter().find_map(|write| match write {
        Write::Keyed(statement) => Some(Guard::new(statement.newer()?)?.path),
        Write::Insert(_) | Write::Alter(_) => None,
    });
    for (write, item) in then.writes.iter().zip(&then.items) {
        let statement = super::statement(write).filter(|statement| statement.newer().is_none());
        let stamp = statement.and_then(|write| Guard::stored_by(&write, path?)?.to_raw_bson());
        history.stamps.extend(stamp.map(|stamp| (*item, stamp)));
    }
}
