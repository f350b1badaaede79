//! What a draft adds, changes and removes, and the consequences.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_config::{Application, Connection, Job, Section};
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_engine::application::Step;
use eclusa_engine::collect;
use eclusa_store::{AuditEvent, Definitions, Queue};
use serde::Serialize;
use serde_json::{Map, Value};

use super::secret::Place;
use super::{Draft, find_job};
use crate::Applied;

/// The keys that only control when a collector runs.
const SCHEDULE_KEYS: [&str; 4] = ["enabled", "every", "cron", "time_zone"];

/// What a save does to one connection, application or job.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ItemChange {
    /// `connection`, `application`, `collector`, `delivery` or `webhook`.
    pub kind: &'static str,
    /// The item's name. For a job, it is `application/job`.
    pub name: String,
    /// `added`, `changed` or `removed`.
    pub change: &'static str,
    /// For a changed item, the keys that differ.
    pub keys: Vec<String>,
    /// The consequences. Those that stop a job or strand a message are also in the save's warnings.
    pub consequences: Vec<Problem>,
}

/// The settings of each item, by kind and name. An application's settings exclude its jobs.
type Items = BTreeMap<(Kind, String), Map<String, Value>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Connection,
    Application,
    Job(Section),
}

impl Draft<'_> {
    /// Lists the changes in the result and in the audit log.
    pub(super) async fn list_changes(&mut self) -> Result<()> {
        let before = items(&self.before);
        let after = items(&self.stored);
        for item @ (kind, name) in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let old = before.get(item);
            let new = after.get(item);
            let mut secrets = self.changed_secrets(*kind, name);
            // Do not list a URL twice: a change of its host already shows as a changed setting.
            secrets
                .retain(|key| new.and_then(|new| new.get(key)) == old.and_then(|old| old.get(key)));
            let (change, verb, keys) = match (old, new) {
                (None, _) => ("added", "add", Vec::new()),
                (_, None) => ("removed", "remove", Vec::new()),
                (Some(old), Some(new)) => match [differing(old, new), secrets.clone()].concat() {
                    keys if keys.is_empty() => continue,
                    keys => ("changed", "change", keys),
                },
            };
            let mut new = new.cloned();
            if let Some(keys) = &mut new {
                keys.extend(secrets.iter().map(|key| (key.clone(), "(changed)".into())));
            }
            let audit_event = AuditEvent::new(self.who, &format!("{}.{verb}", kind.name()))
                .before(old.cloned().into())
                .after(new.into());
            self.change.audit_events.push(match kind {
                Kind::Connection => audit_event.of(name),
                Kind::Application | Kind::Job(_) => audit_event.within(name),
            });
            if keys != ["enabled"] {
                self.change.fixed.extend(self.affected(*kind, name));
            }
            if *kind == Kind::Job(Section::Collectors)
                && keys.iter().any(|key| !SCHEDULE_KEYS.contains(&key.as_str()))
            {
                self.change.unverified.push(name.clone());
            }
            let (kind, name) = (kind.name(), name.clone());
            let item = ItemChange { kind, name, change, keys, consequences: Vec::new() };
            self.applied.changes.push(item);
        }
        self.warn_of_removals().await?;
        self.warn_of_collectors().await
    }

    /// The keys of an item's secrets that this change sets, replaces or drops.
    fn changed_secrets(&self, kind: Kind, name: &str) -> Vec<String> {
        let places = match kind {
            Kind::Connection => Place::of_connection(name).into(),
            Kind::Job(Section::Webhooks) => self.places_of_webhook(name).unwrap_or_default(),
            Kind::Application | Kind::Job(_) => Vec::new(),
        };
        let changed = places.into_iter().filter(|(_, place)| self.has_changed(place));
        changed.map(|(key, _)| key).collect()
    }

    /// The applications or the job whose runs depend on this item.
    fn affected(&self, kind: Kind, name: &str) -> Vec<String> {
        let users = self.stored.applications.iter().filter(|(_, row)| row.connection == name);
        match kind {
            Kind::Connection => users.map(|(name, _)| name.clone()).collect(),
            Kind::Job(Section::Webhooks) => Vec::new(),
            Kind::Application | Kind::Job(_) => vec![name.to_owned()],
        }
    }

    async fn warn_of_removals(&mut self) -> Result<()> {
        let backlogs = self.host.store.outbox.backlogs().await?;
        let Self { applied, is_removal, stored, .. } = self;
        for change in applied.changes.iter_mut().filter(|item| item.change == "removed") {
            let Ok(job) = change.name.parse::<JobName>() else { continue };
            if !*is_removal {
                applied.warnings.push(problem!("job_removed", job = job));
            }
            let role = if change.kind == "collector" { Role::Collector } else { Role::Delivery };
            let removed = Queue { role, job: job.clone() };
            // A webhook that replaces a delivery, or the reverse, takes over its queue.
            let is_taken_over =
                stored.applications.get(&job.application).is_some_and(|row| row.has(&removed));
            let is_stranded = |queue: &Queue| *queue == removed && !is_taken_over;
            if let Some((_, backlog)) = backlogs.iter().find(|(queue, _)| is_stranded(queue)) {
                let stranded = backlog.stranded(&job);
                change.consequences.push(stranded.clone());
                applied.warnings.push(stranded);
            }
        }
        Ok(())
    }

    /// Checks each collector that changes, or whose application or connection changes.
    async fn warn_of_collectors(&mut self) -> Result<()> {
        let Applied { changes, warnings, .. } = &mut self.applied;
        for (name, row) in &self.stored.applications {
            let prefix = format!("{name}/");
            if !self.change.fixed.iter().any(|item| item == name || item.starts_with(&prefix)) {
                continue;
            }
            let application = Application::read(name, &row.definition)?;
            let connection = &self.stored.connection(&row.connection)?.definition;
            let connection = Connection::read(connection, &mut Vec::new())?;
            for job in application.jobs.iter().filter(|job| job.role == Role::Collector) {
                let job_name = job.name.to_string();
                let causes = [
                    ("collector", &job_name),
                    ("application", name),
                    ("connection", &row.connection),
                ];
                let position =
                    |cause| changes.iter().position(|item| (item.kind, &item.name) == cause);
                let Some(at) = causes.into_iter().find_map(position) else { continue };
                let ItemChange { kind, consequences, .. } = &mut changes[at];
                let field = job.field();
                if *kind == "collector" && will_never_run(&self.before, job) {
                    consequences.push(problem!("job_never_runs", job = job.name).under(&field));
                }
                // Skip a plugin that cannot be loaded: the job reports that problem itself.
                if !self.host.store.checkpoints.latest(&job.name, 1).await?.is_empty()
                    && let Some(step) = job.step()
                    && let Ok(step) =
                        Step::bind(self.host, &application, job, step, &row.pins).await
                    && let Some(mismatch) =
                        collect::predict_mismatch(self.host, &connection, &application, job, &step)
                            .await?
                {
                    let facts = vec![("job", job_name)];
                    let warning =
                        mismatch.within("checkpoint_mismatch-foreseen", facts).under(&field);
                    warnings.push(warning.clone());
                    consequences.push(warning);
                }
            }
        }
        Ok(())
    }
}

/// Whether a collector has no schedule, although it feeds deliveries or had a schedule before.
/// Such a collector is probably not meant to run only on demand.
fn will_never_run(before: &Definitions, job: &Job) -> bool {
    let former = find_job(before, job.role, &job.name);
    let had_schedule = former.is_some_and(|job| job.routing.schedule.is_some());
    job.routing.schedule.is_none() && (had_schedule || !job.routing.deliver_to.is_empty())
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Connection => "connection",
            Self::Application => "application",
            Self::Job(section) => section.noun(),
        }
    }
}

fn items(all: &Definitions) -> Items {
    let keys = |definition: &Value| definition.as_object().cloned().unwrap_or_default();
    let mut items = Items::new();
    for (name, row) in &all.connections {
        items.insert((Kind::Connection, name.clone()), keys(&row.definition));
    }
    for (name, row) in &all.applications {
        let mut settings = keys(&row.definition);
        for section in Section::ALL {
            settings.shift_remove(section.key());
            let item = |(job, definition)| {
                ((Kind::Job(section), format!("{name}/{job}")), keys(definition))
            };
            items.extend(row.jobs(section).map(item));
        }
        items.insert((Kind::Application, name.clone()), settings);
    }
    items
}

/// The keys whose values differ. Values are compared as text, since key order matters in a sort.
fn differing(old: &Map<String, Value>, new: &Map<String, Value>) -> Vec<String> {
    let text = |keys: &Map<String, Value>, key| {
        keys.get(key).filter(|value| !value.is_null()).map(Value::to_string)
    };
    let all = new.keys().chain(old.keys().filter(|key| !new.contains_key(*key)));
    all.filter(|key| text(old, *key) != text(new, *key)).cloned().collect()
}
