//! A plugin's project in the working folder: its build, its cases and its source files.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use eclusa::Result;
use eclusa_core::problem;
use tokio::process::Command;
use tokio::time::sleep;

const SCRIPT: &str = "build.sh";

/// Files are polled, which also works on a folder that a container or a network shares.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Only these files count, so that a log or a data folder in the project starts no build.
const SOURCES: [&str; 17] = [
    "c", "cjs", "cpp", "csv", "ftl", "go", "h", "js", "json", "mjs", "py", "rs", "sh", "toml",
    "ts", "txt", "wit",
];

/// What the templates' builds write, besides hidden files.
const GENERATED: [&str; 5] =
    ["__pycache__", "build", "node_modules", "package-lock.json", "target"];

/// When each source file was last changed, and its size.
pub(super) type Sources = BTreeMap<PathBuf, Option<(SystemTime, u64)>>;

pub(super) struct Project {
    command: String,
    /// Further files whose changes count.
    inputs: Vec<PathBuf>,
}

impl Project {
    pub(super) fn here(command: Option<String>, inputs: Vec<PathBuf>) -> Result<Self> {
        let script = || Path::new(SCRIPT).is_file().then(|| format!("sh {SCRIPT}"));
        let command = command.or_else(script).ok_or_else(|| problem!("usage_invalid-no_build"))?;
        Ok(Self { command, inputs })
    }

    /// Returns the folder's newest component.
    pub(super) async fn build(&self) -> Result<PathBuf> {
        let mut build = Command::new("sh");
        build.args(["-c", &self.command]).stdin(Stdio::null()).stdout(io::stderr());
        let failed =
            |cause: String| problem!("build_failed", command = self.command, cause = cause);
        let status = build.kill_on_drop(true).status().await;
        let status = status.map_err(|error| failed(error.to_string()))?;
        if !status.success() {
            return Err(failed(status.to_string()));
        }
        let components = entries(".".as_ref()).filter(|path| has_extension(path, &["wasm"]));
        let newest = components.max_by_key(|path| stamp(path));
        newest.ok_or_else(|| problem!("build_failed-no_file", command = self.command))
    }

    pub(super) fn cases(&self) -> Vec<PathBuf> {
        let is_cases =
            |path: &PathBuf| name(path).starts_with("cases") && has_extension(path, &["json"]);
        let mut files = Vec::from_iter(entries(".".as_ref()).filter(is_cases));
        files.sort();
        files
    }

    pub(super) fn sources(&self) -> Sources {
        let mut files = self.inputs.clone();
        let mut folders = vec![PathBuf::from(".")];
        while let Some(folder) = folders.pop() {
            for path in entries(&folder).filter(|path| !GENERATED.contains(&name(path))) {
                // A link to a folder could lead in a circle.
                if path.is_dir() && !path.is_symlink() {
                    folders.push(path);
                } else if has_extension(&path, &SOURCES) {
                    files.push(path);
                }
            }
        }
        files.into_iter().map(|path| (path.clone(), stamp(&path))).collect()
    }

    /// Waits until the sources differ from these, and an editor has finished saving them.
    pub(super) async fn changed(&self, known: &Sources) {
        let mut last = self.sources();
        loop {
            sleep(POLL_INTERVAL).await;
            let now = self.sources();
            if now == last && now != *known {
                return;
            }
            last = now;
        }
    }
}

/// The entries of a folder that are not hidden.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    all.filter(|path| !name(path).starts_with('.'))
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

fn has_extension(path: &Path, any: &[&str]) -> bool {
    path.extension().and_then(OsStr::to_str).is_some_and(|own| any.contains(&own))
}

fn stamp(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}
