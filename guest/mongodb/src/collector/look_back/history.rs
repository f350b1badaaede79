//! The rows that a watermark has handed over within `look_back`, in the run's keyed state.
//!
//! The rows are stored in blocks, sorted by level. A block's key is its last level, its first level
//! and a serial number, so a scan from a level starts at the first block that can hold that level.
//! The newest block has the greatest key. A commit writes only the blocks that gained a row.

use eclusa_sdk::{Problem, state};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::collector::entry::{Entry, Identity, Tag};
use crate::collector::position::unreadable;
use crate::collector::stamp::Level;

/// The most rows in a block. Each commit writes the newest block again.
const BLOCK: usize = 1024;

const NEWEST_KEY: [u8; 41] = [0xff; 41];

/// The metadata of the blocks, which is stored in the checkpoint.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct History {
    /// From this level on, the history has every row that was handed over.
    pub(super) start: Level,
    pub(super) rows: u64,
    /// The serial number of the block that was written last.
    serial: u64,
    /// A digest of the current [`Identity`], or 0 if rows have no tags.
    #[serde(skip)]
    identity_digest: u64,
}

/// An [`Entry`], with a digest in the place of its stamp and its `_id`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Row {
    pub(super) level: Level,
    /// The digest of the stamp and the `_id`, which twins share.
    pub(super) group: u64,
    pub(super) tag: Tag,
}

pub(super) struct Block {
    key: Vec<u8>,
    pub(super) rows: Vec<Row>,
}

/// An in-memory index of all the rows from some level up to `last`.
pub(super) struct Range {
    pub(super) last: Level,
    /// Sorted by group.
    rows: Vec<(u64, Tag)>,
}

impl Row {
    /// `None` if the stamp is text that is not a date.
    pub(super) fn of(entry: &Entry) -> Option<Self> {
        Some(Self { level: entry.stamp.level()?, group: entry.digest(), tag: entry.tag })
    }
}

impl History {
    pub(super) fn starting_at(start: Level) -> Self {
        Self { start, ..Self::default() }
    }

    /// Sets the current identity. Tags that were made under another identity are read as absent.
    pub(super) fn set_identity(&mut self, identity: &Identity) {
        self.identity_digest =
            if *identity == Identity::Id { 0 } else { xxh3_64(identity.name().as_bytes()) };
    }

    pub(super) fn record(&mut self, mut rows: Vec<Row>) -> Result<(), Problem> {
        rows.sort_by_key(|row| row.level);
        self.rows += rows.len() as u64;
        let mut rest = &rows[..];
        while let Some(first) = rest.first() {
            // Skipping the blocks that end at this level keeps a long run of equal levels cheap.
            let found = self.blocks(first.level.saturating_add(1)).next().transpose()?;
            let mut block = found.unwrap_or(Block { key: NEWEST_KEY.into(), rows: Vec::new() });
            let count = match block.last().filter(|_| !block.is_newest()) {
                Some(last) => rest.partition_point(|row| row.level < last).max(1),
                None => rest.len(),
            };
            block.rows.extend(rest.split_off(..count).unwrap_or_default());
            block.rows.sort_by_key(|row| row.level);
            self.split(block);
        }
        Ok(())
    }

    /// Iterates over the blocks, starting with the first block that can hold this level.
    pub(super) fn blocks(
        &self,
        first: Level,
    ) -> impl Iterator<Item = Result<Block, Problem>> + use<> {
        let identity_digest = self.identity_digest;
        state::scan(&sort_key(first)).map(move |(key, value)| {
            Ok(Block { key, rows: decode(&value, identity_digest).ok_or_else(unreadable)? })
        })
    }

    /// Reads blocks from level `first` until they hold at least `count` rows. Also returns the last
    /// level that those blocks cover completely.
    pub(super) fn read_blocks(
        &self,
        first: Level,
        count: usize,
    ) -> Result<(Vec<Block>, Level), Problem> {
        let mut blocks = Vec::<Block>::new();
        let mut rows = 0;
        for block in self.blocks(first) {
            let block = block?;
            // The earlier blocks may hold only some rows of this block's first level, so that level
            // is left for the next range.
            if let Some(next) =
                block.rows.first().filter(|next| rows >= count && next.level > first)
            {
                return Ok((blocks, next.level - 1));
            }
            rows += block.rows.len();
            blocks.push(block);
        }
        Ok((blocks, Level::MAX))
    }

    /// Records the rows whose group is not in the history yet.
    pub(super) fn record_missing(&mut self, mut rows: Vec<Row>) -> Result<(), Problem> {
        rows.sort_by_key(|row| row.level);
        let mut missing = Vec::new();
        let mut rest = &rows[..];
        while let Some(first) = rest.first() {
            let known = self.range(first.level, BLOCK)?;
            let covered = rest.split_off(..rest.partition_point(|row| row.level <= known.last));
            let is_missing = |row: &&Row| known.find(row.group).is_empty();
            missing.extend(covered.into_iter().flatten().filter(is_missing));
        }
        self.record(missing)
    }

    pub(super) fn range(&self, first: Level, count: usize) -> Result<Range, Problem> {
        let (blocks, last) = self.read_blocks(first, count)?;
        Ok(Range::of(&blocks, last))
    }

    /// Writes a block back under the same key. Its levels must not have changed since it was read.
    pub(super) fn rewrite(&self, block: &Block) {
        state::put(&block.key, &encode(&block.rows, self.identity_digest));
    }

    /// The level of the oldest among the newest `count` rows.
    pub(super) fn level_of_last(&self, count: u64) -> Result<Level, Problem> {
        let mut older = self.rows.saturating_sub(count) as usize;
        for block in self.blocks(Level::MIN).take(if older > 0 { usize::MAX } else { 0 }) {
            let rows = block?.rows;
            match rows.get(older) {
                Some(row) => return Ok(row.level),
                None => older -= rows.len(),
            }
        }
        Ok(Level::MIN)
    }

    /// Removes the blocks that lie wholly below this level.
    pub(super) fn prune_below(&mut self, level: Level) -> Result<(), Problem> {
        for block in self.blocks(Level::MIN) {
            let block = block?;
            let Some(last) = block.last().filter(|last| *last < level) else { break };
            state::remove(&block.key);
            self.rows = self.rows.saturating_sub(block.rows.len() as u64);
            self.start = self.start.max(last + 1);
        }
        Ok(())
    }

    /// Removes the rows from this level on. The count in `rows` is not updated.
    pub(super) fn discard_from(&mut self, level: Level) -> Result<(), Problem> {
        let mut kept = Vec::new();
        for block in self.blocks(level) {
            let block = block?;
            if block.is_newest() && kept.is_empty() && block.last() < Some(level) {
                break;
            }
            state::remove(&block.key);
            kept.extend(block.rows.into_iter().filter(|row| row.level < level));
        }
        if !kept.is_empty() {
            kept.sort_by_key(|row| row.level);
            self.split(Block { key: NEWEST_KEY.into(), rows: kept });
        }
        Ok(())
    }

    /// Stores a block's rows as one or more blocks of equal size.
    fn split(&mut self, block: Block) {
        if !block.is_newest() {
            state::remove(&block.key);
        }
        let count = block.rows.len().div_ceil(BLOCK);
        let mut parts = block.rows.chunks(block.rows.len().div_ceil(count)).peekable();
        while let Some(rows) = parts.next() {
            self.serial += 1;
            let (first, last) = (sort_key(rows[0].level), sort_key(rows[rows.len() - 1].level));
            let key = match block.is_newest() && parts.peek().is_none() {
                true => NEWEST_KEY.into(),
                false => [&last[..], &first, &self.serial.to_be_bytes()].concat(),
            };
            state::put(&key, &encode(rows, self.identity_digest));
        }
    }
}

impl Block {
    fn is_newest(&self) -> bool {
        self.key == NEWEST_KEY
    }

    fn last(&self) -> Option<Level> {
        self.rows.last().map(|row| row.level)
    }
}

impl Range {
    pub(super) fn of(blocks: &[Block], last: Level) -> Self {
        let rows = blocks.iter().flat_map(|block| &block.rows);
        let mut rows = Vec::from_iter(rows.map(|row| (row.group, row.tag)));
        rows.sort_unstable_by_key(|(group, _)| *group);
        Self { last, rows }
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Returns the indexes of the rows of a group.
    pub(super) fn find(&self, group: u64) -> std::ops::Range<usize> {
        let first = self.rows.partition_point(|(other, _)| *other < group);
        first..first + self.rows[first..].iter().take_while(|(other, _)| *other == group).count()
    }

    /// Returns the indexes of the rows that could be `row`. A missing tag on either side matches
    /// any tag.
    pub(super) fn matches(&self, row: Row) -> impl Iterator<Item = usize> {
        let fits = move |tag: Tag| tag.zip(row.tag).is_none_or(|(known, wanted)| known == wanted);
        self.find(row.group).filter(move |index| fits(self.rows[*index].1))
    }

    pub(super) fn tags(&self, group: u64) -> Vec<Tag> {
        self.rows[self.find(group)].iter().map(|(_, tag)| *tag).collect()
    }
}

/// Bytes that sort as the levels do.
fn sort_key(level: Level) -> [u8; 16] {
    (level ^ Level::MIN).to_be_bytes()
}

/// The header has the first level, the identity digest and a width. Then each row has its distance
/// from the first level in `width` bytes, its group, and its tag if the identity digest is not 0.
/// All numbers are little-endian.
fn encode(rows: &[Row], identity_digest: u64) -> Vec<u8> {
    let first = rows.first().map_or(0, |row| row.level);
    let span = rows.last().map_or(0, |row| row.level.abs_diff(first));
    let width = (u128::BITS - span.leading_zeros()).div_ceil(8) as usize;
    let mut bytes =
        [&first.to_le_bytes()[..], &identity_digest.to_le_bytes(), &[width as u8]].concat();
    for row in rows {
        bytes.extend_from_slice(&row.level.abs_diff(first).to_le_bytes()[..width]);
        bytes.extend(row.group.to_le_bytes());
        if identity_digest != 0 {
            bytes.extend(row.tag.unwrap_or(0).to_le_bytes());
        }
    }
    bytes
}

fn decode(bytes: &[u8], identity_digest: u64) -> Option<Vec<Row>> {
    let (first, bytes) = bytes.split_first_chunk()?;
    let (tagged_by, bytes) = bytes.split_first_chunk()?;
    let (width, bytes) = bytes.split_first()?;
    let (first, tagged_by, width) =
        (Level::from_le_bytes(*first), u64::from_le_bytes(*tagged_by), usize::from(*width));
    let row = |bytes: &[u8]| {
        let (distance, bytes) = bytes.split_at_checked(width)?;
        let (group, tag) = bytes.split_first_chunk()?;
        let mut whole = [0; 16];
        whole.get_mut(..width)?.copy_from_slice(distance);
        let tag = tag.try_into().ok().map(u64::from_le_bytes);
        let tag = tag.filter(|tag| *tag != 0 && tagged_by == identity_digest);
        let level = first.checked_add_unsigned(u128::from_le_bytes(whole))?;
        Some(Row { level, group: u64::from_le_bytes(*group), tag })
    };
    bytes.chunks(width + if tagged_by == 0 { 8 } else { 16 }).map(row).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_block_reads_back_and_its_tags_only_under_their_identity(
            rows in vec((any::<Level>(), any::<u64>(), 1..u64::MAX), 1..20),
            shift in 0..128_u32,
        ) {
            let row = |(level, group, tag): (Level, _, _)| Row { level: level >> shift, group, tag: Some(tag) };
            let mut rows = Vec::from_iter(rows.into_iter().map(row));
            rows.sort_by_key(|row| row.level);
            let untagged = Vec::from_iter(rows.iter().map(|row| Row { tag: None, ..*row }));
            prop_assert_eq!(decode(&encode(&rows, 7), 7), Some(rows.clone()));
            prop_assert_eq!(decode(&encode(&rows, 7), 8), Some(untagged.clone()));
            prop_assert_eq!(decode(&encode(&rows, 0), 0), Some(untagged));
        }

        #[test]
        fn keys_sort_as_their_levels(a: Level, b: Level) {
            prop_assert_eq!(sort_key(a).cmp(&sort_key(b)), a.cmp(&b));
        }

        #[test]
        fn no_bytes_panic(bytes in vec(any::<u8>(), 0..80)) {
            prop_assert!(decode(&bytes, 0).is_none_or(|rows| rows.len() <= bytes.len() / 8));
        }
    }
}
