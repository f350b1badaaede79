//! Converts an application that was saved in store format 1 or 2.

use eclusa_config::{Application, BUILT_IN, Origin, Section, Table, take_webhook_secrets};
use eclusa_core::Result;
use eclusa_core::secret::Keys;
use eclusa_engine::application::Host;
use eclusa_store::ApplicationRow;
use serde_json::{Map, Value};

use crate::draft::{KeptKey, load_keys};

/// The key to encrypt webhooks' secrets with. `None` if there is no webhook, or the store's key is
/// missing. The secrets are then encrypted when their application is next saved.
pub(super) async fn key(host: &Host) -> Result<Option<Keys>> {
    let stored = host.store.definitions.load().await?;
    if stored.applications.values().all(|row| row.jobs(Section::Webhooks).next().is_none()) {
        return Ok(None);
    }
    let key = load_keys(&host.key, &stored, &[]).ok().and_then(|(keys, sealed)| {
        (sealed.is_empty() || sealed.iter().any(|secret| secret.key_id == keys.id()))
            .then_some(keys)
    });
    if key.is_none() {
        tracing::warn!(
            "without the key, webhooks' URLs and headers stay in clear until they are saved again"
        );
    }
    Ok(key)
}

/// Returns whether a secret was encrypted.
pub(super) fn convert(name: &str, row: &mut ApplicationRow, key: Option<&Keys>) -> Result<bool> {
    let webhooks = row.definition.get_mut(Section::Webhooks.key()).and_then(Value::as_object_mut);
    webhooks.into_iter().flat_map(Map::values_mut).for_each(keep_braces_as_text);
    let Ok(application) = Application::read(name, &row.definition) else { return Ok(false) };
    let secrets = row.secrets.len();
    for job in &application.jobs {
        let id = row.queue(job.role, &job.name).id;
        let definition = &mut row.definition[job.section().key()][&job.name.job];
        if let Some((webhook, key)) = job.webhook().zip(key) {
            let given = take_webhook_secrets(definition, &Origin::Caller, &mut Vec::new())?;
            for (kind, secret) in given {
                let account = webhook.account(&id, &kind);
                row.secrets.insert(account.clone(), key.seal(&secret, &account)?);
            }
        }
        // Destinations hold ObjectIds, dates and decimals as text, so typed keys would not match.
        let is_routed = job.uses(BUILT_IN) && !job.routing.deliver_to.is_empty();
        let former_defaults = [
            (KeptKey::Format, is_routed && Table::of(definition)?.get("format").is_none()),
            (KeptKey::BatchFormat, job.webhook().is_some_and(|webhook| webhook.batch.is_some())),
            (KeptKey::Proxy, job.webhook().is_some()),
            (KeptKey::Signed, job.webhook().is_some()),
        ];
        for (key, applies) in former_defaults {
            if let Some(keys) = definition.as_object_mut().filter(|_| applies) {
                key.keep(&id, keys, &mut row.kept_keys);
            }
        }
    }
    Ok(row.secrets.len() > secrets)
}

/// These formats had no placeholders. A URL gets its braces encoded, and a header that has some
/// becomes a secret header, which is sent as it is.
fn keep_braces_as_text(webhook: &mut Value) {
    let has_braces = |text: &str| text.contains("{{") || text.contains("{payload");
    if let Some(url) = webhook["url"].as_str().filter(|url| has_braces(url)) {
        webhook["url"] = url.replace('{', "%7B").replace('}', "%7D").into();
    }
    let Some(headers) = webhook.get_mut("headers").and_then(Value::as_object_mut) else { return };
    let (moved, kept): (Map<_, _>, _) = std::mem::take(headers)
        .into_iter()
        .partition(|(_, value)| value.as_str().is_some_and(has_braces));
    *headers = kept;
    for (name, value) in moved {
        if !webhook["secret_headers"].is_object() {
            webhook["secret_headers"] = Map::new().into();
        }
        webhook["secret_headers"][name] = value;
    }
}
