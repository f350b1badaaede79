//! A client that is made again when a file that holds one of its secrets has changed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OnceCell;

use super::read_file;

/// How often the files are read while the client is in use.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// It is made on first use, so that a missing secret stops only the jobs that need it.
pub struct Reloading<T>(Mutex<(Arc<OnceCell<Loaded<T>>>, Instant)>);

struct Loaded<T> {
    client: T,
    /// What each file held before the client was made.
    files: Vec<(PathBuf, Option<SecretString>)>,
}

impl<T> Default for Reloading<T> {
    fn default() -> Self {
        Self(Mutex::new((Arc::default(), Instant::now())))
    }
}

impl<T: Clone> Reloading<T> {
    /// Returns the client. If there is none, or it is outdated, `make` reads `files` and makes one.
    pub async fn get<E, F: Future<Output = Result<T, E>>>(
        &self,
        files: impl FnOnce() -> Vec<PathBuf>,
        make: impl FnOnce() -> F,
    ) -> Result<T, E> {
        let load = || async {
            let files = files().into_iter().map(|path| (path.clone(), read_file(&path).ok()));
            Ok(Loaded { files: files.collect(), client: make().await? })
        };
        self.cell().get_or_try_init(load).await.map(|loaded| loaded.client.clone())
    }

    /// The client, if one has been made.
    pub fn current(&self) -> Option<T> {
        self.0.lock().0.get().map(|loaded| loaded.client.clone())
    }

    fn cell(&self) -> Arc<OnceCell<Loaded<T>>> {
        let (cell, checked_at) = &mut *self.0.lock();
        if checked_at.elapsed() >= CHECK_INTERVAL {
            *checked_at = Instant::now();
            if cell.get().is_some_and(Loaded::is_outdated) {
                *cell = Arc::default();
            }
        }
        cell.clone()
    }
}

impl<T> Loaded<T> {
    /// A file that is empty or absent may be in the middle of its replacement, so it is no change.
    fn is_outdated(&self) -> bool {
        self.files.iter().any(|(path, former)| {
            let former = former.as_ref().map(ExposeSecret::expose_secret);
            read_file(path).is_ok_and(|now| Some(now.expose_secret()) != former)
        })
    }
}
