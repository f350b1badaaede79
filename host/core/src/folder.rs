//! A private folder, reached only through its handle, so no name can lead out of it.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;

use crate::{Problem, Result};

pub struct Folder {
    handle: Dir,
    /// For error messages, and for mapping compiled code, which wasmtime does only by path.
    pub path: PathBuf,
    /// Whether its group could write to it until it was opened, so that its files cannot be trusted.
    pub was_shared: bool,
}

impl Folder {
    /// Takes away the access of the folder's group, which Kubernetes grants whenever it mounts a volume
    /// with `fsGroup`.
    pub fn open(path: &Path) -> Result<Self> {
        create_private(path)?;
        let handle = Dir::open_ambient_dir(path, ambient_authority())
            .map_err(|error| Problem::io(path, &error))?;
        #[cfg(unix)]
        {
            use cap_std::fs::{MetadataExt, Permissions, PermissionsExt};

            let folder = handle.dir_metadata().map_err(|error| Problem::io(path, &error))?;
            if folder.mode() & 0o002 != 0 || folder.uid() != rustix::process::geteuid().as_raw() {
                return Err(crate::problem!("folder_exposed", path = path.display()));
            }
            if folder.mode() & 0o020 != 0 {
                let made_private = handle.set_permissions(".", Permissions::from_mode(0o700));
                made_private.map_err(|error| Problem::io(path, &error))?;
                return Ok(Self { handle, path: path.to_owned(), was_shared: true });
            }
        }
        Ok(Self { handle, path: path.to_owned(), was_shared: false })
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        self.handle.read(name).map_err(|error| Problem::io(&self.path.join(name), &error))
    }

    /// The file appears whole or not at all, even after a power loss.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let partial = format!("{name}.{}", uuid::Uuid::now_v7());
        let write = || -> io::Result<()> {
            let mut file = self.handle.create(&partial)?;
            file.write_all(content)?;
            file.sync_all()?;
            self.handle.rename(&partial, &self.handle, name)?;
            self.handle.open(".")?.sync_all()
        };
        write().map_err(|error| {
            self.handle.remove_file(&partial).ok();
            Problem::io(&self.path.join(name), &error)
        })
    }

    /// Removes the files whose names start with `prefix`. A failure only wastes disk space.
    pub fn remove_all(&self, prefix: &str) {
        let entries = self.handle.entries().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        {
            entry.remove_file().ok();
        }
    }
}

/// Makes a folder, and any above it, that only its owner may enter.
pub fn create_private(folder: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(|error| Problem::io(folder, &error))
}
