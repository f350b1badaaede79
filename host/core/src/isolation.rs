//! Finds the item at fault when a whole batch fails without saying which.

use std::ops::Range;

/// Goes through a batch in order, in parts. After a part has failed, the next part is one item, and
/// each success doubles the size. So a faulty item fails alone, after a logarithmic number of tries.
#[derive(Debug)]
pub struct Isolation {
    remaining: Range<usize>,
    size: usize,
}

impl Isolation {
    pub fn new(items: Range<usize>) -> Self {
        Self { size: items.len(), remaining: items }
    }

    /// The next part to try, of at most `most` items. `None` at the end of the batch.
    pub fn next_part(&self, most: usize) -> Option<Range<usize>> {
        let Range { start, end } = self.remaining;
        (start < end).then(|| start..end.min(start.saturating_add(self.size.min(most).max(1))))
    }

    pub fn succeeded(&mut self, count: usize) {
        self.remaining.start += count;
        self.size = self.size.saturating_mul(2);
    }

    /// Records that the part failed after its first `count` items were finished. If a server stops
    /// at the first error, `count` is also an estimate of the distance to the next error.
    pub fn failed(&mut self, count: usize) {
        self.remaining.start += count;
        self.size = count.max(1);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn exactly_the_faulty_items_fail_and_after_few_tries(
            count in 0..5000_usize,
            faulty in prop::collection::btree_set(0..5000_usize, 0..5),
        ) {
            let faulty = Vec::from_iter(faulty.into_iter().filter(|item| *item < count));
            let mut isolation = Isolation::new(0..count);
            let (mut passed, mut failed, mut failures) = (0, Vec::new(), 0);
            while let Some(part) = isolation.next_part(usize::MAX) {
                if faulty.iter().any(|item| part.contains(item)) {
                    failures += 1;
                    failed.extend(part.clone().filter(|_| part.len() == 1));
                    isolation.failed(usize::from(part.len() == 1));
                } else {
                    passed += part.len();
                    isolation.succeeded(part.len());
                }
            }
            prop_assert!(failures <= 14 * faulty.len());
            prop_assert_eq!((passed, failed), (count - faulty.len(), faulty));
        }
    }
}
