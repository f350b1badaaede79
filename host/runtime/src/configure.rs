//! Saving, reading and removing configuration.

use std::collections::BTreeMap;

use eclusa_config::{Application, BUILT_IN, Configuration, Origin, Section, WebhookSecret, hidden};
use eclusa_core::{JobName, Problem, Result, not_found, problem};
use eclusa_sandbox::plugin::{Manifest, digest};
use eclusa_store::{ApplicationRow, Definitions};
use reqwest::Url;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Runtime;
use crate::draft::{Draft, ItemChange};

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
}

/// An item as it was saved, without its secrets.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Definition {
    /// Its keys, as [`Edit::put`] takes them.
    pub value: Value,
    /// It changes whenever the value does.
    pub revision: String,
}

/// What a change saved, or would have.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Applied {
    /// The connections that it names.
    pub connections: Vec<String>,
    /// The applications that it names.
    pub applications: Vec<String>,
    /// Each connection, application and job that it adds, changes or removes.
    pub changes: Vec<ItemChange>,
    /// By application, each `name@version` that was chosen for it, where it begins to use a plugin
    /// and names no version. This build's own plugin is left out.
    pub plugins: BTreeMap<String, Vec<String>>,
    /// What was accepted but deserves a look.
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
    /// Creates or replaces the connections and applications that `configuration` names,
    /// and leaves the others. It saves all of them or none, and needs no server.
    pub async fn apply(&self, configuration: &Configuration) -> Result<Applied> {
        Draft::open(self, false).await?.apply(configuration).await
    }

    /// Makes every check of [`apply`](Self::apply), and saves nothing.
    pub async fn check(&self, configuration: &Configuration) -> Result<Applied> {
        Draft::open(self, true).await?.apply(configuration).await
    }

    /// The whole configuration without its passwords, in a form that `apply` takes back. Of a
    /// webhook's URL it hides the values of the query, and the path unless that is only plain words.
    pub async fn export(&self) -> Result<Configuration> {
        let stored = self.host.store.definitions.load().await?;
        let connections: Map<_, _> =
            stored.connections.into_iter().map(|(name, row)| (name, row.definition)).collect();
        let mut applications = Map::new();
        for (name, row) in &stored.applications {
            let mut definition = shown(row);
            for (job, url) in self.urls(name, row).filter(|(_, url)| hidden::has_plain_path(url)) {
                hidden::show_path(&mut definition[Section::Webhooks.key()][job], &url);
            }
            applications.insert(name.clone(), definition);
        }
        let root = [
            ("connections".into(), connections.into()),
            ("applications".into(), applications.into()),
        ];
        Ok(Configuration { root: root.into_iter().collect(), origin: Origin::Caller })
    }

    /// One item. Of a webhook's URL it hides the values of the query.
    pub async fn get(&self, item: &Item) -> Result<Definition> {
        let stored = self.host.store.definitions.load().await?;
        let mut found = item.find(&stored)?;
        let Some((name, row)) = item.application(&stored) else { return Ok(found) };
        for (job, url) in self.urls(name, row) {
            match item {
                Item::Application(_) => {
                    hidden::show_path(&mut found.value[Section::Webhooks.key()][job], &url)
                }
                Item::Webhook(own) if *own == format!("{name}/{job}") => {
                    hidden::show_path(&mut found.value, &url)
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// By webhook, each `url` that is stored encrypted and can be read.
    fn urls(&self, application: &str, row: &ApplicationRow) -> impl Iterator<Item = (String, Url)> {
        let saved =
            (!row.secrets.is_empty()).then(|| Application::read(application, &row.definition));
        let jobs = saved.into_iter().flatten().flat_map(|application| application.jobs);
        jobs.filter_map(move |job| {
            let account = job.webhook()?.account(&job.name, &WebhookSecret::Url);
            let url = self.host.key.load().ok()?.open(row.secrets.get(&account)?, &account).ok()?;
            Some((job.name.job, url.expose_secret().parse().ok()?))
        })
    }

    /// Starts to put or to delete one item.
    pub fn edit(&self, item: Item) -> Edit<'_> {
        Edit { runtime: self, item, dry_run: false, expected: None, must_be_new: false }
    }
}

impl Edit<'_> {
    /// Makes every check, and saves nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Fails with `revision_mismatch` unless the item is at this revision; `*` stands for any.
    pub fn if_revision(self, revision: impl Into<String>) -> Self {
        Self { expected: Some(revision.into()), ..self }
    }

    /// Fails with `revision_mismatch` if there is such an item already.
    pub fn if_absent(self) -> Self {
        Self { must_be_new: true, ..self }
    }

    /// Creates or replaces the item. An application keeps each table of jobs that is not given.
    pub async fn put(self, definition: Value) -> Result<Applied> {
        let mut draft = self.draft().await?;
        let name = self.item.name();
        let (section, definition) = match (&self.item, self.item.job()?) {
            (Item::Connection(_), _) => ("connections", definition),
            (_, Some((section, job))) => {
                draft.put_job(section, &job, Some(definition)).await?;
                return draft.save().await;
            }
            (_, None) => {
                ("applications", as_asked(definition, draft.stored.applications.get(name)))
            }
        };
        let root = Map::from_iter([(section.to_owned(), json!({ name: definition }))]);
        draft.apply(&Configuration { root, origin: Origin::Caller }).await
    }

    /// Removes the item, and its collectors' checkpoints. Messages in the outbox stay.
    pub async fn delete(self) -> Result<Applied> {
        let mut draft = self.draft().await?;
        self.item.find(&draft.stored)?;
        draft.is_removal = true;
        match (&self.item, self.item.job()?) {
            (Item::Connection(name), _) => draft.remove_connection(name)?,
            (_, Some((section, job))) => draft.put_job(section, &job, None).await?,
            (item, None) => draft.remove_application(item.name()),
        }
        draft.save().await
    }

    /// Pauses an application or a job, or lets it go on, by its key `enabled`.
    pub async fn enable(self, is_enabled: bool) -> Result<Applied> {
        let mut draft = self.draft().await?;
        self.item.find(&draft.stored)?;
        match (&self.item, self.item.job()?) {
            (Item::Connection(name), _) => {
                return Err(problem!("config_invalid-pause", name = name));
            }
            (_, Some((section, job))) => {
                draft.enable(&job.application, Some((section, &job.job)), is_enabled)
            }
            (item, None) => draft.enable(item.name(), None, is_enabled),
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
        | Self::Webhook(name)) = self;
        name
    }

    fn job(&self) -> Result<Option<(Section, JobName)>> {
        Ok(match self {
            Self::Collector(name) => Some((Section::Collectors, name.parse()?)),
            Self::Delivery(name) => Some((Section::Deliveries, name.parse()?)),
            Self::Webhook(name) => Some((Section::Webhooks, name.parse()?)),
            Self::Connection(_) | Self::Application(_) => None,
        })
    }

    /// The one that it is, or that it belongs to.
    fn application<'a>(&self, stored: &'a Definitions) -> Option<(&'a String, &'a ApplicationRow)> {
        let name =
            self.name().split('/').next().filter(|_| !matches!(self, Self::Connection(_)))?;
        stored.applications.get_key_value(name)
    }

    fn find(&self, stored: &Definitions) -> Result<Definition> {
        let value = match (self, self.job()?) {
            (Self::Connection(name), _) => stored.connection(name)?.definition.clone(),
            (_, Some((section, JobName { application, job }))) => {
                let row = stored.application(&application)?;
                let missing =
                    || not_found(section.noun(), &job, row.jobs(section).map(|job| job.0));
                row.definition[section.key()].get(&job).ok_or_else(missing)?.clone()
            }
            (_, None) => shown(stored.application(self.name())?),
        };
        // What is hidden counts too, in its encrypted form, which gives nothing away.
        let own = [format!("{} ", self.name()), format!("{}/", self.name())];
        let secrets = self.application(stored).into_iter().flat_map(|(_, row)| &row.secrets);
        let secrets = secrets.filter(|(account, _)| own.iter().any(|own| account.starts_with(own)));
        let mut bytes = value.to_string().into_bytes();
        secrets.for_each(|(_, sealed)| bytes.extend(&sealed.bytes));
        let revision = digest(&bytes)[..16].to_owned();
        Ok(Definition { value, revision })
    }
}

/// Undoes [`shown`] for a definition that was read and put back. A version that only repeats the
/// one in use is no new wish, and must not make the configuration file's look like one. Nor is a
/// table of jobs that is left out a wish to delete them.
fn as_asked(mut definition: Value, stored: Option<&ApplicationRow>) -> Value {
    let Some(row) = stored.filter(|_| definition.is_object()) else { return definition };
    for key in Section::ALL.map(Section::key) {
        let given = &definition[key];
        let is_absent =
            given.is_null() || given.as_str().is_some_and(|text| text.trim().is_empty());
        if let Some(jobs) = row.definition.get(key).filter(|_| is_absent) {
            definition[key] = jobs.clone();
        }
    }
    let versions = definition.get_mut("versions").and_then(Value::as_object_mut);
    for (plugin, version) in versions.into_iter().flatten() {
        let is_in_use = row.pins.get(plugin).is_some_and(|pin| *version == pin.version.to_string());
        if let Some(asked) = row.definition["versions"].get(plugin).filter(|_| is_in_use) {
            *version = asked.clone();
        }
    }
    definition
}

/// An application with the versions that it really uses. The built-in one is left
/// out, so that the export can be applied to another build.
fn shown(row: &ApplicationRow) -> Value {
    let pins = row
        .pins
        .iter()
        .filter(|(plugin, pin)| *plugin != BUILT_IN || pin.version != Manifest::built_in_version());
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
