//! Saving, reading and removing configuration.

use std::collections::BTreeMap;

use eclusa_config::{
    Address, Application, Configuration, Mirror, Origin, Section, WebhookSecret, hidden,
};
use eclusa_core::{JobName, Problem, Result, not_found, problem};
use eclusa_sandbox::plugin::{BuiltIn, digest};
use eclusa_store::{ApplicationRow, Definitions};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::draft::{Draft, address};
use crate::{ItemChange, Runtime};

/// A part of the configuration, by name. A job's name is `application/job`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is what its name says")]
pub enum Item {
    Connection(String),
    Application(String),
    Collector(String),
    Delivery(String),
    Webhook(String),
    Mirror(String),
}

/// An item as it was saved, without its secrets.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Definition {
    /// The item's settings, in the form that [`Edit::put`] takes.
    pub value: Value,
    /// A hash that changes whenever the value does. See [`Edit::if_revision`].
    pub revision: String,
}

/// What a change saved or, in a dry run, would save.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Applied {
    /// The connections that the change names.
    pub connections: Vec<String>,
    /// The applications and mirrors that the change names.
    pub applications: Vec<String>,
    /// Each connection, application, mirror and job that is added, changed, renamed or removed.
    pub changes: Vec<ItemChange>,
    /// By application, the `name@version` chosen for each plugin that the application starts to use
    /// without naming a version. This build's built-in plugin is left out.
    pub plugins: BTreeMap<String, Vec<String>>,
    /// By application, the number of the revision that the change has made. A dry run makes none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub revisions: BTreeMap<String, u64>,
    /// Problems that do not prevent saving, but should be reviewed.
    pub warnings: Vec<Problem>,
}

/// A change to one item. It checks everything, then saves all or nothing.
#[derive(Debug)]
#[must_use]
pub struct Edit<'a> {
    runtime: &'a Runtime,
    item: Item,
    dry_run: bool,
    expected: Option<String>,
    must_be_new: bool,
}

impl Runtime {
    /// Creates or replaces the connections, applications and mirrors that `configuration` names, and
    /// keeps the others. It saves all or nothing. It contacts no server, except to warn if a new
    /// database mirror would write among other documents.
    ///
    /// Fails with `config_invalid` or a more specific code if a setting is refused, with `in_use`
    /// if a removed delivery is still in a `deliver_to`, or with `plugin_incompatible` if a plugin
    /// cannot take its job or read the job's checkpoints.
    pub async fn apply(&self, configuration: &Configuration) -> Result<Applied> {
        Draft::of(self, configuration, false).await?.save().await
    }

    /// Runs every check of [`apply`](Self::apply), and saves nothing.
    ///
    /// Fails if `apply` would refuse the configuration.
    pub async fn check(&self, configuration: &Configuration) -> Result<Applied> {
        Draft::of(self, configuration, true).await?.save().await
    }

    /// Returns the whole configuration without secrets, in a form that `apply` accepts. It hides
    /// the query values of a webhook's URL, and also the path unless that is only plain words.
    pub async fn export(&self) -> Result<Configuration> {
        let stored = self.host.store.definitions.load().await?;
        let connections: Map<_, _> =
            stored.connections.into_iter().map(|(name, row)| (name, row.definition)).collect();
        let (mut applications, mut mirrors) = (Map::new(), Map::new());
        for (name, row) in &stored.applications {
            let mut definition = with_pins(row);
            if Mirror::is(&definition) {
                mirrors.insert(name.clone(), Mirror::written(definition));
                continue;
            }
            for (job, url) in self.urls(name, row).filter(|(_, url)| url.has_plain_path()) {
                hidden::show_path(&mut definition[Section::Webhooks.key()][job], &url);
            }
            applications.insert(name.clone(), definition);
        }
        let sections = [("connections", connections), ("applications", applications)];
        let mirrors = (!mirrors.is_empty()).then_some(("mirrors", mirrors));
        let root = sections
            .into_iter()
            .chain(mirrors)
            .map(|(key, items)| (key.into(), items.into()))
            .collect();
        Ok(Configuration { root, origin: Origin::Caller })
    }

    /// Returns one item. In a webhook's URL, the query values are hidden.
    pub async fn get(&self, item: &Item) -> Result<Definition> {
        let stored = self.host.store.definitions.load().await?;
        let mut found = item.find(&stored)?;
        let Some((name, row)) = item.application(&stored) else { return Ok(found) };
        for (job, url) in self.urls(name, row) {
            match item {
                Item::Application(_) => {
                    hidden::show_path(&mut found.value[Section::Webhooks.key()][job], &url)
                }
                Item::Webhook(webhook) if *webhook == format!("{name}/{job}") => {
                    hidden::show_path(&mut found.value, &url)
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// The name and the decrypted `url` of each webhook. Skips a URL that cannot be decrypted.
    fn urls(
        &self,
        application: &str,
        row: &ApplicationRow,
    ) -> impl Iterator<Item = (String, Address)> {
        let saved =
            (!row.secrets.is_empty()).then(|| Application::read(application, &row.definition));
        let jobs = saved.into_iter().flatten().flat_map(|application| application.jobs);
        jobs.filter_map(move |job| {
            let account =
                job.webhook()?.account(&row.queue(job.role, &job.name).id, &WebhookSecret::Url);
            let url = self.host.key.load().ok()?.open(row.secrets.get(&account)?, &account).ok()?;
            Some((job.name.job, address(&url)?))
        })
    }

    /// Prepares to change or delete one item.
    pub fn edit(&self, item: Item) -> Edit<'_> {
        Edit { runtime: self, item, dry_run: false, expected: None, must_be_new: false }
    }
}

impl Edit<'_> {
    /// Runs every check, and saves nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Fails the edit with `revision_mismatch` unless the item has this revision. `*` matches any.
    pub fn if_revision(self, revision: impl Into<String>) -> Self {
        Self { expected: Some(revision.into()), ..self }
    }

    /// Fails the edit with `revision_mismatch` if the item already exists.
    pub fn if_absent(self) -> Self {
        Self { must_be_new: true, ..self }
    }

    /// Creates or replaces the item. An application keeps each table of jobs that is not given.
    ///
    /// Fails as [`Runtime::apply`] does.
    pub async fn put(self, definition: Value) -> Result<Applied> {
        let mut draft = self.draft().await?;
        let name = self.item.name();
        let (section, definition) = match (&self.item, self.item.job()?) {
            (Item::Connection(_), _) => ("connections", definition),
            (_, Some((section, job))) => {
                draft.put_job(section, &job, Some(definition)).await?;
                return draft.save().await;
            }
            (Item::Mirror(_), _) => (
                "mirrors",
                with_requested_versions(definition, draft.stored.applications.get(name)),
            ),
            (_, None) => {
                ("applications", as_requested(definition, draft.stored.applications.get(name)))
            }
        };
        let root = Map::from_iter([(section.to_owned(), json!({ name: definition }))]);
        draft.put(&Configuration { root, origin: Origin::Caller }).await?;
        draft.save().await
    }

    /// Gives an application, a mirror or a job another name. Its messages, checkpoints, secrets and revisions
    /// follow it, and so do every `deliver_to` and token's scope that name it. A job stays in its
    /// application, and its new name is `job` or `application/job`.
    ///
    /// Fails with `in_use` if the name is taken, or with `config_invalid` if it is not valid or the
    /// item is a connection.
    pub async fn rename(self, new_name: &str) -> Result<Applied> {
        let mut draft = self.draft().await?;
        self.item.find(&draft.stored)?;
        match (&self.item, self.item.job()?) {
            (Item::Connection(name), _) => {
                return Err(problem!("config_invalid-rename", name = name));
            }
            (_, Some((section, job))) => draft.rename_job(section, &job, new_name.trim())?,
            (item, None) => draft.rename_application(item.name(), new_name.trim())?,
        }
        draft.save().await
    }

    /// Removes the item for good, with its collectors' checkpoints and marks. Messages in the outbox
    /// stay, stranded. A later item of the same name starts clean, and is in no former token's scope.
    /// A job that its application was saved without can be deleted too.
    ///
    /// Fails with `in_use` if an application uses the connection, or a collector delivers to the
    /// job.
    pub async fn delete(self) -> Result<Applied> {
        let mut draft = self.draft().await?;
        if let Some((section, job)) = self.item.job()?
            && draft.delete_left_out(section, &job).await?
        {
            return draft.save().await;
        }
        self.item.find(&draft.stored)?;
        draft.is_removal = true;
        match (&self.item, self.item.job()?) {
            (Item::Connection(name), _) => draft.remove_connection(name)?,
            (_, Some((section, job))) => draft.put_job(section, &job, None).await?,
            (item, None) => draft.remove_application(item.name()),
        }
        draft.save().await
    }

    /// Pauses or resumes an application, a mirror or a job, by setting its key `enabled`. Resuming a delivery
    /// that waits with `settings_reject` says that its settings were meant.
    ///
    /// Fails with `config_invalid` if the item is a connection.
    pub async fn enable(self, is_enabled: bool) -> Result<Applied> {
        let mut draft = self.draft().await?;
        self.item.find(&draft.stored)?;
        match (&self.item, self.item.job()?) {
            (Item::Connection(name), _) => {
                return Err(problem!("config_invalid-pause", name = name));
            }
            (_, Some((section, job))) => {
                draft.enable(&job.application, Some((section, &job.job)), is_enabled).await?
            }
            (item, None) => draft.enable(item.name(), None, is_enabled).await?,
        }
        draft.save().await
    }

    async fn draft(&self) -> Result<Draft<'_>> {
        let draft = Draft::open(self.runtime, self.dry_run).await?;
        let found = self.item.find(&draft.stored);
        if self.must_be_new && found.is_ok() {
            return Err(problem!("revision_mismatch-taken", name = self.item.name()));
        }
        let Some(expected) = &self.expected else { return Ok(draft) };
        match found {
            Ok(found) if expected == "*" || *expected == found.revision => Ok(draft),
            _ => Err(problem!("revision_mismatch")),
        }
    }
}

impl Item {
    fn name(&self) -> &str {
        let (Self::Connection(name)
        | Self::Application(name)
        | Self::Collector(name)
        | Self::Delivery(name)
        | Self::Webhook(name)
        | Self::Mirror(name)) = self;
        name
    }

    fn job(&self) -> Result<Option<(Section, JobName)>> {
        Ok(match self {
            Self::Collector(name) => Some((Section::Collectors, name.parse()?)),
            Self::Delivery(name) => Some((Section::Deliveries, name.parse()?)),
            Self::Webhook(name) => Some((Section::Webhooks, name.parse()?)),
            Self::Connection(_) | Self::Application(_) | Self::Mirror(_) => None,
        })
    }

    /// The application that this item is, or belongs to.
    fn application<'a>(&self, stored: &'a Definitions) -> Option<(&'a String, &'a ApplicationRow)> {
        let name =
            self.name().split('/').next().filter(|_| !matches!(self, Self::Connection(_)))?;
        stored.applications.get_key_value(name)
    }

    fn find(&self, stored: &Definitions) -> Result<Definition> {
        let value = match (self, self.job()?) {
            (Self::Connection(name), _) => stored.connection(name)?.definition.clone(),
            (Self::Mirror(name), _) => {
                let mirrors =
                    stored.applications.iter().filter(|(_, row)| Mirror::is(&row.definition));
                let missing = || not_found("mirror", name, mirrors.clone().map(|(name, _)| name));
                let (_, row) =
                    mirrors.clone().find(|(other, _)| *other == name).ok_or_else(missing)?;
                Mirror::written(with_pins(row))
            }
            (_, Some((section, JobName { application, job }))) => {
                let row = stored.application(&application)?;
                let missing =
                    || not_found(section.noun(), &job, row.jobs(section).map(|job| job.0));
                row.definition[section.key()].get(&job).ok_or_else(missing)?.clone()
            }
            (_, None) => with_pins(stored.application(self.name())?),
        };
        // The revision also covers the secrets, in their encrypted form, which reveals nothing.
        let queue = self.job()?.and_then(|(section, job)| stored.queue(section.role(), &job));
        let prefix = queue.map(|queue| format!("{} ", queue.id)).unwrap_or_default();
        let secrets = self.application(stored).into_iter().flat_map(|(_, row)| &row.secrets);
        let secrets = secrets.filter(|(account, _)| account.starts_with(&prefix));
        let mut bytes = value.to_string().into_bytes();
        secrets.for_each(|(_, sealed)| bytes.extend(&sealed.bytes));
        let revision = digest(&bytes)[..16].to_owned();
        Ok(Definition { value, revision })
    }
}

/// An application as it is saved when it is put alone. A table of jobs that is left out is kept.
fn as_requested(mut definition: Value, stored: Option<&ApplicationRow>) -> Value {
    let Some(row) = stored.filter(|_| definition.is_object()) else { return definition };
    for key in Section::ALL.map(Section::key) {
        let given = &definition[key];
        let is_absent =
            given.is_null() || given.as_str().is_some_and(|text| text.trim().is_empty());
        if let Some(jobs) = row.definition.get(key).filter(|_| is_absent) {
            definition[key] = jobs.clone();
        }
    }
    with_requested_versions(definition, stored)
}

/// Undoes [`with_pins`] for a definition that was read and put back. A version that only repeats
/// the one in use is replaced by the saved request, or else the configuration file's version would
/// later look like a new request.
fn with_requested_versions(mut definition: Value, stored: Option<&ApplicationRow>) -> Value {
    let Some(row) = stored else { return definition };
    let versions = definition.get_mut("versions").and_then(Value::as_object_mut);
    for (plugin, version) in versions.into_iter().flatten() {
        let is_in_use = row.pins.get(plugin).is_some_and(|pin| *version == pin.version.to_string());
        if let Some(requested) = row.definition["versions"].get(plugin).filter(|_| is_in_use) {
            *version = requested.clone();
        }
    }
    definition
}

/// An application's definition with the plugin versions in use. This build's built-in plugins are
/// left out, so that the export can be applied to another build.
fn with_pins(row: &ApplicationRow) -> Value {
    let pins =
        row.pins.iter().filter(|(plugin, pin)| BuiltIn::find(plugin, &pin.version).is_none());
    let versions: Map<_, _> =
        pins.map(|(plugin, pin)| (plugin.clone(), pin.version.to_string().into())).collect();
    let mut definition = row.definition.as_object().cloned().unwrap_or_default();
    if versions.is_empty() {
        definition.shift_remove("versions");
    } else {
        definition.insert("versions".into(), versions.into());
    }
    definition.into()
}
