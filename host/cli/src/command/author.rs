//! Commands for plugin authors. Only `plugin dev` uses the data folder, and it changes nothing there.

mod dev;
mod new;
mod test;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use eclusa::{Problem, Result, Runtime, SigningKey};
use eclusa_core::problem;
use serde_json::json;

use super::plugin::read;
use crate::options::Options;
use crate::registry::Artefact;
use crate::terminal::Terminal;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    New(new::New),
    Test(test::Test),
    Dev(dev::Dev),
    /// Publish a plugin to an OCI registry, with the credential of docker login
    #[command(
        after_help = "Example:\n  eclusa plugin push acme.wasm registry.example/plugins/acme:1.2.0"
    )]
    Push {
        /// A WebAssembly component, signed if it is to be
        file: PathBuf,
        /// REGISTRY/NAME:TAG
        reference: String,
        /// Speak to the registry without TLS, as is done anyway on loopback
        #[arg(long)]
        plain_http: bool,
    },
    /// Make a signing key unless the file exists, and print its public half
    #[command(after_help = "Example:\n  eclusa plugin trust $(eclusa plugin keygen acme.key)")]
    Keygen {
        /// Where the private key is kept
        file: PathBuf,
    },
    /// Sign a plugin, in place
    #[command(after_help = "Example:\n  eclusa plugin sign acme.wasm --key acme.key")]
    Sign {
        /// A WebAssembly component
        file: PathBuf,
        /// The private key's file
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// Write the signed plugin here instead
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

impl Command {
    pub(crate) async fn run(self, options: &Options, terminal: &Terminal) -> Result<ExitCode> {
        match self {
            Self::New(command) => command.run(terminal),
            Self::Test(command) => command.run(options, terminal).await,
            Self::Dev(command) => command.run(options, terminal).await,
            Self::Push { file, reference, plain_http } => {
                let artefact = Artefact::new(&reference, plain_http)?;
                let pushed = artefact.push(read(&file, u64::MAX)?).await?;
                terminal.show_line(&json!({ "reference": pushed }), format!("{pushed}: pushed"))
            }
            Self::Keygen { file } => {
                let public = SigningKey::open_or_create(file)?.public();
                terminal.show_line(&json!({ "public_key": public }), public)
            }
            Self::Sign { file, key, output } => {
                let key = SigningKey::open(key)?;
                let output = output.as_ref().unwrap_or(&file);
                let signed = key.sign(&read(&file, u64::MAX)?)?;
                std::fs::write(output, signed).map_err(|error| file_failed(output, error))?;
                let line = format!("{}: signed", output.display());
                terminal.show_line(&json!({ "public_key": key.public() }), line)
            }
        }
    }
}

/// Does some work on a runtime whose data folder is empty, and is removed afterwards.
async fn with_scratch_runtime(
    options: &Options,
    work: impl AsyncFnOnce(&Runtime) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let scratch = tempfile::tempdir().map_err(|error| file_failed(&std::env::temp_dir(), error))?;
    super::with_runtime(options.builder_in(scratch.path().join("data")).open().await?, work).await
}

fn file_failed(path: &Path, error: std::io::Error) -> Problem {
    problem!("io_failed-file", path = path.display(), cause = error)
}
