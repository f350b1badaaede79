//! The commands. Each submodule defines its arguments and prints its results.

mod audit;
mod author;
mod checkpoint;
mod collect;
mod configure;
mod connection;
mod deliver;
mod doctor;
mod init;
mod key;
mod message;
mod mirror;
mod plan;
mod plugin;
mod revision;
mod serve;
mod state;
mod status;
mod store;
mod token;
mod trial;
mod verify;

use std::process::ExitCode;

use eclusa::{Result, Runtime};

use crate::options::Options;
use crate::terminal::Terminal;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Task(Task),
    /// Print a shell's completion script
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
    /// Print the OpenAPI document of the HTTP API, to generate a client from
    Openapi,
    /// Write the manual pages, for a package
    #[command(hide = true)]
    ManualPages {
        /// Where to, which must exist
        folder: std::path::PathBuf,
    },
    /// The child process that compiles a plugin
    #[command(hide = true)]
    Compile,
}

#[derive(clap::Subcommand)]
pub(crate) enum Task {
    Init(init::Init),
    #[command(flatten)]
    Operation(Operation),
    Serve(serve::Serve),
    /// Add, try, swap, write, sign and publish plugins
    #[command(subcommand)]
    Plugin(Plugin),
    /// Back the store up, restore it, upgrade it, or move it between SQLite and a replica set
    #[command(subcommand)]
    Store(store::Command),
}

// The commands that make one call to the runtime, and print what it gives.
#[derive(clap::Subcommand)]
pub(crate) enum Operation {
    Apply(configure::Apply),
    /// Print the whole configuration, without passwords, in a form that apply takes back
    #[command(after_help = "Examples:\n  eclusa export > backup.toml\n  eclusa export --json")]
    Export,
    History(revision::History),
    Rollback(revision::Rollback),
    Rename(configure::Rename),
    Delete(configure::Delete),
    /// Stop an application, a mirror or a job until it is resumed, or applied again without enabled = false
    #[command(after_help = "Example:\n  eclusa pause plant/state")]
    Pause(configure::Switch),
    /// Let an application, a mirror or a job go on, after a pause or after new settings have held its queue
    Resume(configure::Switch),
    /// Test and list connections, and set their passwords
    #[command(subcommand)]
    Connection(connection::Command),
    Collect(collect::Collect),
    Deliver(deliver::Deliver),
    Status(status::Status),
    Doctor(doctor::Doctor),
    Verify(verify::Verify),
    /// Reset a collection of a database mirror
    #[command(subcommand)]
    Mirror(mirror::Command),
    /// Look at the outbox, and retry, replay, export or discard its messages
    #[command(subcommand)]
    Message(message::Command),
    /// Look at where a collector stands, and fix it
    #[command(subcommand)]
    Checkpoint(checkpoint::Command),
    /// Look at what a job's transformers remember, such as a deadband's last readings, and clear it
    #[command(subcommand)]
    State(state::Command),
    /// Make, list and revoke the tokens of the HTTP API
    #[command(subcommand)]
    Token(token::Command),
    /// Rotate the key that encrypts the stored secrets
    #[command(subcommand)]
    Key(key::Command),
    Audit(audit::Audit),
}

#[derive(clap::Subcommand)]
pub(crate) enum Plugin {
    #[command(flatten)]
    Operator(plugin::Command),
    #[command(flatten)]
    Author(author::Command),
}

impl Task {
    pub(crate) async fn run(self, options: &Options, terminal: &Terminal) -> Result<ExitCode> {
        terminal.start_logs(if matches!(self, Self::Serve(_)) { "info" } else { "warn" });
        match self {
            Self::Init(command) => command.run(terminal).await,
            Self::Plugin(Plugin::Author(command)) => command.run(options, terminal).await,
            Self::Store(command) => command.run(options.builder()?, terminal).await,
            Self::Serve(command) => {
                let builder = command.configure(options.builder()?);
                with_runtime(builder.open().await?, async |runtime| {
                    command.run(runtime, options).await
                })
                .await
            }
            Self::Plugin(Plugin::Operator(command)) => {
                let runtime = options.builder()?.open().await?;
                with_runtime(runtime, async |rt| command.run(rt, terminal).await).await
            }
            Self::Operation(command) => {
                let runtime = match command.is_check() {
                    true => options.builder()?.open_existing().await?,
                    false => options.builder()?.open().await?,
                };
                with_runtime(runtime, async |rt| command.run(rt, terminal).await).await
            }
        }
    }
}

impl Operation {
    /// Whether an exit code of 0 says that all is well.
    fn is_check(&self) -> bool {
        matches!(self, Self::Status(status::Status { check: true, .. }) | Self::Doctor(_))
    }

    async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        match self {
            Self::Apply(command) => command.run(runtime, terminal).await,
            Self::Export => configure::export(runtime, terminal).await,
            Self::History(command) => command.run(runtime, terminal).await,
            Self::Rollback(command) => command.run(runtime, terminal).await,
            Self::Rename(command) => command.run(runtime, terminal).await,
            Self::Delete(command) => command.run(runtime, terminal).await,
            Self::Pause(command) => command.run(false, runtime, terminal).await,
            Self::Resume(command) => command.run(true, runtime, terminal).await,
            Self::Token(command) => command.run(runtime, terminal).await,
            Self::Key(command) => command.run(runtime, terminal).await,
            Self::Audit(command) => command.run(runtime, terminal).await,
            Self::Connection(command) => command.run(runtime, terminal).await,
            Self::Collect(command) => command.run(runtime, terminal).await,
            Self::Deliver(command) => command.run(runtime, terminal).await,
            Self::Status(command) => command.run(runtime, terminal).await,
            Self::Doctor(command) => command.run(runtime, terminal).await,
            Self::Verify(command) => command.run(runtime, terminal).await,
            Self::Mirror(command) => command.run(runtime, terminal).await,
            Self::Message(command) => command.run(runtime, terminal).await,
            Self::Checkpoint(command) => command.run(runtime, terminal).await,
            Self::State(command) => command.run(runtime, terminal).await,
        }
    }
}

/// Lends a runtime to `work`, and closes it even if `work` fails.
async fn with_runtime(
    runtime: Runtime,
    work: impl AsyncFnOnce(&Runtime) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let runtime = runtime.on_behalf_of(&format!("user:{}", user()));
    let result = work(&runtime).await;
    runtime.close().await;
    result
}

/// The user's name for the audit log. The environment can lie, but the user can edit the store too.
fn user() -> String {
    let mut names =
        ["SUDO_USER", "USER", "LOGNAME", "USERNAME"].into_iter().flat_map(std::env::var);
    names.find(|name| !name.is_empty()).unwrap_or_else(|| "unknown".into())
}

fn success_if(is_ok: bool) -> ExitCode {
    if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
