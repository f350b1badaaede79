//! What lies between a webhook and its receiver: a proxy, and a server that grants tokens.

use eclusa_core::{Result, problem};
use reqwest::Url;
use serde_json::Value;

use super::address::http_url;
use crate::{Table, Under};

#[derive(Clone, Debug)]
pub enum Proxy {
    /// The one that `HTTPS_PROXY` and the other standard variables name, if any.
    Environment,
    None,
    /// It may have a user, and has no password.
    Url(Url),
}

/// The client-credentials grant of OAuth 2.0.
#[derive(Clone, Debug)]
pub struct OAuth2 {
    pub token_url: Url,
    pub client_id: String,
    /// Names with a space between them.
    pub scope: Option<String>,
}

impl Proxy {
    pub(crate) fn read(value: Option<&Value>) -> Result<Self> {
        match value.map(|value| (eclusa_lenient::flag(value), value.as_str())) {
            None | Some((Ok(true), _)) => Ok(Self::Environment),
            Some((Ok(false), _) | (_, Some("none"))) => Ok(Self::None),
            Some((_, text)) => {
                let text = text.unwrap_or_default().trim();
                let scheme = if text.contains("://") { "" } else { "http://" };
                let url = Url::parse(&format!("{scheme}{text}")).ok().filter(|url| {
                    matches!(url.scheme(), "http" | "https")
                        && url.as_str().ends_with('/')
                        && url.path() == "/"
                });
                url.map(Self::Url).ok_or_else(|| problem!("config_invalid-proxy"))
            }
        }
    }

    /// Its URL, if it has a user and so needs a password.
    pub(crate) fn with_user(&self) -> Option<&Url> {
        if let Self::Url(url) = self {
            Some(url).filter(|url| !url.username().is_empty())
        } else {
            None
        }
    }
}

impl OAuth2 {
    pub(super) fn read(mut table: Table) -> Result<Self> {
        let token_url = table.text("token_url")?.map(http_url).transpose().under("token_url")?;
        let client_id = table.text("client_id")?;
        let scope = table.names("scope")?.map(|names| names.join(" "));
        table.add_known(&["client_secret", "client_secret_env", "client_secret_file"]);
        table.finish()?;
        Ok(Self {
            token_url: table.required("token_url", token_url)?,
            client_id: table.required("client_id", client_id)?.to_owned(),
            scope: scope.filter(|scope| !scope.is_empty()),
        })
    }
}
