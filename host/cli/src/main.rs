//! The `eclusa` command: parses arguments, calls the runtime or serves HTTP, and prints results.
//!
//! Results go to standard output, and everything else to standard error. Only this crate contacts
//! plugin registries. It must not use the store, the sandbox or MongoDB except through `eclusa`.

mod command;
mod options;
mod registry;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use eclusa_core::problem;

use crate::command::{Command, Task};
use crate::options::Options;
use crate::terminal::{Terminal, output_failed};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Collects from and delivers to MongoDB, through sandboxed plugins.
///
/// Results go to standard output; progress, logs and problems to standard error. The exit
/// code is 0 on success, 1 if an operation or any message failed, and 2 for invalid usage
/// or configuration.
#[derive(Parser)]
#[command(
    name = "eclusa",
    version,
    after_help = "Examples:
  eclusa init mongodb://127.0.0.1:27017/plant > plant.toml
  eclusa apply plant.toml
  eclusa connection test plant-db
  eclusa collect plant/events > events.jsonl
  eclusa deliver plant/state events.jsonl
  eclusa serve"
)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Arguments { options, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return invalid_arguments(&error),
    };
    let terminal = Terminal { json: options.json, language: options.language() };
    let result = match command {
        Command::Compile => Ok(eclusa::compile()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "eclusa", &mut script);
            terminal.print(String::from_utf8_lossy(&script))
        }
        Command::ManualPages { folder } => clap_mangen::generate_to(Arguments::command(), folder)
            .map(|()| ExitCode::SUCCESS)
            .map_err(output_failed),
        Command::Openapi => terminal.print(format!("{:#}\n", eclusa_http::description())),
        Command::Task(task) => {
            if matches!(task, Task::Serve(_)) {
                free_memory_at_once();
            }
            tokio_runtime().map_err(|error| problem!("internal", cause = error)).and_then(|tokio| {
                let result = tokio.block_on(task.run(&options, &terminal));
                // A thread that still waits for input must not hold up the exit.
                tokio.shutdown_background();
                result
            })
        }
    };
    result.unwrap_or_else(|problem| terminal.fail(&problem))
}

/// With `--json`, reports a usage error as a problem. Otherwise clap prints it, or the help, and exits.
fn invalid_arguments(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || !std::env::args_os().any(|argument| argument == "--json") {
        error.exit();
    }
    let cause = error.to_string();
    let cause = cause.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let terminal = Terminal { json: true, language: Default::default() };
    terminal.fail(&problem!("usage_invalid-arguments", cause = cause))
}

/// By default the allocator keeps freed pages until it is next busy. A service would then pass its
/// memory budget after each burst, and hold the excess while it is idle.
fn free_memory_at_once() {
    // SAFETY: The option is a plain number, and no other thread exists yet to read it.
    unsafe { libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_purge_delay, 0) };
}

/// Two threads for each core: an application's guests use at most half, leaving half for the rest.
fn tokio_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tokio::runtime::Builder::new_multi_thread().worker_threads(2 * cores).enable_all().build()
}
