//! The secrets of an application's webhooks.

use std::collections::{BTreeMap, HashMap};

use eclusa_config as config;
use eclusa_config::{Address, Application, Job, Origin, Section, Under, WebhookSecret};
use eclusa_core::secret::{Sealed, Secret};
use eclusa_core::{JobId, JobName, Result};
use eclusa_sandbox::plugin::digest;
use eclusa_store::JobIds;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::Draft;
use super::secret::{NewSecret, Place};

const URLS: [WebhookSecret; 2] = [WebhookSecret::Url, WebhookSecret::SecretUrl];

/// The secrets that were given, by webhook name.
pub(super) type GivenSecrets = HashMap<String, Vec<(WebhookSecret, Secret)>>;

/// The key and place of each secret, by `application/job`.
pub(super) type WebhookPlaces = HashMap<String, Vec<(String, Place)>>;

impl Draft<'_> {
    /// Removes the webhooks' secrets from an application's definition, and returns them.
    pub(super) fn take_webhook_secrets(
        &mut self,
        application: &str,
        definition: &mut Value,
        origin: &Origin,
    ) -> Result<GivenSecrets> {
        let webhooks = definition.get_mut(Section::Webhooks.key()).and_then(Value::as_object_mut);
        let mut given = GivenSecrets::new();
        for (name, definition) in webhooks.into_iter().flatten() {
            let field = Section::Webhooks.field(&JobName::new(application, name));
            let mut warnings = Vec::new();
            let secrets = config::take_webhook_secrets(definition, origin, &mut warnings);
            given.insert(name.clone(), secrets.under(&field)?);
            self.warn_under(&field, warnings);
        }
        Ok(given)
    }

    /// Queues the given secrets, to be encrypted on saving. Returns the stored secrets that still
    /// apply. A secret that was stored for another host does not.
    pub(super) fn put_webhook_secrets(
        &mut self,
        application: &Application,
        ids: &JobIds,
        mut given: GivenSecrets,
    ) -> Result<BTreeMap<String, Sealed>> {
        let stored = self.before.applications.get(&application.name).map(|row| &row.secrets);
        let mut kept = BTreeMap::new();
        for job in &application.jobs {
            let Some(webhook) = job.webhook() else { continue };
            let mut given = given.remove(&job.name.job).unwrap_or_default();
            let field = job.field();
            let id = ids.queue(job.role, &job.name).id;
            let mut lacks_part = false;
            if let Some(at) = given.iter().position(|(kind, _)| URLS.contains(kind)) {
                // Only a `url` is ever shown in part, so hidden parts come from the stored `url`.
                let account = webhook.account(&id, &WebhookSecret::Url);
                let stored = stored.and_then(|stored| stored.get(&account));
                match self.whole_url(&given[at].1, stored, &account).under("url").under(&field)? {
                    Some(url) => given[at].1 = url,
                    None => lacks_part = true,
                }
                given.retain(|(kind, _)| !lacks_part || !URLS.contains(kind));
            }
            let mut warnings = Vec::from_iter(webhook.warnings());
            for secret in webhook.secrets() {
                let account = webhook.account(&id, &secret);
                let stored = stored.and_then(|stored| stored.get(&account));
                // A URL that does not fit is not used. It stays, for a save that fits it again.
                let is_usable = stored.is_some() && !(lacks_part && URLS.contains(&secret));
                kept.extend(stored.map(|sealed| (account, sealed.clone())));
                if !is_usable && given.iter().all(|(kind, _)| *kind != secret) {
                    warnings.push(secret.missing(webhook).under(&secret.key()));
                }
            }
            for (kind, secret) in given {
                let warning =
                    webhook.check(&kind, &secret.read()?).under(&kind.key()).under(&field)?;
                warnings.extend(warning.map(|warning| warning.under(&kind.key())));
                let account = webhook.account(&id, &kind);
                let place = Place::of_webhook(&job.name, account.clone());
                self.secrets.push(NewSecret { place, secret, account });
            }
            self.applied.warnings.extend(warnings.into_iter().map(|w| w.under(&field)));
        }
        Ok(kept)
    }

    /// Fills the hidden parts of a given URL from the stored URL. `None` if a part stays hidden.
    fn whole_url(
        &self,
        given: &Secret,
        stored: Option<&Sealed>,
        account: &str,
    ) -> Result<Option<Secret>> {
        let Some(mut url) = address(given).filter(Address::is_hidden) else {
            return Ok(Some(given.clone()));
        };
        if let Some(sealed) = stored
            && let Some(stored) = address(&self.host.key.load()?.open(sealed, account)?)
        {
            url = url.filled_from(&stored);
        }
        Ok((!url.is_hidden()).then(|| url.to_string().into()))
    }

    /// A digest of a saved webhook's whole URL.
    pub(super) fn stored_url(&self, id: &JobId, job: &Job) -> Option<String> {
        let secrets = &self.before.applications.get(&job.name.application)?.secrets;
        let url = URLS.iter().find_map(|kind| {
            let account = job.webhook()?.account(id, kind);
            self.host.key.load().ok()?.open(secrets.get(&account)?, &account).ok()
        });
        url_digest(&url?)
    }

    /// The webhooks of the applications that this change saves.
    pub(super) fn places_of_webhooks(&self) -> WebhookPlaces {
        let mut all = WebhookPlaces::new();
        for name in &self.applied.applications {
            let Some(row) = self.stored.applications.get(name) else { continue };
            for job in
                Application::read(name, &row.definition).into_iter().flat_map(|read| read.jobs)
            {
                let Some(webhook) = job.webhook() else { continue };
                let id = row.queue(job.role, &job.name).id;
                let place = |secret: WebhookSecret| {
                    (secret.key(), Place::of_webhook(&job.name, webhook.account(&id, &secret)))
                };
                all.insert(job.name.to_string(), webhook.secrets().map(place).collect());
            }
        }
        all
    }
}

/// A digest of the whole URL that a webhook is given.
pub(super) fn given_url(given: &GivenSecrets, job: &Job) -> Option<String> {
    let secrets = given.get(&job.name.job).filter(|_| job.webhook().is_some())?;
    url_digest(&secrets.iter().find(|(kind, _)| URLS.contains(kind))?.1)
}

fn url_digest(url: &Secret) -> Option<String> {
    Some(digest(address(url)?.to_string().as_bytes()))
}

pub(crate) fn address(url: &Secret) -> Option<Address> {
    url.read().ok()?.expose_secret().parse().ok()
}

impl Place {
    fn of_webhook(job: &JobName, account: String) -> Self {
        Self::Webhook { application: job.application.clone(), account }
    }
}
