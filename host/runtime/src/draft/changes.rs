//! What a draft adds, changes, renames and removes, and what that does to messages and checkpoints.

use std::collections::HashMap;

use eclusa_config::{Mirror, Section};
use eclusa_core::{JobName, Result, Role, problem};
use eclusa_engine::application::Step;
use eclusa_engine::collect::{self, Reading};
use eclusa_sandbox::Capability;
use eclusa_store::{AuditEvent, Backlog, Queue};
use serde_json::json;

use super::Draft;
use super::edited::{EditedJob, Placed};
use super::secret::Place;
use super::webhook::WebhookPlaces;
use crate::ItemChange;
use crate::outline::{Kind, Outline, Pair};

/// The keys that only control when a collector runs.
const SCHEDULE_KEYS: [&str; 4] = ["enabled", "every", "cron", "time_zone"];

impl Draft<'_> {
    /// Lists the changes in the result and in the audit log.
    pub(super) async fn list_changes(&mut self) -> Result<()> {
        let [before, after] = self.outlines();
        let webhooks = self.places_of_webhooks();
        for pair in before.pairs(&after) {
            let secrets = self.changed_secrets(pair, &webhooks);
            let Some(change) = pair.change(&secrets) else { continue };
            self.change.audit_events.push(self.audit_event(pair, &change, &secrets));
            let collector = match pair.kind {
                Kind::Job(Section::Collectors) => Some(change.name.parse()?),
                Kind::Mirror => Some(JobName::new(&change.name, Mirror::SOURCE)),
                _ => None,
            };
            if change.keys.iter().any(|key| !SCHEDULE_KEYS.contains(&key.as_str()))
                && let Some(queue) =
                    collector.and_then(|name| self.stored.queue(Role::Collector, &name))
            {
                self.change.unverified.push(queue.id);
            }
            self.applied.changes.push(change);
        }
        self.find_edited_jobs();
        let backlogs = HashMap::from_iter(self.host.store.outbox.backlogs().await?);
        self.warn_of_removals(&backlogs).await?;
        for job in self.edited_jobs() {
            self.change.fixed.push(job.queue.id.clone());
            let backlog = backlogs.get(&job.queue);
            if let Some(count @ 1..) = backlog.map(|backlog| backlog.pending) {
                self.warn_of_backlog(&job, count).await;
            }
            match job.queue.role {
                Role::Collector => self.check_checkpoints(&job).await?,
                _ => self.begin_probation(&job, backlog),
            }
        }
        self.warn_of_edits().await
    }

    fn outlines(&self) -> [Outline; 2] {
        let mut outlines = [&self.before, &self.stored].map(|all| {
            let mut outline = Outline::of(all);
            // A rollback sets versions whether or not the definition names them.
            for name in self.applied.applications.iter().filter(|_| self.restoring.is_some()) {
                all.applications
                    .get(name)
                    .inspect(|row| outline.set_versions(name, &row.versions()));
            }
            outline
        });
        if let Some((from, to)) = &self.change.renamed {
            outlines[0].identify(from, to);
        }
        outlines
    }

    fn audit_event(&self, pair: Pair, change: &ItemChange, secrets: &[String]) -> AuditEvent {
        let verb = match change.change {
            "added" => "add",
            "removed" => "remove",
            "renamed" => "rename",
            _ => "change",
        };
        let [mut old, mut new] =
            [pair.old, pair.new].map(|item| item.map(|item| item.keys.clone()));
        if let Some(keys) = &mut new {
            keys.extend(secrets.iter().map(|key| (key.clone(), "(changed)".into())));
        }
        if let (Some(old), Some(new), Some(former)) = (&mut old, &mut new, &change.former_name) {
            old.insert("(name)".into(), json!(former));
            new.insert("(name)".into(), json!(change.name));
        }
        let action = format!("{}.{verb}", change.kind);
        let audit_event =
            AuditEvent::new(&self.change.who, &action).before(old.into()).after(new.into());
        match pair.kind {
            Kind::Connection => audit_event.of(&change.name),
            Kind::Application | Kind::Mirror | Kind::Job(_) => audit_event.within(&change.name),
        }
    }

    /// The keys of an item's secrets that this change sets, replaces or drops.
    fn changed_secrets(&self, pair: Pair, webhooks: &WebhookPlaces) -> Vec<String> {
        let places = match pair.kind {
            _ if self.is_rename => Vec::new(),
            Kind::Connection => Place::of_connection(pair.name()).into(),
            Kind::Job(Section::Webhooks) => webhooks.get(pair.name()).cloned().unwrap_or_default(),
            Kind::Application | Kind::Mirror | Kind::Job(_) => Vec::new(),
        };
        // Do not list a URL twice: a change of its host already shows as a changed setting.
        let is_listed = |key: &String| {
            pair.old.and_then(|old| old.keys.get(key)) != pair.new.and_then(|new| new.keys.get(key))
        };
        let changed =
            places.into_iter().filter(|(key, place)| !is_listed(key) && self.has_changed(place));
        changed.map(|(key, _)| key).collect()
    }

    async fn warn_of_removals(&mut self, backlogs: &HashMap<Queue, Backlog>) -> Result<()> {
        let Self { host, applied, is_removal, before, stored, .. } = self;
        let tokens = if *is_removal { host.store.tokens.all().await? } else { Vec::new() };
        for change in applied.changes.iter_mut().filter(|item| item.change == "removed") {
            let is_in_scope =
                |names: &[String]| change.kind != "connection" && names.contains(&change.name);
            for token in tokens.iter().filter(|token| is_in_scope(token.scope.names())) {
                let ended = problem!("token_scope_ended", name = token.name, scope = change.name);
                change.consequences.push(ended);
            }
            let copy = (change.kind == "mirror").then(|| JobName::new(&change.name, Mirror::COPY));
            let Some(job) = copy.or_else(|| change.name.parse().ok()) else { continue };
            if !*is_removal {
                applied.warnings.push(problem!("job_removed", job = job));
            }
            let role = if change.kind == "collector" { Role::Collector } else { Role::Delivery };
            // A webhook that replaces a delivery, or the reverse, takes over its queue.
            let Some(queue) = before.queue(role, &job).filter(|old| stored.is_removed(old, &job))
            else {
                continue;
            };
            let mut problems = Vec::from_iter(backlogs.get(&queue).map(Backlog::stranded));
            if *is_removal && role == Role::Collector {
                let marks = host.store.checkpoints.unmarked(&queue.id).await?;
                let count = marks.waiting + marks.owed + marks.parked;
                problems.extend(
                    (count > 0).then(|| problem!("marks_dropped", job = job, count = count)),
                );
            }
            change.consequences.extend(problems.clone());
            applied.warnings.extend(problems);
        }
        Ok(())
    }

    /// Says where the `count` pending messages of a job that comes back, or gets routes, will go.
    async fn warn_of_backlog(&mut self, EditedJob { queue, after, .. }: &EditedJob, count: u64) {
        let job = &after.job;
        let routes = Vec::from_iter(job.routing.deliver_to.iter().map(ToString::to_string));
        if !routes.is_empty() {
            let routes = routes.join(", ");
            self.note(
                job,
                problem!("backlog_forwarded", job = job.name, count = count, routes = routes),
            );
            if self.forwards_untyped(after).await {
                self.warn(
                    job,
                    problem!("backlog_forwarded-untyped", job = job.name, count = count),
                );
            }
            self.forwarded.extend(job.enabled.then(|| job.name.clone()));
        } else if job.role == Role::Delivery && self.was_left_out(queue, &job.name.application) {
            self.warn(job, problem!("backlog_resumes", job = job.name, count = count));
        }
    }

    /// Whether a route gets the collector's new messages with their types. A reader's have none.
    async fn forwards_untyped(&self, collector: &Placed) -> bool {
        let is_typed = |step: Step| step.has(Capability::Typed);
        if !collector.bind(self.host).await.is_some_and(is_typed) {
            return false;
        }
        for route in &collector.job.routing.deliver_to {
            let delivery = self.bound(Role::Delivery, route).await;
            if delivery.is_some_and(|(job, step)| !job.has_transformer() && is_typed(step)) {
                return true;
            }
        }
        false
    }

    fn was_left_out(&self, queue: &Queue, application: &str) -> bool {
        self.before.applications.get(application).is_some_and(|row| {
            row.ids.name_of(queue).is_some_and(|job| row.section_of(queue.role, job).is_none())
        })
    }

    /// Says whether a collector will run and go on, and moves the checkpoints that need it for that.
    async fn check_checkpoints(&mut self, edited: &EditedJob) -> Result<()> {
        let EditedJob { queue, before, after } = edited;
        let job = &after.job;
        // Such a collector is probably not meant to run only on demand.
        let had_schedule = before.as_ref().is_some_and(|old| old.job.routing.schedule.is_some());
        if job.routing.schedule.is_none()
            && (had_schedule || !job.routing.deliver_to.is_empty())
            && self.is_listed(job)
        {
            self.note(job, problem!("job_never_runs", job = job.name));
        }
        // A run must not go on filling a queue that may be removed next.
        if before.as_ref().is_some_and(|old| old.job.routing.deliver_to != job.routing.deliver_to) {
            self.change.restarted.push(queue.clone());
        }
        let former = before.as_ref().map(|old| &old.job.routing.parameters).filter(|former| {
            let declared = &job.routing.parameters;
            former.len() != declared.len() || former.iter().any(|name| !declared.contains(name))
        });
        if former.is_none() && self.host.store.checkpoints.latest(&queue.id, 1).await?.is_empty() {
            return Ok(());
        }
        // Skip a plugin that cannot be loaded: the job reports that problem itself.
        let Some(step) = &after.bind(self.host).await else { return Ok(()) };
        let (connection, application) = (&*after.connection, &*after.application);
        let reading = Reading { id: &queue.id, connection, application, job, step };
        if let Some(former) = former {
            let moves = collect::checkpoint_moves(self.host, reading, former, &after.pins);
            let (moves, count) = Box::pin(moves).await?;
            self.change.restarted.extend((!moves.is_empty()).then(|| queue.clone()));
            self.change.checkpoint_moves.extend(moves);
            if count > 0 {
                self.warn(job, problem!("checkpoint_unused", job = job.name, count = count));
            }
        }
        if let Some(mismatch) = collect::predict_mismatch(self.host, reading).await? {
            let facts = vec![("job", job.name.to_string())];
            self.warn(job, mismatch.within("checkpoint_mismatch-foreseen", facts));
        }
        Ok(())
    }
}
