//! Sends payloads to a receiver over HTTP, and signs them as Standard Webhooks describes.
//!
//! A retried payload keeps its id. The fence is checked before each request, and no redirect is
//! followed. A placeholder's value cannot change a request's origin, or leave its segment of the path.
//! Secrets and tokens are redacted from any reply that is quoted.
//!
//! This crate builds on `core` and `config`. It may not use the store, MongoDB or plugins.

mod answer;
mod client;
mod dispatch;
mod oauth2;
mod post;
mod redaction;
mod target;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use dispatch::{Dispatched, Round};
use eclusa_config as config;
use eclusa_config::WebhookSecret;
use eclusa_core::secret::{KeySource, Reloading, Sealed, Secret};
use eclusa_core::{JobId, Problem, Result};
pub use post::Post;
use secrecy::SecretString;

use self::answer::Answer;
use self::client::Client;
use self::dispatch::Dispatch;

pub struct Webhook {
    job: JobId,
    pub config: config::Webhook,
    sealed: BTreeMap<String, Sealed>,
    key: KeySource,
    client: Reloading<Arc<Client>>,
}

impl Webhook {
    pub fn new(
        job: JobId,
        config: config::Webhook,
        sealed: BTreeMap<String, Sealed>,
        key: KeySource,
    ) -> Self {
        Self { job, config, sealed, key, client: Reloading::default() }
    }

    /// Sends until each post has an effect, the receiver stops taking them, or the round is over.
    pub async fn dispatch(&self, posts: &[Post], round: Round<'_>) -> Dispatched {
        let config = &self.config;
        let request = async |posts: &[Post]| match self.client().await {
            Ok(client) => client.request(config, posts).await,
            Err(problem) => Answer::failed(problem),
        };
        Dispatch::new(posts, config.batch, round).run(config.concurrency, request).await
    }

    /// Tests the proxy, the token and the receiver, and returns what fails under the key that it is about.
    pub async fn examine(&self) -> Vec<Problem> {
        match self.client().await {
            Ok(client) => client.examine().await,
            Err(problem) => vec![problem],
        }
    }

    async fn client(&self) -> Result<Arc<Client>> {
        let path = |secret| self.stored(&secret).ok()?.into_path();
        let files = || self.config.secrets().filter_map(path).collect();
        self.client.get(files, || async { Client::new(self).map(Arc::new) }).await
    }

    fn stored(&self, secret: &WebhookSecret) -> Result<Secret> {
        let account = self.config.account(&self.job, secret);
        let sealed = self.sealed.get(&account).ok_or_else(|| secret.missing(&self.config))?;
        self.key.load()?.open(sealed, &account)
    }

    fn open(&self, secret: &WebhookSecret) -> Result<SecretString> {
        self.stored(secret)?.read()
    }
}
