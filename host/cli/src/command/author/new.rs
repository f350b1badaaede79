//! `plugin new`: creates a standalone project from the example for one role and one language.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use eclusa::Result;
use eclusa_core::problem;
use include_dir::{Dir, include_dir};
use serde_json::json;

use crate::terminal::Terminal;

static WIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../wit");
static SDK_SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest/sdk/src");
static SDK_LOCALES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest/sdk/locales");
const SDK_MANIFEST: &str = include_str!("../../../../../guest/sdk/Cargo.toml");
static LENIENT_SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest/sdk/lenient/src");
const LENIENT_MANIFEST: &str = include_str!("../../../../../guest/sdk/lenient/Cargo.toml");

/// The text of a file among the examples.
macro_rules! example {
    ($($part:literal),*) => {
        include_str!(concat!("../../../../../examples/plugins/", $($part),*))
    };
}

/// The contents of each role's version of a file, in the order of [`Role`].
macro_rules! of_each_role {
    ($folder:literal, $extension:literal) => {
        [
            example!($folder, "/collector.", $extension),
            example!($folder, "/delivery.", $extension),
            example!($folder, "/transformer.", $extension),
        ]
    };
}

/// The files of a language's support module, by their paths in a project.
macro_rules! support {
    ($language:literal: $($file:literal),*) => {
        &[$((concat!("eclusa/", $file), example!($language, "/eclusa/", $file))),*]
    };
}

/// Start a plugin: a project that builds and passes its cases as it is
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eclusa plugin new acme --template python --role delivery")]
pub(crate) struct New {
    /// The folder to make; its name is the plugin's
    #[arg(default_value = "my-plugin")]
    folder: PathBuf,
    /// Its language
    #[arg(long, default_value = "rust")]
    template: Template,
    /// What it does [default: delivery in Rust, transformer in Python, collector in JavaScript]
    #[arg(long)]
    role: Option<Role>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Template {
    Rust,
    Python,
    Js,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    Collector,
    Delivery,
    Transformer,
}

impl Template {
    fn role(self) -> Role {
        match self {
            Self::Rust => Role::Delivery,
            Self::Python => Role::Transformer,
            Self::Js => Role::Collector,
        }
    }

    /// Returns the build instructions, and the project's other files by path.
    fn files(self, role: Role) -> (&'static str, Vec<(&'static str, &'static str)>) {
        let role = role as usize;
        match self {
            Self::Rust => (
                example!("rust/build.md"),
                vec![
                    (".gitignore", example!("rust/.gitignore")),
                    ("build.sh", example!("rust/build.sh")),
                    ("Cargo.toml", example!("rust/project.toml")),
                    ("src/lib.rs", of_each_role!("rust", "rs")[role]),
                ],
            ),
            Self::Python => (
                example!("python/build.md"),
                vec![
                    (".gitignore", example!("python/.gitignore")),
                    ("build.sh", example!("python/build.sh")),
                    ("requirements.txt", example!("python/requirements.txt")),
                    ("app.py", of_each_role!("python", "py")[role]),
                ],
            ),
            Self::Js => (
                example!("js/build.md"),
                vec![
                    (".gitignore", example!("js/.gitignore")),
                    ("package.json", example!("js/package.json")),
                    ("jsconfig.json", example!("js/jsconfig.json")),
                    ("build.sh", example!("js/build.sh")),
                    ("plugin.js", of_each_role!("js", "js")[role]),
                ],
            ),
        }
    }

    /// In Rust, the SDK has this part.
    fn support(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Rust => &[],
            Self::Python => {
                support!("python": "__init__.py", "exports.py", "host.py", "lines.py", "preload.py")
            }
            Self::Js => support!(
                "js": "bundle.js", "dates.js", "exports.js", "host.js", "index.js", "lines.js",
                "problem.js"
            ),
        }
    }
}

impl New {
    pub(super) fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let folder = &self.folder;
        let is_plain = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        };
        let name = folder.file_name().and_then(|name| name.to_str()).filter(is_plain);
        let is_free = fs::read_dir(folder).map_or(true, |mut files| files.next().is_none());
        let name = name
            .filter(|_| is_free)
            .ok_or_else(|| problem!("usage_invalid-project", path = folder.display()))?;

        let role = self.role.unwrap_or(self.template.role());
        let (build, mut files) = self.template.files(role);
        let readme =
            [of_each_role!("roles", "md")[role as usize], build, example!("dev.md")].join("\n");
        files.push(("cases.json", of_each_role!("roles", "json")[role as usize]));
        for (path, text) in files.into_iter().chain([("README.md", readme.as_str())]) {
            write(&folder.join(path), adapt(text, name, role).as_bytes())?;
        }
        for (path, text) in self.template.support() {
            write(&folder.join(path), text.as_bytes())?;
        }
        if self.template == Template::Rust {
            write(&folder.join("sdk/Cargo.toml"), SDK_MANIFEST.as_bytes())?;
            copy(&SDK_SOURCE, &folder.join("sdk/src"))?;
            copy(&SDK_LOCALES, &folder.join("sdk/locales"))?;
            copy(&WIT, &folder.join("sdk/wit"))?;
            write(&folder.join("sdk/lenient/Cargo.toml"), LENIENT_MANIFEST.as_bytes())?;
            copy(&LENIENT_SOURCE, &folder.join("sdk/lenient/src"))?;
        } else {
            copy(&WIT, &folder.join("wit"))?;
        }
        let next = "its README.md says how to build and test it";
        terminal.show_line(&json!({ "name": name }), format!("{}: made; {next}", folder.display()))
    }
}

/// Fills in the name and the role. Every example is named `example` and built as a collector.
fn adapt(text: &str, name: &str, role: Role) -> String {
    let world = ["collector-plugin", "delivery-plugin", "transformer-plugin"][role as usize];
    let built = |name: &str| format!("release/{name}.wasm");
    // Cargo names a library with underscores.
    (text.replace("collector-plugin", world).replace("example", name))
        .replace(&built(name), &built(&name.replace('-', "_")))
}

fn copy(files: &Dir, to: &Path) -> Result<()> {
    files.files().try_for_each(|file| write(&to.join(file.path()), file.contents()))?;
    files.dirs().try_for_each(|inner| copy(inner, to))
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, content)).map_err(|error| super::file_failed(path, error))
}
