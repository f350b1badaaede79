use std::process::ExitCode;

use eclusa::{Result, Runtime};
use serde_json::json;

use crate::terminal::Terminal;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Drop a collection from the copy, and copy it again if the source has it
    ///
    /// What only the copy holds is lost for good. A mirror with an origin deletes only the documents
    /// of that origin. It takes effect at the mirror's next run. To keep a collection that has
    /// stopped, add it to the mirror's exclude instead.
    #[command(after_help = "Example:\n  eclusa mirror reset site7 orders")]
    Reset {
        /// The mirror
        name: String,
        /// The collection or the view
        collection: String,
    },
}

impl Command {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let Self::Reset { name, collection } = self;
        runtime.reset_collection(&name, &collection).await?;
        let line = format!(
            "{name}: its next run removes \"{collection}\" from the copy, \
             and copies it again if the source has it"
        );
        terminal.show_line(&json!({ "mirror": name, "collection": collection }), line)
    }
}
