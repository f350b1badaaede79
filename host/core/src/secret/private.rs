//! Files that only their owner may read, such as that of the keys.

use std::io::{self, Write};
use std::path::Path;

use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};
use tempfile::NamedTempFile;

use super::random;
use crate::{Problem, Result, problem};

/// 32 random bytes in hexadecimal.
pub(super) fn generate() -> Result<SecretString> {
    Ok(hex::encode(random::<32>()?).into())
}

/// Reads an owner-only file, first filling it with 32 random bytes in hexadecimal if it is absent.
pub fn read_or_generate(path: &Path) -> Result<SecretString> {
    if let Some(text) = read_private(path)? {
        return Ok(text);
    }
    let text = generate()?;
    match write(path, &text, |file| Ok(file.persist_noclobber(path).map(drop)?)) {
        Ok(()) => Ok(text),
        Err(error) => read_private(path)?.ok_or_else(|| Problem::io(path, &error)),
    }
}

/// Replaces the file that `path` leads to. It keeps its owner, even if root replaces it.
pub(super) fn replace(path: &Path, text: &SecretString) -> io::Result<()> {
    let path = path.canonicalize()?;
    write(&path, text, |file| {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};

            fchown(&file, Some(path.metadata()?.uid()), None)?;
        }
        Ok(file.persist(&path).map(drop)?)
    })
}

/// A temporary file is owner-only, and appears under its name whole or not at all.
fn write(
    path: &Path,
    text: &SecretString,
    persist: impl FnOnce(NamedTempFile) -> io::Result<()>,
) -> io::Result<()> {
    let folder = path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", text.expose_secret())?;
    file.as_file().sync_all()?;
    persist(file)?;
    std::fs::File::open(folder)?.sync_all()
}

pub fn read_private(path: &Path) -> Result<Option<SecretString>> {
    let text = match std::fs::read_to_string(path) {
        Ok(text) => Zeroizing::new(text),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Problem::io(path, &error)),
    };
    #[cfg(unix)]
    expect_private(path)?;
    Ok(Some(text.trim().into()))
}

/// Kubernetes gives a pod's group access to each file that it mounts with `fsGroup`. That access is taken
/// away, unless the file is root's and the group only reads it, as with a mounted secret.
#[cfg(unix)]
fn expect_private(path: &Path) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let file = std::fs::metadata(path).map_err(|error| Problem::io(path, &error))?;
    let is_private = match (file.mode() & 0o077, file.uid()) {
        (0, _) | (0o040, 0) => true,
        (access, _) if access & 0o007 != 0 => false,
        _ => std::fs::set_permissions(path, PermissionsExt::from_mode(file.mode() & 0o700)).is_ok(),
    };
    if is_private { Ok(()) } else { Err(problem!("secret_exposed", path = path.display())) }
}
