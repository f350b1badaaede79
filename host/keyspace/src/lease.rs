//! Leases keep a job from running twice at once, in this process or any other.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use eclusa_core::keyed_mutex::{KeyedGuard, KeyedMutex};
use eclusa_core::{Fence, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::backend::Backend;
use crate::digest;
use crate::replica_set::Ticket;
use crate::sqlite::Lock;

/// The hosts that serve hold this lease, or wait for it.
pub(crate) const SERVING: &str = "serving";

/// Leases by name, and the list of the hosts that serve.
#[derive(Clone)]
pub struct LeaseStore {
    backend: Arc<dyn Backend>,
    /// The tasks of this process wait here first, so that only one of them asks the backend.
    local: Arc<KeyedMutex>,
}

/// Held until it is dropped or, in a replica set, until its host has been silent for too long.
#[derive(Default)]
pub struct Lease {
    pub(crate) ticket: Option<Ticket>,
    _lock: Option<Lock>,
    _local: Option<KeyedGuard>,
    /// The lease's fences watch this, to see that the lease was dropped.
    alive: Arc<()>,
}

/// One host's part of the work that only one host may do.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    /// A hash of each serving host's id.
    pub(crate) hosts: Vec<u64>,
    /// The index of this host.
    pub(crate) index: usize,
}

impl LeaseStore {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, local: Arc::default() }
    }

    /// `None` if somebody else still holds the lease after `timeout`.
    pub async fn acquire(&self, name: &str, timeout: Duration) -> Result<Option<Lease>> {
        tokio::time::timeout(timeout, self.wait_for(name)).await.ok().transpose()
    }

    /// Waits for the lease on a task in this host's [`share`](Self::share). The task's former host
    /// may still hold it. This locks no file, since a host may have thousands of tasks.
    pub async fn acquire_assigned(&self, name: &str) -> Result<Lease> {
        if self.backend.is_shared() {
            return self.wait_for(name).await;
        }
        Ok(Lease { _local: Some(self.local.take(name).await), ..Lease::default() })
    }

    /// Lists the caller as a serving host while it keeps `membership`, and returns its share. Among
    /// the processes on one data folder, one gets all the work and the others get none.
    pub async fn share(&self, membership: &mut Option<Lease>) -> Result<Option<Share>> {
        self.backend.share(membership).await
    }

    pub async fn is_served(&self) -> Result<bool> {
        self.backend.is_served().await
    }

    async fn wait_for(&self, name: &str) -> Result<Lease> {
        let local = self.local.take(name).await;
        Ok(Lease { _local: Some(local), ..self.backend.lock(&digest(name)).await? })
    }
}

impl Lease {
    pub fn fence(&self) -> Fence {
        let token = self.ticket.as_ref().map(|ticket| Arc::new(ticket.token.clone()) as _);
        Fence::new(&self.alive, token)
    }
}

impl From<Ticket> for Lease {
    fn from(ticket: Ticket) -> Self {
        Self { ticket: Some(ticket), ..Self::default() }
    }
}

impl From<Lock> for Lease {
    fn from(lock: Lock) -> Self {
        Self { _lock: Some(lock), ..Self::default() }
    }
}

impl Share {
    /// For each of these tasks, whether this host has it. Every host must list them in one order.
    ///
    /// This is rendezvous hashing with bounded loads: a task goes to the host with the highest hash
    /// for its name, among the hosts that are not full. So the hosts' loads differ by at most one,
    /// and a new task moves only a few others.
    pub fn assign(&self, names: &[String]) -> Vec<bool> {
        let least = names.len() / self.hosts.len();
        let mut extra = names.len() % self.hosts.len();
        let mut loads = vec![0; self.hosts.len()];
        let assign = |name: &str| {
            let has_room = |host: &usize| loads[*host] < least + usize::from(extra > 0);
            let host = self.preferred(name, (0..self.hosts.len()).filter(has_room));
            extra -= usize::from(loads[host] == least);
            loads[host] += 1;
            host == self.index
        };
        names.iter().map(String::as_str).map(assign).collect()
    }

    fn preferred(&self, name: &str, hosts: impl Iterator<Item = usize>) -> usize {
        let weight = |host: &usize| Reverse(xxh3_64_with_seed(name.as_bytes(), self.hosts[*host]));
        hosts.min_by_key(weight).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Returns the host of each task. Panics unless exactly one host takes each task.
    fn owners(hosts: &[u64], names: &[String]) -> Vec<usize> {
        let assigned = |index| Share { hosts: hosts.to_vec(), index }.assign(names);
        let assigned = Vec::from_iter((0..hosts.len()).map(assigned));
        let owner = |task: usize| {
            let owners = Vec::from_iter((0..hosts.len()).filter(|host| assigned[*host][task]));
            assert_eq!(owners.len(), 1);
            owners[0]
        };
        (0..names.len()).map(owner).collect()
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn loads_are_even_and_a_new_task_moves_few_others(
            hosts in prop::collection::vec(any::<u64>(), 1..6),
            count in 0..200_usize,
            at: prop::sample::Index,
        ) {
            let mut names = Vec::from_iter((0..count).map(|number| format!("app/job-{number}")));
            let before = owners(&hosts, &names);
            for host in 0..hosts.len() {
                let load = before.iter().filter(|owner| **owner == host).count();
                prop_assert!((count / hosts.len()..=count.div_ceil(hosts.len())).contains(&load));
            }
            let at = at.index(count + 1);
            names.insert(at, "app/new".into());
            let mut after = owners(&hosts, &names);
            after.remove(at);
            let moved = before.iter().zip(&after).filter(|(before, after)| before != after).count();
            prop_assert!(moved <= 2 * hosts.len(), "{moved} of {count} tasks moved");
        }
    }
}
