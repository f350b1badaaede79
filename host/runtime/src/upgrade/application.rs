//! Converts an application that was saved in store format 1 or 2.

use eclusa_config::{Application, BUILT_IN, Origin, Section, Table, take_webhook_secrets};
use eclusa_core::Result;
use eclusa_core::secret::Key;
use eclusa_engine::application::Host;
use eclusa_store::ApplicationRow;

use crate::draft::load_key;

/// The key to encrypt webhooks' secrets with. `None` if there is no webhook, or the store's key is
/// missing. The secrets are then encrypted when their application is next saved.
pub(super) async fn key(host: &Host) -> Result<Option<Key>> {
    let stored = host.store.definitions.load().await?;
    if stored.applications.values().all(|row| row.jobs(Section::Webhooks).next().is_none()) {
        return Ok(None);
    }
    let key = load_key(&host.key, &stored, &[]).ok().and_then(|(key, sealed)| {
        (sealed.is_empty() || sealed.iter().any(|secret| secret.key_id == key.id)).then_some(key)
    });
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
        let id = row.queue(job.role, &job.name).id;
        let definition = &mut row.definition[job.section().key()][&job.name.job];
        if let Some((webhook, key)) = job.webhook().zip(key) {
            let given = take_webhook_secrets(definition, &Origin::Caller, &mut Vec::new())?;
            for (secret, text) in given {
                let account = webhook.account(&id, &secret);
                row.secrets.insert(account.clone(), key.seal(&text, &account)?);
            }
        }
        // Destinations hold ObjectIds, dates and decimals as text, so typed keys would not match.
        let is_routed = job.uses(BUILT_IN) && !job.routing.deliver_to.is_empty();
        if is_routed && Table::of(definition)?.get("format").is_none() {
            definition["format"] = "simple".into();
            row.kept_formats.insert(id);
        }
    }
    Ok(row.secrets.len() > secrets)
}
