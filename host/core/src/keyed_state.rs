//! Changes to a plugin's keyed state that are not yet in the store, and reads that see them.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

pub type Pair = (Vec<u8>, Vec<u8>);

/// The changes to the state of each stateful transformer of a job, by the step's name.
#[derive(Clone, Debug, Default)]
pub struct StepChanges(pub BTreeMap<String, StateChange>);

/// What a stateful step gave for one message. It is stored, so that the step sees each message once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recording {
    /// A digest of the payloads that the step was given.
    pub input: u64,
    /// For each of those, its payloads as JSON Lines, or `None` if the step refused it.
    pub outputs: Vec<Option<String>>,
}

/// The recordings of one message, by the step's name.
pub type Recordings = BTreeMap<String, Recording>;

#[derive(Clone, Debug, Default)]
pub struct StateChange {
    /// Whether all stored keys are removed first.
    pub clears: bool,
    /// `None` removes the key.
    pub writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

#[derive(Clone)]
pub enum StateQuery {
    Get(Vec<Vec<u8>>),
    /// The first `most` keys from `first` on.
    Scan {
        first: Vec<u8>,
        most: usize,
    },
}

impl StepChanges {
    pub fn is_empty(&self) -> bool {
        self.0.values().all(StateChange::is_empty)
    }

    /// Adds changes that were made after these.
    pub fn extend(&mut self, later: Self) {
        later
            .0
            .into_iter()
            .for_each(|(step, change)| self.0.entry(step).or_default().extend(change));
    }
}

impl StateChange {
    pub fn is_empty(&self) -> bool {
        !self.clears && self.writes.is_empty()
    }

    /// Adds a change that was made after this one.
    pub fn extend(&mut self, later: Self) {
        if later.clears { *self = later } else { self.writes.extend(later.writes) }
    }

    /// Answers a query as if this change had been applied to the state that `below` reads. A scan
    /// is sorted. It may return fewer pairs than requested, but is empty only at the end.
    pub async fn read<E, F: Future<Output = Result<Vec<Pair>, E>>>(
        &self,
        query: StateQuery,
        below: impl Fn(StateQuery) -> F,
    ) -> Result<Vec<Pair>, E> {
        let kept = |(key, value): (&Vec<u8>, &Option<Vec<u8>>)| Some((key.clone(), value.clone()?));
        let (mut first, most) = match query {
            StateQuery::Scan { first, most } => (first, most),
            StateQuery::Get(mut keys) => {
                let changed = keys.iter().filter_map(|key| kept(self.writes.get_key_value(key)?));
                let mut pairs = Vec::from_iter(changed);
                keys.retain(|key| !self.clears && !self.writes.contains_key(key));
                if !keys.is_empty() {
                    pairs.extend(below(StateQuery::Get(keys)).await?);
                }
                return Ok(pairs);
            }
        };
        loop {
            let mut pairs = match self.clears {
                true => Vec::new(),
                false => below(StateQuery::Scan { first: first.clone(), most }).await?,
            };
            // Stop at the last stored key: after it, unread keys may precede the changed keys.
            let last = pairs.last().map(|(key, _)| key.clone());
            let end = last.clone().map_or(Bound::Unbounded, Bound::Included);
            pairs.retain(|(key, _)| !self.writes.contains_key(key));
            pairs.extend(
                self.writes.range((Bound::Included(first), end)).filter_map(kept).take(most),
            );
            pairs.sort_unstable();
            pairs.truncate(most);
            match last {
                Some(last) if pairs.is_empty() => first = [&last[..], &[0]].concat(),
                _ => return Ok(pairs),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use futures_util::FutureExt;
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;

    fn read(change: &StateChange, stored: &StateChange, query: StateQuery) -> Vec<Pair> {
        let below = |query| stored.read(query, |_| ready(Ok::<_, ()>(Vec::new())));
        change.read(query, below).now_or_never().unwrap().unwrap()
    }

    fn change(writes: BTreeMap<u8, Option<u8>>, clears: bool) -> StateChange {
        let writes = writes.into_iter().map(|(key, value)| (vec![key], value.map(|n| vec![n])));
        StateChange { clears, writes: writes.collect() }
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn reads_see_the_state_as_a_commit_would_leave_it(
            stored in btree_map(0..24_u8, any::<Option<u8>>(), 0..24),
            later in btree_map(0..24_u8, any::<Option<u8>>(), 0..24),
            clears in proptest::bool::weighted(0.1),
            most in 1..5_usize,
        ) {
            let (stored, later) = (change(stored, false), change(later, clears));
            let mut whole = stored.clone();
            whole.extend(later.clone());
            let present = whole.writes.into_iter().filter_map(|(key, value)| Some((key, value?)));
            let expected = Vec::from_iter(present);

            let mut scanned = Vec::new();
            let mut first = Vec::new();
            while let page @ [.., (last, _)] = &read(&later, &stored, StateQuery::Scan { first, most })[..] {
                scanned.extend_from_slice(page);
                first = [&last[..], &[0]].concat();
            }
            prop_assert_eq!(&scanned, &expected);
            let mut got = read(&later, &stored, StateQuery::Get((0..24).map(|n| vec![n]).collect()));
            got.sort();
            prop_assert_eq!(got, expected);
        }
    }
}
