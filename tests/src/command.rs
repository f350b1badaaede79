//! The `eclusa` command, on a data folder of its own.

use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use crate::Client;

/// A working folder, with the data folder `data` in it.
pub struct Eclusa {
    folder: TempDir,
    /// The URI of its store, unless that is in the data folder.
    pub store: Option<String>,
}

/// What a command left behind.
#[derive(Debug)]
pub struct Printed {
    /// Its exit code.
    pub code: Option<i32>,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
}

/// A running `eclusa serve`, which is killed when this is dropped.
pub struct Service {
    /// The process.
    pub process: Child,
    /// Its port on 127.0.0.1.
    pub port: u16,
}

impl Default for Eclusa {
    fn default() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), store: None }
    }
}

impl Eclusa {
    /// The bearer token of every [`Service`].
    pub const TOKEN: &str = "a-token-for-tests";

    /// Another host on the same store.
    pub fn peer(&self) -> Self {
        Self { store: self.store.clone(), ..Self::default() }
    }

    /// The library's settings for the same data folder and store.
    pub fn builder(&self) -> eclusa::Builder {
        let builder = eclusa::Runtime::builder(self.path("data")).cache(crate::cache());
        self.store.iter().fold(builder, |builder, uri| builder.store(uri))
    }

    /// A path within the working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file there.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The command with these arguments, untouched by the user's own settings. It is the one
    /// that was just built, unless `ECLUSA_BINARY` names another.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let built = || crate::profile_folder().join("eclusa").into();
        let mut command = Command::new(env::var_os("ECLUSA_BINARY").unwrap_or_else(built));
        command.args(arguments).current_dir(self.folder.path()).env_clear().stdin(Stdio::null());
        command
            .env("ECLUSA_DATA", self.path("data"))
            .env("ECLUSA_CACHE", crate::cache())
            .env("ECLUSA_TOKEN", Self::TOKEN)
            .envs(self.store.iter().map(|uri| ("ECLUSA_STORE", uri)));
        command
    }

    /// Runs it to its end.
    pub fn run(&self, arguments: &[&str]) -> Printed {
        Printed::of(&mut self.command(arguments), b"")
    }

    /// Runs a line of arguments that have no spaces in them.
    pub fn line(&self, arguments: &str) -> Printed {
        self.run(&Vec::from_iter(arguments.split(' ')))
    }

    /// Runs it with this input.
    pub fn feed(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Printed {
        Printed::of(&mut self.command(arguments), input.as_ref())
    }

    /// Applies a configuration that must be valid.
    pub fn apply(&self, configuration: &str) {
        self.write("configuration.toml", configuration);
        self.run(&["apply", "configuration.toml"]).ok();
    }

    /// Starts `serve`, with its log in the file `serve.log`, and waits until it listens.
    pub fn serve(&self, arguments: &[&str]) -> Service {
        self.serve_with(self.command(&[&["serve"], arguments].concat()))
    }

    /// As [`serve`](Self::serve), with a command of the caller's.
    pub fn serve_with(&self, mut command: Command) -> Service {
        let port = crate::free_port();
        let log = fs::File::options().create(true).append(true).open(self.path("serve.log"));
        command.env("ECLUSA_LISTEN", format!("127.0.0.1:{port}")).stderr(log.unwrap());
        let mut service = Service { process: command.spawn().unwrap(), port };
        let deadline = Instant::now() + Duration::from_secs(60);
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            let is_starting =
                service.process.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(is_starting, "serve did not start:\n{}", self.log());
            thread::sleep(Duration::from_millis(5));
        }
        service
    }

    /// Has a command's wall clock follow [`move_clock`](Self::move_clock).
    pub fn with_movable_clock<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env("LD_PRELOAD", crate::preload()).env("PRELOAD_CLOCK", self.path("clock"))
    }

    /// Sets the wall clock of such commands this many seconds ahead of the machine's.
    pub fn move_clock(&self, seconds: i64) {
        std::os::unix::fs::symlink(seconds.to_string(), self.path("next-clock")).unwrap();
        fs::rename(self.path("next-clock"), self.path("clock")).unwrap();
    }

    /// What `serve` has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("serve.log")).unwrap_or_default()
    }
}

impl Printed {
    /// Runs any command with this input.
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input).ok());
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// Its standard output, which must come with success.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        &self.out
    }

    /// Its standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The problems on its standard error, under `--json`.
    #[track_caller]
    pub fn problems(&self) -> Vec<Value> {
        self.err
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
            .collect()
    }
}

impl Service {
    /// A client that has the token.
    pub fn client(&self) -> Client {
        Client::new(self.port).header("Authorization", &format!("Bearer {}", Eclusa::TOKEN))
    }

    /// Sends the signal with this name, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let kill = ["-c", "kill -s $0 $1", name, &self.process.id().to_string()].map(String::from);
        assert!(Command::new("sh").args(kill).status().unwrap().success());
    }

    /// A figure of its memory, in mebibytes: `VmRSS` now, or `VmHWM` at its peak.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn stop(mut self) -> ExitStatus {
        self.signal("TERM");
        self.process.wait().unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
