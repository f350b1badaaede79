use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use eclusa_core::{JobName, Problem, Result, Role, check_name, problem};
use eclusa_guard::Grants;
use semver::Version;
use serde_json::{Map, Value};

use crate::job::check_collection;
use crate::table::describe;
use crate::{BUILT_IN, Job, Limits, Mirror, Section, Table, Under};

/// One connection, and the jobs that use it.
#[derive(Clone, Debug)]
pub struct Application {
    pub name: String,
    pub connection: String,
    /// If false, all the jobs and the keep-alive are disabled too.
    pub enabled: bool,
    /// The default plugin for the jobs.
    pub plugin: String,
    pub versions: BTreeMap<String, Version>,
    pub keep_alive: Option<Duration>,
    /// The deliveries and webhooks that are told when a job becomes wrong, and when it recovers.
    pub notify: Vec<JobName>,
    pub variables: Map<String, Value>,
    pub read: Option<Vec<String>>,
    pub limits: Limits,
    pub jobs: Vec<Job>,
    pub mirror: Option<Mirror>,
}

impl Application {
    /// Fails with the first problem in the application's keys, or with one problem per invalid job.
    pub fn read(name: &str, definition: &Value) -> Result<Self> {
        let field = Self::field(name, definition);
        let (mut application, sections) = Self::read_keys(name, definition).under(&field)?;
        if let Some(mirror) = &application.mirror {
            application.jobs = mirror.jobs(name, &application.plugin, definition).into();
            application.jobs.iter_mut().for_each(|job| job.enabled &= application.enabled);
            return Ok(application);
        }
        let mut problems = Vec::new();
        for (section, jobs) in Section::ALL.into_iter().zip(sections) {
            for (job, definition) in jobs.into_iter().flatten() {
                let name = JobName::new(name, job);
                let field = section.field(&name);
                let job = check_name(job)
                    .and_then(|()| Job::read(name, section, definition, &application.plugin));
                problems.extend(job.and_then(|job| application.add_job(job)).under(&field).err());
            }
        }
        Problem::join(problems).map(|()| application)
    }

    /// The path of a stored application or mirror in a configuration.
    pub fn field(name: &str, definition: &Value) -> String {
        format!("{}.{name}", if Mirror::is(definition) { "mirrors" } else { "applications" })
    }

    fn read_keys<'a>(name: &str, definition: &'a Value) -> Result<(Self, Sections<'a>)> {
        check_name(name)?;
        let mut table = Table::of(definition)?;
        let is_mirror = Mirror::is(definition);
        let connection_key = if is_mirror { "from" } else { "connection" };
        let connection = table.text(connection_key)?;
        let plugin = table.text("plugin")?.unwrap_or(BUILT_IN);
        let versions =
            table.table("versions")?.into_iter().flatten().map(version).collect::<Result<_>>()?;
        let enabled = table.flag("enabled")?.unwrap_or(true);
        let keep_alive = table.duration("keep_alive")?.filter(|_| enabled);
        let notify = table.job_names("notify", name)?;
        let (variables, read, mirror) = match is_mirror {
            true => (None, None, Some(Mirror::read(&mut table)?)),
            false => (table.table("variables")?, table.names("read")?, None),
        };
        let mut variables = variables.cloned().unwrap_or_default();
        variables.retain(|_, value| !value.is_null());
        let limits = table.table("limits")?.map(|limits| Limits::read(Table::new(limits)));
        let limits = limits.transpose().under("limits")?.unwrap_or_default();
        let sections =
            [table.table("collectors")?, table.table("deliveries")?, table.table("webhooks")?];
        table.finish()?;

        read.iter().flatten().try_for_each(|name| check_collection(name)).under("read")?;
        let application = Self {
            name: name.to_owned(),
            connection: table.required(connection_key, connection)?.to_owned(),
            enabled,
            plugin: plugin.to_owned(),
            versions,
            keep_alive,
            notify,
            variables,
            read,
            limits,
            jobs: Vec::new(),
            mirror,
        };
        Ok((application, sections))
    }

    fn add_job(&mut self, mut job: Job) -> Result<()> {
        if job.webhook().is_some() && self.job(job.role, &job.name.job).is_some() {
            return Err(problem!("config_invalid-shared_name", name = job.name.job));
        }
        if job.role == Role::Collector {
            self.check_grant(&job.collection).under("collection")?;
        }
        job.host.lookup.iter().try_for_each(|name| self.check_grant(name)).under("host.lookup")?;
        let lacks_default = |name: &&String| !self.variables.contains_key(*name);
        if job.routing.schedule.is_some()
            && let Some(name) = job.routing.parameters.iter().find(lacks_default)
        {
            return Err(problem!("config_invalid-no_default", name = name).under("parameters"));
        }
        job.enabled &= self.enabled;
        self.jobs.push(job);
        Ok(())
    }

    fn check_grant(&self, collection: &str) -> Result<()> {
        if self.grants().allows(collection) {
            return Ok(());
        }
        check_collection(collection)?;
        Err(problem!("config_invalid-ungranted", name = collection))
    }

    pub fn grants(&self) -> Grants {
        match &self.mirror {
            Some(mirror) => Grants::of_mirror(mirror.selection()),
            None => Grants::new(self.read.clone()),
        }
    }

    /// The connection that a job with this role reads or writes.
    pub fn connection_of(&self, role: Role) -> &str {
        self.mirror
            .as_ref()
            .filter(|_| role != Role::Collector)
            .map_or(&self.connection, |it| &it.to)
    }

    /// Each plugin that a job uses or that `versions` names.
    pub fn plugins(&self) -> BTreeSet<&String> {
        let used = self.jobs.iter().flat_map(Job::steps).map(|step| &step.plugin);
        used.chain(self.versions.keys()).collect()
    }

    pub fn job(&self, role: Role, name: &str) -> Option<&Job> {
        self.jobs.iter().find(|job| job.role == role && job.name.job == name)
    }
}

/// The definitions of the jobs, in the order of `Section::ALL`.
type Sections<'a> = [Option<&'a Map<String, Value>>; Section::ALL.len()];

fn version((plugin, version): (&String, &Value)) -> Result<(String, Version)> {
    let parsed = version.as_str().and_then(|text| text.trim().parse().ok());
    let invalid = || problem!("config_invalid-version", found = describe(version)).under(plugin);
    Ok((plugin.clone(), parsed.ok_or_else(invalid).under("versions")?))
}
