//! A fair lock for each name.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

/// Tasks get the lock for a name in the order in which they asked for it.
#[derive(Debug, Default)]
pub struct KeyedMutex(Mutex<HashMap<String, Weak<Queue<()>>>>);

pub type KeyedGuard = OwnedMutexGuard<()>;

impl KeyedMutex {
    pub async fn take(&self, name: &str) -> KeyedGuard {
        self.queue(name).lock_owned().await
    }

    fn queue(&self, name: &str) -> Arc<Queue<()>> {
        let mut queues = self.0.lock();
        queues.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            if queues.len() == queues.capacity() {
                queues.retain(|_, queue| queue.strong_count() > 0);
            }
            let queue = Arc::default();
            queues.insert(name.to_owned(), Arc::downgrade(&queue));
            queue
        })
    }
}
