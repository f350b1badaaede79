//! A change to the configuration, checked against all that is stored before any of it is saved.

mod changes;
mod connection;
mod consequences;
mod copies;
mod edited;
mod identity;
mod kept_keys;
mod left_out;
mod loops;
mod mirror;
mod notify;
mod overlaps;
mod probation;
mod replies;
mod rollback;
mod route;
mod secret;
mod service;
mod tenant;
mod version;
mod webhook;

use std::collections::{BTreeMap, HashMap};

use eclusa_config as config;
use eclusa_config::{Application, Configuration, Mirror, Origin, Section, Table, Under};
use eclusa_core::{JobName, Problem, Result, Role};
use eclusa_engine::application::{Host, Step};
use eclusa_engine::collect;
use eclusa_sandbox::plugin::BuiltIn;
use eclusa_sandbox::{Severity, Validation};
use eclusa_store::{ApplicationRow, Change, Definitions, Lease, Pin, Queue, Swap};
use jiff::Timestamp;
use serde_json::Value;

use self::edited::EditedJob;
pub(crate) use self::kept_keys::KeptKey;
use self::rollback::Restoring;
use self::secret::NewSecret;
pub(crate) use self::secret::{Place, load_keys};
pub(crate) use self::webhook::address;
use crate::{Applied, Runtime};

pub(crate) struct Draft<'a> {
    host: &'a Host,
    runtime: &'a Runtime,
    /// Whether the caller asked for a removal, and did not only leave an item out.
    pub(crate) is_removal: bool,
    /// Whether the change only renames.
    is_rename: bool,
    /// Whether the caller gave a whole configuration, and not a change to what is saved.
    is_whole: bool,
    /// Whether the change is of a kind that a tenant may make, and within its scope.
    is_permitted: bool,
    /// Set in a rollback.
    restoring: Option<Restoring>,
    /// The lease on the configuration. `None` in a dry run.
    editing: Option<Lease>,
    /// The configuration with the changes so far.
    pub(crate) stored: Definitions,
    before: Definitions,
    pub(crate) change: Change,
    /// The secrets that were given, and are not yet encrypted.
    secrets: Vec<NewSecret>,
    /// The plugins' validation of each job that this change saves.
    validations: BTreeMap<(Role, JobName), Validation>,
    pub(crate) applied: Applied,
    /// Where each item is among the changes, by its kind and name.
    positions: HashMap<(&'static str, String), usize>,
    edited: Vec<EditedJob>,
    /// The collectors whose pending messages go to their routes.
    forwarded: Vec<JobName>,
}

impl<'a> Draft<'a> {
    pub(crate) async fn open(runtime: &'a Runtime, dry_run: bool) -> Result<Self> {
        let host = &*runtime.host;
        let editing = if dry_run { None } else { Some(host.lock_config().await?) };
        let stored = host.store.definitions.load().await?;
        Ok(Self {
            host,
            runtime,
            is_removal: false,
            is_rename: false,
            is_whole: false,
            is_permitted: false,
            restoring: None,
            editing,
            before: stored.clone(),
            stored,
            change: Change { who: runtime.who.to_string(), ..Change::default() },
            secrets: Vec::new(),
            validations: BTreeMap::new(),
            applied: Applied::default(),
            positions: HashMap::new(),
            edited: Vec::new(),
            forwarded: Vec::new(),
        })
    }

    pub(crate) async fn of(
        runtime: &'a Runtime,
        configuration: &Configuration,
        dry_run: bool,
    ) -> Result<Self> {
        let mut draft = Self { is_whole: true, ..Self::open(runtime, dry_run).await? };
        Box::pin(draft.put(configuration)).await.map(|()| draft)
    }

    /// Reports a problem for each connection and each job that has one.
    pub(crate) async fn put(&mut self, configuration: &Configuration) -> Result<()> {
        self.expect_permitted()?;
        let Configuration { root, origin } = configuration;
        let mut root = Table::new(root);
        let connections = root.table("connections")?;
        let applications = root.table("applications")?;
        let mirrors = root.table("mirrors")?;
        root.finish()?;

        let mut problems = Vec::new();
        for (name, definition) in connections.into_iter().flatten() {
            let field = format!("connections.{name}");
            let mut warnings = Vec::new();
            let put = self.put_connection(name, definition.clone(), origin, &mut warnings);
            problems.extend(put.under(&field).err());
            self.warn_under(&field, warnings);
            self.applied.connections.push(name.clone());
        }
        for (name, definition) in applications.into_iter().flatten() {
            let put = async {
                self.expect_kind(name, definition, false)?;
                self.put_application(name, definition.clone(), origin).await
            };
            problems.extend(put.await.err());
        }
        for (name, table) in mirrors.into_iter().flatten() {
            problems.extend(Box::pin(self.put_mirror(name, table)).await.err());
        }
        Problem::join(problems)?;
        self.warn_of_changed_services().await
    }

    async fn put_application(
        &mut self,
        name: &str,
        mut definition: Value,
        origin: &Origin,
    ) -> Result<()> {
        let given = self.take_webhook_secrets(name, &mut definition, origin)?;
        let mut application = Application::read(name, &definition)?;
        let field = Application::field(name, &definition);
        let connection = application.connection.clone();
        let destination = application.mirror.as_ref().map(|mirror| mirror.to.clone());
        let references = match &destination {
            Some(to) => vec![("from", &connection), ("to", to)],
            None => vec![("connection", &connection)],
        };
        // A connection that this change names but could not save has a problem of its own.
        for (key, name) in references {
            if let Err(missing) = self.stored.connection(name)
                && !self.applied.connections.contains(name)
            {
                return Err(bad_reference(missing).under(key).under(&field));
            }
        }
        let pins = self.pin(&application).await.under(&field)?;
        let ids = self.identify(&application, &pins, &given).await;
        let kept_keys = self.keep_keys(&application, &mut definition, &ids);
        if !kept_keys.is_empty() {
            application = Application::read(name, &definition)?;
        }
        let mut secrets = self.put_webhook_secrets(&application, &ids, given)?;

        let mut problems =
            Vec::from_iter(self.check_asked_versions(&application, &ids, &pins).await.err());
        for job in &application.jobs {
            let queue = ids.queue(job.role, &job.name);
            for step in job.steps() {
                problems
                    .extend(self.check_step(&application, &queue, job, step, &pins).await.err());
            }
        }
        let new = || ApplicationRow { named_at: Some(Timestamp::now()), ..Default::default() };
        let mut former = self.before.applications.get(name).cloned().unwrap_or_else(new);
        former.probations.retain(|id, _| ids.name_of(&Queue::delivery(id)).is_some());
        former.left_out = left_out::after(&former, &application, &ids);
        secrets.extend(former.secrets.iter().filter_map(|(account, sealed)| {
            let webhook = Queue::delivery(&account.split(' ').next()?.to_owned().into());
            former
                .left_out
                .contains_key(&webhook.to_string())
                .then(|| (account.clone(), sealed.clone()))
        }));
        let row = ApplicationRow {
            definition,
            connection,
            destination,
            pins,
            ids,
            secrets,
            kept_keys,
            ..former
        };
        self.stored.applications.insert(name.to_owned(), row);
        self.applied.applications.push(name.to_owned());
        Problem::join(problems)
    }

    /// Validates a step with its plugin and, if the plugin is swapped, checks the checkpoints.
    async fn check_step(
        &mut self,
        application: &Application,
        queue: &Queue,
        job: &config::Job,
        step: &config::Step,
        pins: &BTreeMap<String, Pin>,
    ) -> Result<()> {
        let named = |problem| version::naming_version(problem, &step.plugin, pins);
        let bound = Step::bind(self.host, application, job, step, pins).await.map_err(named)?;
        let is_refusal = |warning: &&Problem| Severity::of(warning) == Some(Severity::Refusal);
        let refusal = bound.validation.warnings.iter().find(is_refusal);
        if let Some(refusal) = refusal.filter(|_| !self.was_saved_as(queue, job)) {
            return Err(named(refusal.clone()));
        }
        let is_match =
            |(of, swap): &(String, Swap)| *of == application.name && swap.plugin == step.plugin;
        if step.role == Role::Collector
            && let Some(at) = self.change.swaps.iter().position(is_match)
        {
            let pin = &pins[&step.plugin];
            let may_rewind = self.restoring.as_ref().is_some_and(|rollback| rollback.may_rewind);
            let (check, risk) =
                self.host.check_checkpoints(&queue.id, job, &bound, pin, may_rewind).await?;
            self.change.format_checks.push(check);
            self.change.swaps[at].1.warnings.extend(risk.clone());
            self.applied.warnings.extend(risk);
        }
        if step.role != Role::Transformer {
            self.validations.insert((job.role, job.name.clone()), bound.validation.clone());
        }
        self.warn_of_service(application, job, &bound);
        self.applied.warnings.extend(bound.validation.warnings);
        Ok(())
    }

    /// Whether the job has been saved before with the same step settings and the same collection.
    fn was_saved_as(&self, queue: &Queue, job: &config::Job) -> bool {
        let application = &job.name.application;
        let name = self.before.applications.get(application).and_then(|row| row.ids.name_of(queue));
        let saved = name
            .and_then(|name| find_job(&self.before, job.role, &JobName::new(application, name)));
        self.restoring.is_some()
            || saved.is_some_and(|saved| {
                let settings =
                    [&saved, job].map(|job| Vec::from_iter(job.steps().map(|step| &step.settings)));
                saved.collection == job.collection && settings[0] == settings[1]
            })
    }

    fn warn_under(&mut self, field: &str, warnings: Vec<Problem>) {
        self.applied.warnings.extend(warnings.into_iter().map(|warning| warning.under(field)));
    }

    pub(crate) fn remove_application(&mut self, name: &str) {
        self.stored.applications.remove(name);
        self.applied.applications.push(name.to_owned());
    }

    /// Saves a job within its application, or removes it for `None`.
    pub(crate) async fn put_job(
        &mut self,
        section: Section,
        job: &JobName,
        definition: Option<Value>,
    ) -> Result<()> {
        self.permit(&job.application)?;
        self.expect_editable(job)?;
        definition.iter().try_for_each(|given| self.check_tenant_keys(section, job, given))?;
        let mut application = self.stored.application(&job.application)?.definition.clone();
        let mut jobs = application[section.key()].as_object().cloned().unwrap_or_default();
        match definition {
            Some(definition) => drop(jobs.insert(job.job.clone(), definition)),
            None => {
                jobs.shift_remove(&job.job);
                if let Some(row) = self.stored.applications.get_mut(&job.application) {
                    row.ids.remove(section.role(), &job.job);
                }
            }
        }
        application[section.key()] = jobs.into();
        self.put_application(&job.application, application, &Origin::Caller).await?;
        self.check_tenant_job(section, job)?;
        // The other jobs' warnings were given when they were saved.
        let prefix = format!("{}.", section.field(job));
        self.applied.warnings.retain(|warning| {
            format!("{}.", warning.field().unwrap_or_default()).starts_with(&prefix)
        });
        self.validations.retain(|(role, name), _| (*role, name) == (section.role(), job));
        Ok(())
    }

    /// Sets `enabled` in an application or a job. No plugin is called, so a broken job can be
    /// paused.
    pub(crate) async fn enable(
        &mut self,
        application: &str,
        job: Option<(Section, &str)>,
        is_enabled: bool,
    ) -> Result<()> {
        self.permit(application)?;
        let Some(row) = self.stored.applications.get_mut(application) else { return Ok(()) };
        let keys = match job {
            Some((section, job)) => &mut row.definition[section.key()][job],
            None => &mut row.definition,
        };
        match keys.as_object_mut() {
            Some(keys) if is_enabled => drop(keys.shift_remove("enabled")),
            Some(keys) => drop(keys.insert("enabled".into(), false.into())),
            None => {}
        }
        // A mirror counts as paused while one of its jobs is.
        if is_enabled && job.is_none() && Mirror::is(&row.definition) {
            row.definition = Mirror::stored(Mirror::written(row.definition.take()))?;
            row.definition.as_object_mut().map(|keys| keys.shift_remove("enabled"));
        }
        self.applied.applications.push(application.to_owned());
        // Resuming what was paused only ends the pause.
        if is_enabled
            && self.before.applications.get(application)
                == self.stored.applications.get(application)
        {
            self.confirm_settings(application, job).await?;
        }
        Ok(())
    }

    /// Checks the collectors' `deliver_to` routes, and returns all warnings so far.
    pub(crate) async fn route(&mut self) -> Result<&[Problem]> {
        self.expect_permitted()?;
        self.follow_renames();
        let checked = self.check_routes();
        if checked.is_ok() {
            self.warn_of_routes().await?;
        }
        self.conceal(checked)?;
        Ok(&self.applied.warnings)
    }

    /// Makes the last checks, and lists the changes with their consequences.
    pub(crate) async fn plan(&mut self) -> Result<()> {
        self.route().await?;
        Box::pin(self.list_changes()).await?;
        if self.restoring.is_some() {
            self.note_undone_deliveries();
        }
        self.check_copies()?;
        Box::pin(self.check_replies()).await?;
        Box::pin(self.check_loops()).await?;
        Box::pin(self.check_shared_mirrors()).await?;
        Box::pin(self.warn_of_other_documents()).await;
        Box::pin(self.warn_of_overlaps()).await
    }

    pub(crate) async fn save(mut self) -> Result<Applied> {
        let planned = Box::pin(self.plan()).await;
        self.conceal(planned)?;
        let Some(editing) = self.editing.take() else { return Ok(self.applied) };
        self.seal_secrets()?;
        let rows =
            self.applied.applications.iter().filter_map(|name| self.stored.applications.get(name));
        let pins = rows
            .flat_map(|row| &row.pins)
            .filter_map(|(name, pin)| BuiltIn::find(name, &pin.version));
        for built_in in BTreeMap::from_iter(pins.map(|it| (it.name, it))).into_values() {
            Box::pin(crate::upgrade::adopt(self.host, built_in)).await?;
        }
        self.change.connections = differences(&self.before.connections, &self.stored.connections);
        self.change.applications =
            differences(&self.before.applications, &self.stored.applications);
        self.applied.revisions =
            self.host.store.definitions.save(self.change, &editing.fence()).await?;
        drop(editing);
        self.host.invalidate_snapshots();
        self.host.retain(&self.stored);
        self.runtime.tokens.clear();
        for job in &self.forwarded {
            if let Err(problem) = Box::pin(collect::forward(self.host, job)).await {
                tracing::warn!(%job, %problem, "its waiting messages move at its next run");
            }
        }
        Ok(self.applied)
    }
}

/// Reads a job from its application's definition. `None` if it is absent, or that is invalid.
fn find_job(all: &Definitions, role: Role, name: &JobName) -> Option<config::Job> {
    let row = all.applications.get(&name.application)?;
    Application::read(&name.application, &row.definition).ok()?.job(role, &name.job).cloned()
}

/// Turns `not_found` into a `config_invalid` problem that names the missing item.
fn bad_reference(missing: Problem) -> Problem {
    missing.within("config_invalid-reference", Vec::new())
}

/// The changed rows. Compares `Debug` output, since `==` on JSON objects ignores key order.
fn differences<T: Clone + std::fmt::Debug>(
    before: &BTreeMap<String, T>,
    after: &BTreeMap<String, T>,
) -> Vec<(String, Option<T>)> {
    let differs =
        |name: &&String| format!("{:?}", before.get(*name)) != format!("{:?}", after.get(*name));
    let removed = before.keys().filter(|name| !after.contains_key(*name));
    let changed = after.keys().filter(differs).chain(removed);
    changed.map(|name| (name.clone(), after.get(name).cloned())).collect()
}
