//! What a draft adds, changes and removes, and what will come of that.

use std::collections::BTreeMap;

use eclusa_config::{Application, Connection, Job, Section};
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_engine::application::Step;
use eclusa_engine::collect;
use eclusa_store::{AuditEvent, Definitions, Queue};
use serde::Serialize;
use serde_json::{Map, Value};

use super::Draft;
use super::secret::Place;

/// The keys that say only when a collector runs.
const TIMING: [&str; 4] = ["enabled", "every", "cron", "time_zone"];

/// What a save does to one connection, application or job.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ItemChange {
    /// `connection`, `application`, `collector`, `delivery` or `webhook`.
    pub kind: &'static str,
    /// A job's is `application/job`.
    pub name: String,
    /// `added`, `changed` or `removed`.
    pub change: &'static str,
    /// For one that is changed, the keys that differ.
    pub keys: Vec<String>,
    /// What will follow from it. Those that stop a job or strand a message are among the save's
    /// warnings too.
    pub consequences: Vec<Problem>,
}

/// By kind and name, the keys of each item. An application's are without its jobs.
type Items = BTreeMap<(Kind, String), Map<String, Value>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Connection,
    Application,
    Job(Section),
}

impl Draft<'_> {
    /// Lists the changes in the answer, and in the record of changes.
    pub(super) async fn list_changes(&mut self) -> Result<()> {
        let before = items(&self.before);
        let after = items(&self.stored);
        let mut all = Vec::from_iter(
            after.keys().chain(before.keys().filter(|own| !after.contains_key(*own))),
        );
        all.sort();
        for item @ (kind, name) in all {
            let was = before.get(item);
            let is = after.get(item);
            let mut secrets = self.changed_secrets(*kind, name);
            // A URL is listed once, and its entry shows any change of its host.
            secrets.retain(|key| is.and_then(|is| is.get(key)) == was.and_then(|was| was.get(key)));
            let (change, verb, keys) = match (was, is) {
                (None, _) => ("added", "add", Vec::new()),
                (_, None) => ("removed", "remove", Vec::new()),
                (Some(was), Some(is)) => match [differing(was, is), secrets.clone()].concat() {
                    keys if keys.is_empty() => continue,
                    keys => ("changed", "change", keys),
                },
            };
            let mut is = is.cloned();
            if let Some(keys) = &mut is {
                keys.extend(secrets.iter().map(|key| (key.clone(), "(changed)".into())));
            }
            let audit_event = AuditEvent::new(self.who, &format!("{}.{verb}", kind.name()))
                .before(was.cloned().into())
                .after(is.into());
            self.change.audit_events.push(if *kind == Kind::Connection {
                audit_event.of(name)
            } else {
                audit_event.within(name)
            });
            if keys != ["enabled"] {
                self.change.fixed.extend(self.affected(*kind, name));
            }
            if *kind == Kind::Job(Section::Collectors)
                && keys.iter().any(|key| !TIMING.contains(&key.as_str()))
            {
                self.change.unverified.push(name.clone());
            }
            let kind = kind.name();
            let name = name.clone();
            self.applied.changes.push(ItemChange {
                kind,
                name,
                change,
                keys,
                consequences: Vec::new(),
            });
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
        places
            .into_iter()
            .filter(|(_, place)| self.has_changed(place))
            .map(|(key, _)| key)
            .collect()
    }

    /// The applications or the job whose runs an item has a part in.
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
        for change in applied.changes.iter_mut().filter(|own| own.change == "removed") {
            let Ok(job) = change.name.parse::<JobName>() else { continue };
            if !*is_removal {
                applied.warnings.push(problem!("job_removed", job = job));
            }
            let role = if change.kind == "collector" { Role::Collector } else { Role::Delivery };
            let own = Queue { role, job: job.clone() };
            // A delivery and a webhook that take each other's place keep the queue.
            let is_taken_over =
                stored.applications.get(&job.application).is_some_and(|row| row.has(&own));
            let is_own = |queue: &Queue| *queue == own && !is_taken_over;
            if let Some((_, backlog)) = backlogs.iter().find(|(queue, _)| is_own(queue)) {
                let stranded = backlog.stranded(&job);
                change.consequences.push(stranded.clone());
                applied.warnings.push(stranded);
            }
        }
        Ok(())
    }

    /// Looks at each collector that is changed, or whose application or connection is.
    async fn warn_of_collectors(&mut self) -> Result<()> {
        let mut found = Vec::new();
        for (name, row) in &self.stored.applications {
            let prefix = format!("{name}/");
            if !self.change.fixed.iter().any(|own| own == name || own.starts_with(&prefix)) {
                continue;
            }
            let application = Application::read(name, &row.definition)?;
            let connection = Connection::read(
                &self.stored.connection(&row.connection)?.definition,
                &mut Vec::new(),
            )?;
            for job in application.jobs.iter().filter(|job| job.role == Role::Collector) {
                let job_name = job.name.to_string();
                let causes = [
                    ("collector", &job_name),
                    ("application", name),
                    ("connection", &row.connection),
                ];
                let position = |(kind, name)| {
                    self.applied
                        .changes
                        .iter()
                        .position(|own| (own.kind, &own.name) == (kind, name))
                };
                let Some(at) = causes.into_iter().find_map(position) else { continue };
                let field = job.field();
                if self.applied.changes[at].kind == "collector" && self.will_never_run(job) {
                    found.push((
                        at,
                        problem!("job_never_runs", job = job.name).under(&field),
                        false,
                    ));
                }
                // A job whose plugin cannot be loaded says so itself, and is no fault of this change.
                if !self.host.store.checkpoints.latest(&job.name, 1).await?.is_empty()
                    && let Some(step) = job.step()
                    && let Ok(step) =
                        Step::bind(self.host, &application, job, step, &row.pins).await
                    && let Some(mismatch) =
                        collect::predict_mismatch(self.host, &connection, &application, job, &step)
                            .await?
                {
                    found.push((
                        at,
                        mismatch
                            .within("checkpoint_mismatch-foreseen", vec![("job", job_name)])
                            .under(&field),
                        true,
                    ));
                }
            }
        }
        for (at, problem, is_warning) in found {
            self.applied.warnings.extend(is_warning.then(|| problem.clone()));
            self.applied.changes[at].consequences.push(problem);
        }
        Ok(())
    }

    /// A collector that feeds deliveries, or that has had a timetable, is hardly meant to wait for
    /// a caller.
    fn will_never_run(&self, job: &Job) -> bool {
        let former = self.before.applications.get(&job.name.application);
        let former =
            former.and_then(|row| Application::read(&job.name.application, &row.definition).ok());
        let former = former.as_ref().and_then(|own| own.job(job.role, &job.name.job));
        let was_timed = former.is_some_and(|own| own.routing.schedule.is_some());
        job.routing.schedule.is_none() && (was_timed || !job.routing.deliver_to.is_empty())
    }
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
    let connections = all.connections.iter();
    let mut items = Items::from_iter(
        connections.map(|(name, row)| ((Kind::Connection, name.clone()), keys(&row.definition))),
    );
    for (name, row) in &all.applications {
        let mut own = keys(&row.definition);
        for section in Section::ALL {
            own.shift_remove(section.key());
            let item = |(job, definition)| {
                ((Kind::Job(section), format!("{name}/{job}")), keys(definition))
            };
            items.extend(row.jobs(section).map(item));
        }
        items.insert((Kind::Application, name.clone()), own);
    }
    items
}

/// Values are compared as text, since the order of a sort's keys matters.
fn differing(was: &Map<String, Value>, is: &Map<String, Value>) -> Vec<String> {
    let text = |keys: &Map<String, Value>, key| {
        keys.get(key).filter(|own| !own.is_null()).map(Value::to_string)
    };
    let all = is.keys().chain(was.keys().filter(|key| !is.contains_key(*key)));
    all.filter(|key| text(was, *key) != text(is, *key)).cloned().collect()
}
