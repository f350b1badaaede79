use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use eclusa::{Builder, Result, StoreKind};
use serde_json::json;

use crate::terminal::{Terminal, counted};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write all that is stored to a new file; it is safe while serving
    ///
    /// The key for passwords is not in it. Keep that apart.
    #[command(after_help = "Example:\n  eclusa store backup eclusa-$(date +%F).backup")]
    Backup {
        /// Where it goes
        file: PathBuf,
    },
    /// Fill the store from a backup
    ///
    /// Stop every host first. Messages that were pending may have been written since, so they
    /// hold their queues up until they are retried or discarded.
    #[command(after_help = "Example:
  eclusa store restore eclusa-2026-03-01.backup
  eclusa message retry --code message_in_doubt")]
    Restore {
        /// The backup
        file: PathBuf,
        /// Lose what the store holds now; without this, it must be empty
        #[arg(long)]
        replace: bool,
    },
    /// Move all that is stored between the data folder and the replica set that --store names
    ///
    /// Stop every host first. The store that is left refuses to open from then on. To finish a
    /// move that was cut off, run it again.
    #[command(after_help = "Examples:
  eclusa store move --to mongodb --store 'mongodb://db1,db2,db3/eclusa?replicaSet=rs0'
  eclusa store move --to sqlite --store 'mongodb://db1,db2,db3/eclusa?replicaSet=rs0'")]
    Move {
        /// Where it goes
        #[arg(long)]
        to: Kind,
    },
    /// Upgrade the store to this release, even while an older one is using it
    ///
    /// Any command upgrades a store that no other process is using. After this one the older
    /// release's processes may be unable to write, so restart them on this release.
    #[command(after_help = "Example:\n  eclusa store upgrade && systemctl restart eclusa")]
    Upgrade,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Kind {
    Mongodb,
    Sqlite,
}

impl Command {
    pub(super) async fn run(self, builder: Builder, terminal: &Terminal) -> Result<ExitCode> {
        match self {
            Self::Backup { file } => {
                let bytes = builder.back_up_store(&file).await?;
                let line = format!("wrote {} to {}", ByteSize(bytes), file.display());
                terminal.show_line(&json!({ "bytes": bytes }), line)
            }
            Self::Restore { file, replace } => {
                let done = builder.restore_store(file, replace).await?;
                terminal.warn(&done.warnings);
                let in_doubt = counted(done.in_doubt, "message");
                let line = format!("restored {}; {in_doubt} in doubt", ByteSize(done.bytes));
                terminal.show_line(&done, line)
            }
            Self::Move { to } => {
                let (to, next) = match to {
                    Kind::Mongodb => {
                        (StoreKind::MongoDb, "give every host --store and this one's key")
                    }
                    Kind::Sqlite => (StoreKind::Sqlite, "leave --store out from now on"),
                };
                let bytes = builder.move_store(to).await?;
                let line = format!("moved {}; {next}", ByteSize(bytes));
                terminal.show_line(&json!({ "bytes": bytes }), line)
            }
            Self::Upgrade => {
                builder.upgrade_store().await?.close().await;
                let version = env!("CARGO_PKG_VERSION");
                let line = format!(
                    "the store is that of this release, {version}; restart any older process"
                );
                terminal.show_line(&json!({ "version": version }), line)
            }
        }
    }
}
