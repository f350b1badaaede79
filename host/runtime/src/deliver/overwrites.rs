//! What a retry of dead messages would write over.

use super::footprint::{Footprints, Precedence, is_exposed};
use super::survey::survey;
use crate::application::{Host, Job, Sink};
use crate::problem::{Problem, Result, problem};
use crate::store::{MessageFilter, Page};

/// Warns of the job's dead messages that pass the filter, and would undo a later write.
pub(crate) async fn overwrites(
    host: &Host,
    job: &Job<Sink>,
    filter: MessageFilter,
) -> Result<Vec<Problem>> {
    let Some(mut pass) = host.store.since_selected(job.queue(), filter.into()).await? else {
        return Ok(Vec::new());
    };
    let mut later = Footprints::default();
    let mut certain = 0;
    let mut possible = 0;
    while let Some(Page { batch, standings, .. }) = host.store.next_page(&mut pass).await? {
        let intents = survey(job, &batch, 0..standings.len()).await?;
        for (standing, intent) in standings.into_iter().zip(intents).rev() {
            let is_untraced = !standing.is_traced && intent.writes.iter().any(is_exposed);
            if !standing.is_selected {
                later.add(&intent);
            } else if later.precedence(&intent.writes) != Precedence::Free {
                certain += 1;
            } else if is_untraced || later.may_miss(&intent.writes) {
                possible += 1;
            }
        }
    }
    let counts = [("retry_overwrites", certain), ("retry_overwrites-untraced", possible)];
    let found = counts.into_iter().filter(|(_, count)| *count > 0);
    Ok(found.map(|(entry, count)| problem!(entry, job = job.config.name, count = count)).collect())
}
