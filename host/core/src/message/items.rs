//! The `_id`s that the host derives for inserts, so that a repeated insert is stored only once.

use std::collections::{HashMap, VecDeque};

use bson::oid::ObjectId;
use sha2::{Digest, Sha256};

use super::MessageId;

/// The most items in one payload.
const ITEMS: u64 = 1 << 25;

/// How a message's `_id`s are divided among the payloads that a transformer makes of it. A message
/// keeps its scheme for life, since it may already have stored documents under those `_id`s.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IdScheme {
    /// Each payload has a range of its own. See [`Items::new`].
    #[default]
    Numbered,
    /// The payloads share one range equally. Messages that were stored in format 1 have this.
    Shared,
}

/// The `_id`s that belong to one payload of a message. They rise with the message, the payload and
/// the item, in that order.
#[derive(Clone, Copy, Debug)]
pub struct Items {
    id: MessageId,
    first: u64,
    count: u64,
}

impl Items {
    /// The most payloads that a transformer may make of one message.
    pub const PAYLOADS: usize = 1 << 20;

    /// The ids depend only on the payload's number, not on how many payloads the message has.
    pub fn new(id: MessageId, number: usize) -> Self {
        let payload = id.split().1 * Self::PAYLOADS + number;
        Self { id, first: payload as u64 * ITEMS, count: ITEMS }
    }

    /// The ids under [`IdScheme::Shared`], which change with the number of payloads.
    pub fn shared(id: MessageId, number: usize, payloads: usize) -> Self {
        let count = ITEMS / payloads as u64;
        Self { id, first: id.split().1 as u64 * ITEMS + number as u64 * count, count }
    }

    pub fn object_id(self, index: u32) -> Option<ObjectId> {
        let index = u64::from(index);
        (index < self.count).then(|| self.id.object_id(self.first + index))
    }
}

/// The digest of each stored payload of a message, indexed by payload number. A fixed transformer
/// may emit the payloads in another order, and each payload must still get the same `_id`s.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Numbering(pub Vec<Option<u64>>);

/// The number that a payload gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number {
    pub value: usize,
    /// This number was used by a stored payload that the transformer no longer emits.
    pub supersedes: bool,
}

impl Number {
    pub fn at(value: usize) -> Self {
        Self { value, supersedes: false }
    }
}

impl Numbering {
    /// A stored payload keeps its number. A new payload takes the number of a stored payload that
    /// was not emitted again, or else the first free number.
    pub fn assign<'a>(&self, payloads: impl Iterator<Item = &'a str>) -> Vec<Number> {
        let mut stored = HashMap::<_, VecDeque<_>>::new();
        for (number, digest) in self.0.iter().enumerate() {
            if let Some(digest) = digest {
                stored.entry(*digest).or_default().push_back(number);
            }
        }
        let stored_number = |payload| stored.get_mut(&payload_digest(payload))?.pop_front();
        let known = Vec::from_iter(payloads.map(stored_number));

        let mut withdrawn = Vec::from_iter(stored.into_values().flatten());
        withdrawn.sort_unstable();
        let free = (0..).filter(|number| self.0.get(*number).is_none_or(Option::is_none));
        let mut open = (withdrawn.into_iter().map(|value| Number { value, supersedes: true }))
            .chain(free.map(Number::at));
        let number = |known: Option<usize>| known.map(Number::at).or_else(|| open.next());
        known.into_iter().filter_map(number).collect()
    }

    pub fn note(&mut self, number: usize, payload: &str) {
        if self.0.len() <= number {
            self.0.resize(number + 1, None);
        }
        self.0[number] = Some(payload_digest(payload));
    }
}

/// Recognises a payload that a transformer gives again. It is stored, so it must not change.
pub fn payload_digest(payload: &str) -> u64 {
    Sha256::digest(payload).first_chunk().copied().map_or(0, u64::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_shared_range_is_divided_equally() {
        let id: MessageId = "019b6a00-0000-7000-8000-000000000003".parse().unwrap();
        let derived = Items::shared(id, 1, 2).object_id(5).unwrap();
        assert_eq!(derived, id.object_id(3 * (1 << 25) + (1 << 24) + 5));
        assert_eq!(Items::shared(id, 1, 2).object_id(1 << 24), None);
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(2000))]

        #[test]
        fn ids_follow_the_order_of_their_origins(
            [a, b] in prop::array::uniform2((0..1000_usize, 0..Items::PAYLOADS, 0..1_u32 << 25)),
        ) {
            let series = MessageId::series();
            let id = |(message, number, index)| Items::new(series.nth(message), number).object_id(index);
            prop_assert_eq!(id(a).cmp(&id(b)), a.cmp(&b));
        }

        #[test]
        fn a_retry_stores_each_payload_of_the_fixed_transformer_once(
            first in prop::collection::vec(prop::option::of("[a-d]"), 0..6),
            mut fixed in prop::collection::vec("[a-f]", 6..9),
        ) {
            let mut numbering = Numbering::default();
            let mut stored = BTreeMap::new();
            for (number, payload) in first.iter().enumerate() {
                if let Some(payload) = &payload { numbering.note(number, payload); }
                stored.extend(payload.clone().map(|payload| (number, payload)));
            }
            for (number, payload) in numbering.assign(fixed.iter().map(String::as_str)).iter().zip(&fixed) {
                if number.supersedes || !stored.contains_key(&number.value) {
                    stored.insert(number.value, payload.clone());
                }
            }
            let mut stored = Vec::from_iter(stored.into_values());
            stored.sort();
            fixed.sort();
            prop_assert_eq!(stored, fixed);
        }
    }
}
