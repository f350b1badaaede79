mod swap;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use eclusa::{LoadedPlugin, PluginDetails, PluginSummary, Result, Runtime, Swap};
use eclusa_core::problem;
use serde_json::json;

pub(super) use self::swap::swapped;
use crate::registry::{self, Artefact};
use crate::terminal::{Terminal, or_say};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check, compile and keep a plugin
    #[command(after_help = "Examples:
  eclusa plugin add acme.wasm
  eclusa plugin add oci://registry.example/plugins/acme:1.2.0")]
    Add {
        /// A WebAssembly component, or oci://REFERENCE by tag or digest
        file: PathBuf,
        /// Speak to the registry without TLS, as is done anyway on loopback
        #[arg(long)]
        plain_http: bool,
    },
    /// List every version of every plugin
    List,
    /// Show a plugin's roles, imports, digest and settings
    Inspect {
        /// The plugin, by default at its highest release; or a .wasm file, which is not added
        #[arg(value_name = "NAME[@VERSION]|FILE")]
        plugin: String,
    },
    Try(swap::Try),
    Use(swap::Use),
    Rollback(swap::Rollback),
    /// Show an application's swaps, newest first
    History {
        /// The application
        #[arg(value_name = "APP")]
        application: String,
    },
    /// Remove a version that no application uses or could roll back to
    Remove {
        /// The version
        #[arg(value_name = "NAME@VERSION")]
        plugin: String,
    },
    /// Trust a public key, and list the trusted ones; while there is any, only signed plugins run
    Trust {
        /// The key, as keygen printed it
        key: Option<String>,
        /// Stop trusting it
        #[arg(long, requires = "key")]
        remove: bool,
    },
}

impl Command {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        match self {
            Self::Add { file, plain_http } => {
                let limit = runtime.plugin_limit();
                let file = match file.to_str().filter(|text| text.starts_with(registry::SCHEME)) {
                    Some(reference) => Artefact::new(reference, plain_http)?.pull(limit).await?,
                    None => read(&file, limit)?,
                };
                let added = runtime.add_plugin(file).await?;
                terminal.show_line(&added, format!("{}: added", label(&added.summary)))
            }
            Self::List => {
                let heading = ["PLUGIN", "DIGEST", "ORIGIN", "USED BY"];
                terminal.show_table(&runtime.plugins().await?, heading, row)
            }
            Self::Inspect { plugin } if is_file(&plugin) => {
                terminal.show(load(runtime, plugin.as_ref()).await?.details(), details)
            }
            Self::Inspect { plugin } => terminal.show(&runtime.plugin(&plugin).await?, details),
            Self::Try(command) => command.run(runtime, terminal).await,
            Self::Use(command) => command.run(runtime, terminal).await,
            Self::Rollback(command) => command.run(runtime, terminal).await,
            Self::History { application } => {
                let swaps = runtime.status(&application).await?.swaps;
                terminal
                    .show_table(&swaps, ["WHEN", "WHAT", "WHY"], |swap| swap_row(swap, terminal))
            }
            Self::Remove { plugin } => {
                runtime.remove_plugin(&plugin).await?;
                terminal.show_line(&json!({ "removed": plugin }), format!("{plugin}: removed"))
            }
            Self::Trust { key, remove } => {
                if let Some(key) = key {
                    runtime.set_trust(&key, !remove).await?;
                }
                let none = "no key is trusted, so unsigned plugins run";
                terminal.show(&runtime.trusted_keys().await?, |keys| or_say(none, keys.clone()))
            }
        }
    }
}

/// A plugin's name has no slash, and no version is likely to end as a component's file does.
fn is_file(argument: &str) -> bool {
    argument.contains('/') || argument.ends_with(".wasm")
}

pub(super) async fn load<'a>(runtime: &'a Runtime, file: &Path) -> Result<LoadedPlugin<'a>> {
    runtime.load_plugin(read(file, runtime.plugin_limit())?).await
}

/// Reads at most one byte past `limit`, which is enough for the runtime to refuse the file.
pub(super) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut bytes));
    read.map(|_| bytes)
        .map_err(|error| problem!("usage_invalid-file", path = path.display(), cause = error))
}

pub(super) fn label(plugin: &PluginSummary) -> String {
    format!("{}@{}", plugin.name, plugin.version)
}

fn row(plugin: &PluginSummary) -> [String; 4] {
    let origin = match (plugin.built_in, plugin.signed) {
        (true, _) => "built in",
        (false, true) => "signed",
        (false, false) => "unsigned",
    };
    [label(plugin), plugin.digest[..12].into(), origin.into(), plugin.applications.join(", ")]
}

fn swap_row(swap: &Swap, terminal: &Terminal) -> [String; 3] {
    let why = swap.problem.iter().chain(&swap.warnings).map(|problem| terminal.brief(problem));
    [format!("{:.0}", swap.at), swapped(swap), Vec::from_iter(why).join("; ")]
}

fn details(plugin: &PluginDetails) -> Vec<String> {
    let roles: Vec<_> = plugin.roles.iter().map(|role| role.as_str()).collect();
    let mut lines = vec![
        format!("plugin       {}", label(&plugin.summary)),
        format!("digest       sha256:{}", plugin.summary.digest),
        format!("roles        {}", roles.join(", ")),
        format!("checkpoints  formats {:?}", plugin.checkpoint_formats),
        format!("used by      {}", plugin.summary.applications.join(", ")),
        "imports".into(),
    ];
    lines.extend(plugin.imports.iter().map(|import| format!("  {import}")));
    for (role, schema) in plugin.schemas.as_object().into_iter().flatten() {
        lines.push(format!("settings of the {role}"));
        let keys = schema["properties"].as_object().into_iter().flatten();
        lines.extend(keys.map(|(key, schema)| format!("  {key}: {schema}")));
    }
    lines
}
