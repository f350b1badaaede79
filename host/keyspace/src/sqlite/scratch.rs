//! A small file for what changes every second, and may be lost.
//!
//! It is overwritten in place and never synced. So the system writes it to the disk about twice a
//! minute however often it changes, where each transaction adds whole pages to the database's log.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use eclusa_core::cores::blocking;
use eclusa_core::{Problem, Result};

#[derive(Clone)]
pub struct Scratch(pub(super) PathBuf);

impl Scratch {
    /// Empty if nothing was written yet. After a loss of power the bytes may be of two writes.
    pub async fn read(&self) -> Result<Vec<u8>> {
        self.with(|path| {
            let mut bytes = Vec::new();
            match File::open(path) {
                Ok(mut file) => file.lock_shared().and_then(|()| file.read_to_end(&mut bytes))?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
                Err(error) => return Err(error),
            };
            Ok(bytes)
        })
        .await
    }

    pub async fn write(&self, bytes: Vec<u8>) -> Result<()> {
        self.with(move |path| {
            let mut file = OpenOptions::new()
                .create(true)
                .write(true)
                .truncate(false)
                .mode(0o600)
                .open(path)?;
            file.lock()?;
            file.write_all(&bytes)?;
            let length = bytes.len() as u64;
            if file.metadata()?.len() > length { file.set_len(length) } else { Ok(()) }
        })
        .await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.0.clone();
        blocking(move || work(&path).map_err(|error| Problem::io(&path, &error))).await
    }
}
