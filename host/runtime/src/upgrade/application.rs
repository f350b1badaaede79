//! Converts an application that was saved in store format 1 or 2.

use eclusa_config as config;
use eclusa_config::{Application, BUILT_IN, Origin, Section};
use eclusa_core::Result;
use eclusa_core::secret::Key;
use eclusa_engine::application::Host;
use eclusa_store::ApplicationRow;

/// The key to encrypt webhooks' secrets with. `None` if there is no webhook, or the store's key is
/// missing. The secrets are then encrypted when their application is next saved.
pub(super) async fn key(host: &Host) -> Result<Option<Key>> {
    let stored = host.store.definitions.load().await?;
    let rows = || stored.applications.values();
    if rows().all(|row| row.jobs(Section::Webhooks).next().is_none()) {
        return Ok(None);
    }
    let of_connections =
        stored.connections.values().flat_map(|row| row.password.iter().chain(&row.client_key));
    let sealed = Vec::from_iter(rows().flat_map(|row| row.secrets.values()).chain(of_connections));
    let key = if sealed.is_empty() { host.key.load_or_create() } else { host.key.load() };
    let key = key
        .ok()
        .filter(|key| sealed.is_empty() || sealed.iter().any(|secret| secret.key_id == key.id));
    if key.is_none() {
        tracing::warn!(
            "without the key, webhooks' URLs and headers stay in clear until they are saved again"
        );
    }
    Ok(key)
}

/// Returns whether a secret was encrypted.
pub(super) fn convert(name: &str, row: &mut ApplicationRow, key: Option<&Key>) -> Result<bool> {
    let Ok(application) = Application::read(name, &row.definition) else { return Ok(false) };
    let secrets = row.secrets.len();
    for job in &application.jobs {
        let definition = &mut row.definition[job.section().key()][&job.name.job];
        if let Some((webhook, key)) = job.webhook().zip(key) {
            for (secret, text) in
                config::take_webhook_secrets(definition, &Origin::Caller, &mut Vec::new())?
            {
                let account = webhook.account(&job.name, &secret);
                row.secrets.insert(account.clone(), key.seal(&text, &account)?);
            }
        }
        // Destinations hold ObjectIds, dates and decimals as text, so typed keys would not match.
        let is_routed = job.uses(BUILT_IN) && !job.routing.deliver_to.is_empty();
        if is_routed && config::Table::of(definition)?.get("format").is_none() {
            definition["format"] = "simple".into();
            row.kept_formats.insert(job.name.job.clone());
        }
    }
    Ok(row.secrets.len() > secrets)
}
