use std::io::{self, IsTerminal};
use std::process::ExitCode;

use eclusa::{Configuration, ConnectionSummary, ConnectionTest, Problem, Result, Runtime};
use eclusa_core::problem;

use crate::terminal::{Terminal, counted, table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Ping the server, list the database's collections, and read the test collection
    #[command(after_help = "Example:\n  eclusa connection test plant-db")]
    Test {
        /// The connection
        name: String,
    },
    /// List the connections
    List,
    /// List the collections of a connection's database
    Collections {
        /// The connection
        name: String,
    },
    /// Store a connection's password, typed at a prompt or piped in
    #[command(after_help = "Example:\n  eclusa connection set-password plant-db < password.txt")]
    SetPassword {
        /// The connection
        name: String,
    },
}

impl Command {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        match self {
            Self::Test { name } => {
                let test = runtime.test_connection(&name).await?;
                terminal.show(&test, stages)?;
                terminal.report(test.problem.as_ref());
                Ok(super::success_if(test.ok))
            }
            Self::List => {
                let heading = ["NAME", "SERVICE", "URI", "DATABASE", "USER"];
                terminal.show_table(&runtime.connections().await?, heading, row)
            }
            Self::Collections { name } => {
                terminal.show(&runtime.collections(&name).await?, Clone::clone)
            }
            Self::SetPassword { name } => {
                let applied = runtime.set_password(&name, &read_password("Password")?).await?;
                super::plan::report(&applied, &Configuration::default(), "saved", terminal)
            }
        }
    }
}

pub(super) fn read_password(prompt: &str) -> Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password(format!("{prompt}: ")).map_err(input_failed);
    }
    let line = io::stdin().lines().next().transpose().map_err(input_failed)?.unwrap_or_default();
    Ok(line.trim_start_matches('\u{feff}').to_owned())
}

pub(super) fn input_failed(error: io::Error) -> Problem {
    problem!("io_failed-input", cause = error)
}

fn row(connection: &ConnectionSummary) -> [String; 5] {
    let ConnectionSummary { name, service, uri, database, username, .. } = connection.clone();
    [name, service.into(), uri, database, username.unwrap_or_default()]
}

fn stages(test: &ConnectionTest) -> Vec<String> {
    let rows = test.stages.iter().map(|stage| {
        let found = match (stage.name, &test.version, test.documents) {
            ("ping", Some(version), _) if test.emulated => {
                format!("emulates the protocol of MongoDB {version}")
            }
            ("ping", Some(version), _) => format!("MongoDB {version}"),
            ("read", _, Some(count)) => format!("about {}", counted(count, "document")),
            _ => String::new(),
        };
        let result = if stage.ok { "ok" } else { "failed" };
        [stage.name.into(), result.into(), format!("{} ms", stage.ms), found]
    });
    table(["STAGE", "RESULT", "TIME", ""], rows)
}
