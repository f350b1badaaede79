//! The options that every command takes.

use std::env;
use std::path::PathBuf;

use bytesize::ByteSize;
use eclusa::{Builder, Compiler, Language, Result, Runtime};
use eclusa_core::problem;
use eclusa_core::secret::read_file;
use secrecy::ExposeSecret;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Options {
    /// The data folder [default: eclusa in the user's data directory]
    #[arg(long, global = true, env = "ECLUSA_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Keep the store in this MongoDB replica set, which several hosts may share
    ///
    /// Other users of the machine can see a command's arguments, so put a URI that holds a
    /// password in the variable, or in the file that ECLUSA_STORE_FILE names.
    #[arg(long, global = true, env = "ECLUSA_STORE", hide_env_values = true, value_name = "URI")]
    store: Option<String>,
    /// Print results, problems and logs as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// The language of problems and hints [default: that of LANG, or en]
    #[arg(long, global = true, env = "ECLUSA_LANG", value_name = "en|pt-BR")]
    #[arg(value_parser = language)]
    lang: Option<Language>,
    /// The size at which the outbox is full [default: 2GiB]
    #[arg(long, global = true, env = "ECLUSA_OUTBOX_LIMIT", value_name = "SIZE")]
    #[arg(hide_short_help = true)]
    outbox_limit: Option<ByteSize>,
    /// The memory at which work waits [default: half of the machine's, or of its control group's]
    #[arg(long, global = true, env = "ECLUSA_MEMORY_LIMIT", value_name = "SIZE")]
    #[arg(value_parser = memory, hide_short_help = true)]
    memory_limit: Option<ByteSize>,
    /// The largest plugin file [default: 64MiB]
    #[arg(long, global = true, env = "ECLUSA_PLUGIN_LIMIT", value_name = "SIZE")]
    #[arg(hide_short_help = true)]
    plugin_limit: Option<ByteSize>,
}

impl Options {
    pub(crate) fn language(&self) -> Language {
        self.lang.or_else(|| Language::from_tag(&env::var("LANG").ok()?)).unwrap_or_default()
    }

    pub(crate) fn data(&self) -> Result<PathBuf> {
        let default =
            || Some(directories::ProjectDirs::from("", "", "eclusa")?.data_dir().to_owned());
        let cause = "there is no home directory, so --data is needed";
        let folder = self.data.clone().or_else(default);
        folder.ok_or_else(|| problem!("usage_invalid-arguments", cause = cause))
    }

    pub(crate) fn builder(&self) -> Result<Builder> {
        let store = given_or_in_file(self.store.as_deref(), "ECLUSA_STORE_FILE")?;
        Ok(self.builder_in(self.data()?).with(store.as_deref(), Builder::store))
    }

    pub(crate) fn builder_in(&self, folder: PathBuf) -> Builder {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let builder = Runtime::builder(folder)
            .language(self.language())
            .with(variable("ECLUSA_KEY_FILE"), Builder::key_file)
            .with(variable("ECLUSA_KEY"), |builder, key| builder.key(&key.to_string_lossy()))
            .with(variable("ECLUSA_CACHE"), Builder::cache)
            .with(self.outbox_limit.map(|size| size.0), Builder::outbox_limit)
            .with(self.memory_limit.map(|size| size.0), Builder::memory_limit)
            .with(self.plugin_limit.map(|size| size.0), Builder::plugin_limit);
        // This path still leads to the running build after its file has been replaced.
        let exe = Some(PathBuf::from("/proc/self/exe"))
            .filter(|exe| exe.exists())
            .or_else(|| env::current_exe().ok());
        builder.with(exe.map(|exe| Compiler::new(exe, ["compile"])), Builder::compiler)
    }
}

/// A secret that is given, or else is in the file that `variable` names.
pub(crate) fn given_or_in_file(given: Option<&str>, variable: &str) -> Result<Option<String>> {
    if let Some(given) = given.map(str::trim).filter(|text| !text.is_empty()) {
        return Ok(Some(given.into()));
    }
    let Some(path) = env::var_os(variable).filter(|path| !path.is_empty()) else { return Ok(None) };
    let secret = read_file(path.as_ref()).map_err(|problem| problem.under(variable))?;
    Ok(Some(secret.expose_secret().trim().into()))
}

/// Applies a builder's setting if there is a value for it.
pub(crate) trait With: Sized {
    fn with<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> With for T {}

fn language(tag: &str) -> Result<Language, &'static str> {
    Language::from_tag(tag).ok_or("use en or pt-BR")
}

/// Requires 16 MiB, since a number without a unit means bytes and would serialise all work.
fn memory(text: &str) -> Result<ByteSize, &'static str> {
    let size = text.parse().ok().filter(|size| *size >= ByteSize::mib(16));
    size.ok_or("write a size of at least 16MiB, with its unit")
}
