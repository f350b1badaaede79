use std::process::ExitCode;
use std::time::Duration;

use eclusa::{Result, Runtime, Scope, Token, TokenRole};
use eclusa_core::time::duration;
use jiff::Timestamp;
use serde_json::json;

use crate::terminal::Terminal;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a token and print its secret, which cannot be shown again
    #[command(
        after_help = "Example:\n  eclusa token create line-1 --role send --scope plant/state --expires 90d"
    )]
    Create {
        /// What the audit log will call it
        name: String,
        /// send, collect, view, operate, configure or admin
        #[arg(long, value_parser = role)]
        role: TokenRole,
        /// An application or a job that it may reach; repeat it for more [default: everything]
        #[arg(long, value_name = "APP[/JOB]")]
        scope: Vec<String>,
        /// How long it lasts [default: for ever]
        #[arg(long, value_name = "TIME", value_parser = duration)]
        expires: Option<Duration>,
    },
    /// List the tokens, without their secrets
    List,
    /// Let tokens work again that were restored from a backup
    Confirm {
        /// The tokens' names
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
    /// Revoke a token; every host refuses it within a second
    Revoke {
        /// The token's name
        name: String,
    },
}

impl Command {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        match self {
            Self::Create { name, role, scope, expires } => {
                let made = runtime.create_token(&name, role, Scope::new(scope)?, expires).await?;
                terminal.show_line(&made, made.token.clone())
            }
            Self::List => {
                let heading = ["NAME", "ROLE", "SCOPE", "EXPIRES"];
                terminal.show_table(&runtime.tokens().await?, heading, row)
            }
            Self::Confirm { names } => {
                for name in &names {
                    runtime.confirm_token(name).await?;
                }
                let line = |name| format!("{name}: confirmed");
                terminal.show(&json!({ "confirmed": names }), |_| names.iter().map(line).collect())
            }
            Self::Revoke { name } => {
                runtime.revoke_token(&name).await?;
                terminal.show_line(&json!({ "revoked": name }), format!("{name}: revoked"))
            }
        }
    }
}

fn role(name: &str) -> Result<TokenRole, &'static str> {
    let role = serde_json::from_value(name.to_lowercase().into());
    role.map_err(|_| "use send, collect, view, operate, configure or admin")
}

fn row(Token { name, role, scope, expires_at, confirmed, .. }: &Token) -> [String; 4] {
    let scope =
        if scope.names().is_empty() { "everything".into() } else { scope.names().join(", ") };
    let expires = match expires_at {
        Some(at) if *at < Timestamp::now() => format!("{at:.0} (expired)"),
        Some(at) => format!("{at:.0}"),
        None => "never".into(),
    };
    let name = if *confirmed { name.clone() } else { format!("{name} (unconfirmed)") };
    [name, role.as_str().into(), scope, expires]
}
