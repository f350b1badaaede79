//! Which documents a collector skips or repeats after an edit, because it keeps its checkpoint.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use eclusa_core::{Code, Result, Role, problem};
use eclusa_engine::application::{Host, Step};
use eclusa_sandbox::Capability;
use eclusa_store::Queue;

use super::place;
use crate::draft::Draft;
use crate::draft::edited::{EditedJob, Placed, placed};

/// How many of a collector's checkpoints are looked at. One that was reset has no position.
const CHECKED_CHECKPOINTS: usize = 5;

/// A job before and after the change. Both are the same for a job that the change does not edit.
#[derive(Clone, Copy)]
struct Versions<'a> {
    before: Option<&'a Placed>,
    after: &'a Placed,
    is_edited: bool,
}

/// A delivery in a collector's `deliver_to`.
struct Route<'a> {
    delivery: Versions<'a>,
    /// Whether the collector did not deliver to it before.
    is_added: bool,
}

impl Draft<'_> {
    pub(super) async fn warn_of_checkpoints(&mut self, edited: &[EditedJob]) -> Result<()> {
        if edited.iter().all(|job| job.before.is_none()) {
            return Ok(());
        }
        let jobs = placed(&self.stored);
        let edited = HashMap::<_, _>::from_iter(edited.iter().map(|job| (&job.queue, job)));
        let versions = |queue: &Queue, after| {
            let edit = edited.get(queue);
            let before = edit.map_or(Some(after), |job| job.before.as_ref());
            Versions { before, after, is_edited: edit.is_some() }
        };
        let (collectors, deliveries): (Vec<_>, Vec<_>) =
            jobs.iter().partition(|(queue, _)| queue.role == Role::Collector);
        let deliveries =
            deliveries.iter().map(|(queue, one)| (&one.job.name, versions(queue, one)));
        let deliveries = HashMap::<_, _>::from_iter(deliveries);
        // These collectors will stop, and the hint of that warning says how to go on.
        let mismatches =
            self.applied.warnings.iter().filter(|one| one.is(Code::CheckpointMismatch));
        let stopping =
            HashSet::<String>::from_iter(mismatches.filter_map(|one| Some(one.field()?.into())));
        // With other parameters, a collector goes on only from the checkpoints that are moved.
        let moved = self.change.checkpoint_moves.iter().map(|moved| moved.from.job.clone());
        let moved = HashSet::<_>::from_iter(moved);

        for (queue, after) in collectors {
            let Versions { before: Some(before), is_edited, .. } = versions(queue, after) else {
                continue;
            };
            let routes = after.job.routing.deliver_to.iter().filter_map(|name| {
                let is_added = !before.job.routing.deliver_to.contains(name);
                Some(Route { delivery: *deliveries.get(name)?, is_added })
            });
            let routes = Vec::from_iter(routes);
            if (is_edited || routes.iter().any(|route| route.delivery.is_edited))
                && (parameters(before) == parameters(after) || moved.contains(&queue.id))
                && !stopping.contains(&after.job.field())
                && self.has_checkpoint(queue).await?
            {
                self.warn_of_checkpoint(before, after, &routes).await;
            }
        }
        Ok(())
    }

    async fn has_checkpoint(&self, collector: &Queue) -> Result<bool> {
        let latest = self.host.store.checkpoints.latest(&collector.id, CHECKED_CHECKPOINTS).await?;
        Ok(latest.iter().any(|stored| stored.checkpoint.is_some()))
    }

    async fn warn_of_checkpoint(&mut self, before: &Placed, after: &Placed, routes: &[Route<'_>]) {
        let host = self.host;
        // A job that its plugin refuses reports that problem itself.
        let Some(step) = with_former_defaults(after, before).bind(host).await else { return };
        if step.has(Capability::Stateless) {
            return;
        }
        let former = before.bind(host).await;
        let job = &after.job.name;

        if let Some(cause) = cause_of_copy(host, former.as_ref(), (after, &step), routes).await {
            self.note(&cause.job, problem!("documents_copied", job = job));
            let mut others = Vec::new();
            for route in routes.iter().filter(|route| !route.is_new()) {
                if !has(host, Some(route.delivery.after), Capability::Mirror).await {
                    others.push(route.delivery.after.job.name.to_string());
                }
            }
            if !others.is_empty() {
                let names = others.join(", ");
                self.warn(&cause.job, problem!("documents_copied-again", job = job, names = names));
            }
            return;
        }

        let remedy = match (step.has(Capability::Copies), step.has(Capability::Uncopied)) {
            (true, _) => "copy",
            (_, true) => "watch",
            _ => "query",
        };
        let skipped = |entry, name| {
            problem!("documents_skipped", job = job, remedy = remedy)
                .within(entry, vec![("job", job.to_string()), ("name", name)])
        };
        let settings = [before, after].map(|one| one.job.step().map(|step| &step.settings));
        let selection = former.and_then(|former| former.validation.needs.selection);
        let entry = match selection.zip(step.validation.needs.selection.as_ref()) {
            Some((was, is)) if was == *is => None,
            Some(_) if step.has(Capability::LooksBack) => Some("documents_skipped-look_back"),
            Some(_) => Some("documents_skipped-query"),
            None => (settings[0] != settings[1]).then_some("documents_skipped-settings"),
        };
        if let Some(entry) = entry {
            self.warn(&after.job, skipped(entry, after.job.collection.clone()));
        }
        for route in routes.iter().filter(|route| route.is_new()) {
            let name = route.delivery.after.job.name.to_string();
            self.warn(&route.cause(after).job, skipped("documents_skipped-route", name));
        }
    }
}

impl<'a> Route<'a> {
    /// Whether the route leads to a place that has not had the collector's messages through it.
    fn is_new(&self) -> bool {
        self.is_added || self.delivery.before.map(place) != Some(place(self.delivery.after))
    }

    /// The job whose edit has changed this route.
    fn cause(&self, collector: &'a Placed) -> &'a Placed {
        if self.is_added { collector } else { self.delivery.after }
    }
}

/// If the collector will copy its stored documents, the job whose edit is the reason.
async fn cause_of_copy<'a>(
    host: &Host,
    former: Option<&Step>,
    (collector, step): (&'a Placed, &Step),
    routes: &[Route<'a>],
) -> Option<&'a Placed> {
    if !step.has(Capability::Copies) {
        return None;
    }
    if former.is_some_and(|former| former.has(Capability::Uncopied)) {
        return Some(collector);
    }
    for route in routes.iter().filter(|route| route.is_added || route.delivery.is_edited) {
        let Versions { before, after, .. } = route.delivery;
        if has(host, Some(after), Capability::Mirror).await
            && (route.is_new() || !has(host, before, Capability::Mirror).await)
        {
            return Some(route.cause(collector));
        }
    }
    None
}

async fn has(host: &Host, job: Option<&Placed>, capability: Capability) -> bool {
    let Some(job) = job else { return false };
    job.bind(host).await.is_some_and(|step| step.has(capability))
}

/// The collector with the former defaults of its parameters. A new default is a new set of values,
/// which has a checkpoint of its own and so skips nothing.
fn with_former_defaults(after: &Placed, before: &Placed) -> Placed {
    let (old, new) = (&before.application.variables, &after.application.variables);
    let mut placed = after.clone();
    for &name in parameters(before).intersection(&parameters(after)) {
        if let Some(former) = old.get(name).filter(|former| new.get(name) != Some(former)) {
            Arc::make_mut(&mut placed.application).variables.insert(name.clone(), former.clone());
        }
    }
    placed
}

fn parameters(collector: &Placed) -> HashSet<&String> {
    collector.job.routing.parameters.iter().collect()
}
