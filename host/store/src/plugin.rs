//! The plugins that were added, the version that each application uses, and its swaps.

use eclusa_core::{Fence, Problem, Result, problem};
use jiff::{SignedDuration, Timestamp};
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::serde_as;

use crate::definition::Settings;
use crate::form::AsSwap;
use crate::records::{Record, Tx};
use crate::revision::Origin;
use crate::{ApplicationRow, AuditEvent, PluginStore, SYSTEM};
use eclusa_keyspace::{Access, Durability};

/// The most swaps in an application's history.
const HISTORY: usize = 200;

/// For this long after a change, a version or a delivery's settings are judged against the former.
pub(crate) const PROBATION: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PluginRow {
    pub name: String,
    pub version: Version,
    pub digest: String,
    pub built_in: bool,
    pub signature: Option<String>,
    pub added_at: Timestamp,
}

/// The plugin version that an application uses. This type is stored: do not rename its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub version: Version,
    /// The target of a rollback. It is `None` after a rollback.
    pub previous: Option<Version>,
    pub probation_ends_at: Option<Timestamp>,
    /// The version failed on probation and could not be rolled back, so its probation never ends.
    #[serde(default)]
    pub has_failed: bool,
    /// The checkpoint formats that the version reads. A late commit by the former one must match.
    #[serde(default)]
    pub formats: Vec<u32>,
    /// The revision that swapped from `previous`. It is set as that revision is made.
    #[serde(default)]
    pub swapped_in: Option<u64>,
}

impl Pin {
    pub fn new(version: Version) -> Self {
        Self {
            version,
            previous: None,
            probation_ends_at: None,
            has_failed: false,
            formats: Vec::new(),
            swapped_in: None,
        }
    }

    /// The version to compare with, while this version is on probation.
    pub fn baseline(&self) -> Option<&Version> {
        let is_judged = self.has_failed || self.probation_ends_at > Some(Timestamp::now());
        self.previous.as_ref().filter(|_| is_judged)
    }

    /// Moves to a version that reads these checkpoint formats.
    pub fn swap(&mut self, plugin: &str, to: Version, formats: &[u32], cause: SwapCause) -> Swap {
        let swap = Swap::new(plugin, &self.version, &to, cause);
        let is_forward = !swap.is_rollback();
        *self = Self {
            previous: is_forward.then(|| self.version.clone()),
            probation_ends_at: is_forward.then(|| swap.at + PROBATION),
            formats: formats.to_vec(),
            ..Self::new(to)
        };
        swap
    }
}

/// A change in the version of a plugin that an application uses.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Swap {
    /// When.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub at: Timestamp,
    /// The plugin's name.
    pub plugin: String,
    /// The version that was in use.
    pub from: String,
    /// The version that replaced it, or that a refused rollback was for.
    pub to: String,
    /// Why.
    pub cause: SwapCause,
    /// The failure behind an automatic rollback, or one that was refused.
    pub problem: Option<Problem>,
    /// What could keep it from being undone, what kept a rollback from being made, or the settings
    /// that a rollback has undone with it.
    pub warnings: Vec<Problem>,
}

impl Swap {
    #[doc(hidden)]
    pub fn new(plugin: &str, from: &Version, to: &Version, cause: SwapCause) -> Self {
        Self {
            at: Timestamp::now(),
            plugin: plugin.to_owned(),
            from: from.to_string(),
            to: to.to_string(),
            cause,
            problem: None,
            warnings: Vec::new(),
        }
    }

    #[doc(hidden)]
    pub fn audit_event(&self, who: &str, application: &str) -> AuditEvent {
        let action = match self.cause {
            SwapCause::Use | SwapCause::Upgrade => "plugin.use",
            SwapCause::Rollback | SwapCause::AutomaticRollback => "plugin.rollback",
            SwapCause::RollbackRefused => "plugin.fail",
        };
        let to = if self.cause == SwapCause::RollbackRefused { &self.from } else { &self.to };
        let [before, after] = [&self.from, to]
            .map(|version| json!({ "plugin": format!("{}@{version}", self.plugin) }));
        AuditEvent::new(who, action).within(application).before(before).after(after)
    }

    #[doc(hidden)]
    pub fn is_rollback(&self) -> bool {
        matches!(self.cause, SwapCause::Rollback | SwapCause::AutomaticRollback)
    }
}

/// Whether the latest swap about a version is a rollback from it. `history` is newest first.
pub fn was_rolled_back(history: &[Swap], plugin: &str, version: &Version) -> bool {
    let version = version.to_string();
    let last = history.iter().find(|swap| {
        swap.plugin == plugin
            && swap.cause != SwapCause::RollbackRefused
            && (swap.from == version || swap.to == version)
    });
    last.is_some_and(|swap| swap.is_rollback() && swap.from == version)
}

/// Why a plugin's version changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SwapCause {
    /// An operator chose the version.
    Use,
    /// An operator undid the last swap.
    Rollback,
    /// The new version did worse than the former one.
    AutomaticRollback,
    /// Eclusa was upgraded, and its built-in plugin with it.
    Upgrade,
    /// As for an automatic rollback, but the former version cannot take over, so nothing changed.
    RollbackRefused,
}

/// An application's history, newest first.
#[serde_as]
#[derive(Default, Serialize, Deserialize)]
struct Swaps(#[serde_as(as = "Vec<AsSwap>")] Vec<Swap>);

impl Record for PluginRow {
    const KIND: &str = "plugin";
}

impl Record for Swaps {
    const KIND: &str = "swaps";
}

impl PluginStore {
    /// In order of name and version.
    pub async fn all(&self) -> Result<Vec<PluginRow>> {
        let mut rows = self.read(|tx| tx.all::<PluginRow>("")).await?;
        rows.sort_by(|a, b| (&a.name, &a.version).cmp(&(&b.name, &b.version)));
        Ok(rows)
    }

    pub async fn get(&self, name: &str, version: &Version) -> Result<Option<PluginRow>> {
        self.fetch(key(name, version)).await
    }

    /// Adds a plugin. Adding the same file again only updates its signature.
    pub async fn add(&self, row: PluginRow, who: &str) -> Result<()> {
        let audit_event = AuditEvent::new(who, "plugin.add").of(key(&row.name, &row.version));
        let audit_event =
            audit_event.after(json!({ "digest": row.digest, "signed": row.signature.is_some() }));
        self.write_audited(audit_event, &Fence::NONE, move |tx| insert(tx, &row)).await
    }

    /// The built-in plugin that the last upgrade moved the applications to.
    pub async fn built_in(&self, name: &'static str) -> Result<Option<PluginRow>> {
        self.read(move |tx| match Settings::load(tx)?.built_in(name) {
            Some(version) => tx.get(&key(name, version)),
            None => Ok(None),
        })
        .await
    }

    /// Moves applications to this built-in plugin if they use the previous one, or have rolled back
    /// to an older one. This version is not the one that failed for them.
    pub async fn set_built_in(&self, row: PluginRow) -> Result<()> {
        self.write(Durability::Synced, move |tx| {
            let mut settings = Settings::load(tx)?;
            let former = settings.set_built_in(&row.name, row.version.clone());
            let revision = settings.revise(tx)?;
            tx.under::<ApplicationRow>("").try_for_each(|found| {
                let (name, mut application) = found?;
                let Some(pin) = application.pins.get_mut(&row.name) else { return Ok(()) };
                let is_former = Some(&pin.version) == former.as_ref();
                if pin.version == row.version
                    || !(is_former || has_fallen_behind(tx, &name, &row.name, pin)?)
                {
                    return Ok(());
                }
                let swap = pin.swap(&row.name, row.version.clone(), &[], SwapCause::Upgrade);
                let origin = Origin { who: SYSTEM, restores: None };
                ApplicationRow { revision, ..application }.save(tx, &name, origin)?;
                swap.audit_event(SYSTEM, &name).record(tx)?;
                record(tx, &name, &swap)
            })
        })
        .await
    }

    /// Removes a plugin. The caller must have checked, under this fence, that no pin names it.
    pub async fn remove(&self, row: &PluginRow, who: &str, fence: &Fence) -> Result<()> {
        let key = key(&row.name, &row.version);
        let audit_event =
            AuditEvent::new(who, "plugin.remove").of(&key).before(json!({ "digest": row.digest }));
        self.write_audited(audit_event, fence, move |tx| tx.remove::<PluginRow>(&key)).await
    }

    /// A plugin's file, which a shared store keeps for all its hosts.
    pub async fn file(&self, digest: &str) -> Result<Vec<u8>> {
        let name = file(digest);
        self.read(move |tx| tx.needed_blob(&name)).await
    }

    /// Stores a plugin file, or removes it for `None`. This also works during a move or a restore.
    pub async fn set_file(&self, digest: &str, content: Option<Vec<u8>>) -> Result<()> {
        let name = file(digest);
        self.transact(Access::DURABLE, move |tx| {
            tx.set_blob(&name, content.as_deref());
            Ok(())
        })
        .await
    }

    pub async fn trusted_keys(&self) -> Result<Vec<String>> {
        Ok(self.read(Settings::load).await?.trusted_keys.into_iter().collect())
    }

    /// Trusts or distrusts a key. Every application is loaded again, to recheck its plugins.
    pub async fn set_trust(&self, key: String, is_trusted: bool, who: &str) -> Result<bool> {
        let audit_event =
            AuditEvent::new(who, if is_trusted { "key.trust" } else { "key.distrust" }).of(&key);
        self.write(Durability::Synced, move |tx| {
            let mut settings = Settings::load(tx)?;
            let keys = &mut settings.trusted_keys;
            let has_changed = if is_trusted { keys.insert(key.clone()) } else { keys.remove(&key) };
            if has_changed {
                audit_event.record(tx)?;
            }
            let revision = settings.revise(tx)?;
            for found in tx.under("") {
                let (name, application) = found?;
                tx.put(&name, &ApplicationRow { revision, ..application })?;
            }
            Ok(has_changed)
        })
        .await
    }

    /// Newest first.
    pub async fn swaps(&self, application: &str) -> Result<Vec<Swap>> {
        let Swaps(swaps) = self.fetch(application.to_owned()).await?.unwrap_or_default();
        Ok(swaps)
    }
}

fn key(name: &str, version: &Version) -> String {
    format!("{name}@{version}")
}

/// The name of a plugin file's blob.
pub(crate) fn file(digest: &str) -> String {
    format!("file {digest}")
}

/// Whether a rollback, not a choice of version, left an application on an older built-in plugin.
fn has_fallen_behind(tx: &Tx, application: &str, plugin: &str, pin: &Pin) -> Result<bool> {
    let Swaps(swaps) = tx.get_or_default(application)?;
    let last = swaps.iter().find(|swap| swap.plugin == plugin);
    let row = tx.get::<PluginRow>(&key(plugin, &pin.version))?;
    Ok(last.is_some_and(Swap::is_rollback) && row.is_some_and(|row| row.built_in))
}

fn insert(tx: &Tx, row: &PluginRow) -> Result<()> {
    let key = key(&row.name, &row.version);
    let mut stored = tx.get(&key)?.unwrap_or_else(|| row.clone());
    if stored.digest != row.digest {
        return Err(problem!("plugin_invalid-taken", name = row.name, version = row.version));
    }
    stored.signature = row.signature.clone().or(stored.signature);
    tx.put(&key, &stored)
}

pub(crate) fn record(tx: &Tx, application: &str, swap: &Swap) -> Result<()> {
    let Swaps(mut swaps) = tx.get_or_default(application)?;
    swaps.insert(0, swap.clone());
    swaps.truncate(HISTORY);
    tx.put(application, &Swaps(swaps))
}

pub(crate) fn rename_swaps(tx: &Tx, from: &str, to: &str) -> Result<()> {
    tx.rename::<Swaps>(from, to)
}

pub(crate) fn forget_swaps(tx: &Tx, application: &str) -> Result<()> {
    tx.remove::<Swaps>(application)
}
