//! The jobs that a draft edits, each as it was and as it will be.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use eclusa_config::{Application, Connection, Job};
use eclusa_core::Problem;
use eclusa_engine::application::{Host, Step};
use eclusa_store::{ApplicationRow, Definitions, Pin, Queue};

use super::{Draft, left_out};
use crate::ItemChange;

/// A job that is added, or whose own keys, application's keys or connection change. A pause and a
/// rename are no edits.
#[derive(Clone)]
pub(super) struct EditedJob {
    pub(super) queue: Queue,
    /// Also set for a job that was left out. Its routes have the names that they have after the change.
    pub(super) before: Option<Placed>,
    pub(super) after: Placed,
}

/// A job with what surrounds it.
#[derive(Clone)]
pub(super) struct Placed {
    pub(super) application: Arc<Application>,
    pub(super) job: Job,
    pub(super) connection: Arc<Connection>,
    pub(super) pins: Arc<BTreeMap<String, Pin>>,
}

impl Placed {
    /// The job's main step. `None` for a webhook, and for a job that its plugin refuses.
    pub(super) async fn bind(&self, host: &Host) -> Option<Step> {
        let Self { application, job, pins, .. } = self;
        Box::pin(Step::bind(host, application, job, job.step()?, pins)).await.ok()
    }
}

/// Every job of the applications that can be read.
pub(super) fn placed(all: &Definitions) -> Vec<(Queue, Placed)> {
    let applications = all.applications.iter();
    applications.filter_map(|(name, row)| placed_in(all, name, row)).flatten().collect()
}

pub(super) fn placed_in(
    all: &Definitions,
    name: &str,
    row: &ApplicationRow,
) -> Option<Vec<(Queue, Placed)>> {
    let application = Arc::new(Application::read(name, &row.definition).ok()?);
    let read =
        |name| Connection::read(&all.connections.get(name)?.definition, &mut Vec::new()).ok();
    let connections: HashMap<_, _> =
        row.connections().map(|name| Some((name, Arc::new(read(name)?)))).collect::<Option<_>>()?;
    let pins = Arc::new(row.pins.clone());
    let place = |job: &Job| {
        let (application, connection, pins) =
            (application.clone(), connections[row.connection_of(job.role)].clone(), pins.clone());
        (row.queue(job.role, &job.name), Placed { application, job: job.clone(), connection, pins })
    };
    Some(application.jobs.iter().map(place).collect())
}

impl Draft<'_> {
    pub(super) fn edited_jobs(&self) -> Vec<EditedJob> {
        self.edited.clone()
    }

    /// Call this once the changes are listed.
    pub(super) fn find_edited_jobs(&mut self) {
        let changes = &self.applied.changes;
        self.positions = (changes.iter().enumerate())
            .map(|(at, item)| ((item.kind, item.name.clone()), at))
            .collect();
        let is_edit = |item: &&ItemChange| {
            item.change == "added" || item.keys.iter().any(|key| key != "enabled")
        };
        let edits = changes.iter().filter(is_edit).filter(|_| !self.is_rename);
        let edits = HashSet::<_>::from_iter(edits.map(|item| (item.kind, item.name.as_str())));
        let owners =
            HashSet::<_>::from_iter(edits.iter().filter_map(|(_, name)| name.split('/').next()));
        let renamed = self.renamed_deliveries();
        for (name, row) in &self.stored.applications {
            let is_whole = ["application", "mirror"]
                .iter()
                .any(|kind| edits.contains(&(*kind, name.as_str())))
                || row.connections().any(|used| edits.contains(&("connection", used.as_str())));
            if !is_whole && !owners.contains(name.as_str()) {
                continue;
            }
            let former = self.before.applications.get(name);
            let former = former.and_then(|row| {
                let place = |row: &_| placed_in(&self.before, name, row);
                place(&left_out::put_back(row)).or_else(|| place(row))
            });
            let mut former = HashMap::<_, _>::from_iter(former.into_iter().flatten());
            for (queue, after) in placed_in(&self.stored, name, row).into_iter().flatten() {
                let job = &after.job;
                if is_whole
                    || edits.contains(&(job.section().noun(), job.name.to_string().as_str()))
                {
                    let mut before = former.remove(&queue);
                    let routes = before.iter_mut().flat_map(|old| {
                        old.job.routing.deliver_to.iter_mut().chain(&mut old.job.host.copy_to)
                    });
                    for route in routes {
                        *route = renamed.get(route).unwrap_or(route).clone();
                    }
                    self.edited.push(EditedJob { queue, before, after });
                }
            }
        }
    }

    /// Whether the job has an entry of its own among the changes.
    pub(super) fn is_listed(&self, job: &Job) -> bool {
        self.positions.contains_key(&(job.section().noun(), job.name.to_string()))
    }

    /// Adds a consequence to the change of the job, or else of its application or its connection.
    pub(super) fn note(&mut self, job: &Job, problem: Problem) {
        let application = &job.name.application;
        let connection = self
            .stored
            .applications
            .get(application)
            .map(|row| row.connection_of(job.role).clone());
        let causes = [
            (job.section().noun(), job.name.to_string()),
            ("application", application.clone()),
            ("mirror", application.clone()),
            ("connection", connection.unwrap_or_default()),
        ];
        if let Some(at) = causes.iter().find_map(|cause| self.positions.get(cause)) {
            self.applied.changes[*at].consequences.push(problem.under(&job.field()));
        }
    }

    /// Like [`note`](Self::note), and adds it to the warnings too.
    pub(super) fn warn(&mut self, job: &Job, problem: Problem) {
        self.applied.warnings.push(problem.clone().under(&job.field()));
        self.note(job, problem);
    }
}
