use std::process::ExitCode;

use eclusa::{KeyRotation, Result, Runtime};

use crate::terminal::{Terminal, counted};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Encrypt every stored secret again under a new key; it is safe while serving
    ///
    /// The new key is written first in the key file. The former keys stay below it, since older
    /// backups need them. If the store is a replica set, the first run only adds the key: copy the
    /// file to every other host, and run it again. A key that you put first yourself is used as it is.
    #[command(after_help = "Examples:
  eclusa key rotate
  ECLUSA_KEY=\"$NEW_KEY,$OLD_KEY\" eclusa key rotate")]
    Rotate,
}

impl Command {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let rotation = runtime.rotate_key().await?;
        let KeyRotation { key_id, secrets, finished, .. } = &rotation;
        let line = match finished {
            true => format!(
                "encrypted {} under the key {key_id}; back that key up, and keep the former one for older backups",
                counted(*secrets, "secret"),
            ),
            false => format!(
                "added the key {key_id}, which is not in use yet; copy the key file to every other host, then run this again"
            ),
        };
        terminal.show_line(&rotation, line)
    }
}
