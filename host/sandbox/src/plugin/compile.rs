//! Compilation, which cannot be cancelled in this process but can in a child.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use eclusa_core::cores::blocking;
use eclusa_core::{Result, excerpt, problem};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use wasmtime::Engine;

/// The largest guests compile in under a minute, with a few hundred megabytes. But on a busy host,
/// the child's low priority gives it only a tenth of the CPU time of another process.
const TIMEOUT: Duration = Duration::from_secs(15 * 60);
#[cfg(unix)]
const MEMORY_LIMIT: u64 = 4 << 30;

/// A program that compiles plugins, so that a hostile one cannot exhaust or crash the host.
///
/// It must call [`compile`], in the same version of this crate. Usually it is the
/// host's own executable, with an argument that says so.
#[derive(Clone, Debug)]
pub struct Compiler {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl Compiler {
    /// A program and its arguments.
    pub fn new(
        program: impl Into<PathBuf>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self { program: program.into(), arguments: arguments.into_iter().map(Into::into).collect() }
    }

    async fn run(&self, file: Vec<u8>) -> Result<Vec<u8>> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env_clear().kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let run = async {
            let mut child = command.spawn()?;
            if let Some(mut input) = child.stdin.take() {
                // If the child has died, its exit status explains why below.
                input.write_all(&file).await.ok();
            }
            child.wait_with_output().await
        };
        let output = tokio::time::timeout(TIMEOUT, run)
            .await
            .map_err(|_| problem!("limit_exceeded-compilation"))?;
        let output = output.map_err(|error| eclusa_core::Problem::io(&self.program, &error))?;
        match output.status.code() {
            Some(0) => Ok(output.stdout),
            Some(1) => Err(malformed(String::from_utf8_lossy(&output.stderr).trim())),
            _ => Err(problem!("limit_exceeded-compilation")),
        }
    }
}

/// The entry point of a [`Compiler`] process. It compiles standard input to standard output. It
/// lowers the process's priority and caps its memory, so exit afterwards.
pub fn compile() -> ExitCode {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, nice, setrlimit};

        nice(10).ok();
        let limit = Some(MEMORY_LIMIT);
        setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit }).ok();
    }
    let work = || {
        let mut file = Vec::new();
        io::stdin().read_to_end(&mut file)?;
        let code = crate::engine()?.precompile_component(&file)?;
        io::stdout().write_all(&code)?;
        wasmtime::Result::<_>::Ok(io::stdout().flush()?)
    };
    let Err(error) = work() else { return ExitCode::SUCCESS };
    eprintln!("{error:#}");
    ExitCode::FAILURE
}

pub(super) async fn precompile(
    engine: &Engine,
    compiler: Option<&Compiler>,
    file: Vec<u8>,
) -> Result<Vec<u8>> {
    expect_component(&file)?;
    if let Some(compiler) = compiler {
        return compiler.run(file).await;
    }
    let engine = engine.clone();
    let compile = move || {
        engine.precompile_component(&file).map_err(|error| malformed(&format!("{error:#}")))
    };
    blocking(compile).await
}

pub(super) fn expect_component(file: &[u8]) -> Result<()> {
    match file.first_chunk() {
        Some(b"\0asm\x0d\0\x01\0") => Ok(()),
        Some(b"\0asm\x01\0\0\0") => Err(problem!("plugin_invalid-module")),
        _ => Err(problem!("plugin_invalid-not_wasm")),
    }
}

fn malformed(cause: &str) -> eclusa_core::Problem {
    problem!("plugin_invalid-malformed", cause = excerpt(cause))
}
