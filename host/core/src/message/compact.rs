//! A fast validity check for compact JSON.
//!
//! The host checks every line that a guest emits, and most lines of a delivery's input. Their
//! tokens are so short that this check is two to three times as fast as a parser, even with SIMD.
//! It can only accept: all other text goes to a real parser, which also reports the error.

/// Anything deeper is left to the parser, which bounds the recursion here.
const DEPTH: u32 = 64;

/// `true` only for one JSON value. Spaces between tokens, exponents and `\u` give `false`.
pub fn is_compact_json(text: &str) -> bool {
    Text(text.as_bytes()).value(0, DEPTH) == Some(text.len())
}

/// Each method takes the offset at which a part starts, and gives the offset at which it ends.
#[derive(Clone, Copy)]
struct Text<'a>(&'a [u8]);

impl Text<'_> {
    #[inline(always)]
    fn value(self, at: usize, depth: u32) -> Option<usize> {
        match self.0.get(at)? {
            b'"' => self.string(at),
            b'{' => self.object(at, depth.checked_sub(1)?),
            b'[' => self.array(at, depth.checked_sub(1)?),
            b't' => self.exactly(at, b"true"),
            b'f' => self.exactly(at, b"false"),
            b'n' => self.exactly(at, b"null"),
            b'-' => self.magnitude(at + 1),
            _ => self.magnitude(at),
        }
    }

    fn object(self, at: usize, depth: u32) -> Option<usize> {
        self.list(at, b"}", |at| self.value(self.exactly(self.string(at)?, b":")?, depth))
    }

    fn array(self, at: usize, depth: u32) -> Option<usize> {
        self.list(at, b"]", |at| self.value(at, depth))
    }

    #[inline(always)]
    fn list(
        self,
        mut at: usize,
        closing: &[u8; 1],
        item: impl Fn(usize) -> Option<usize>,
    ) -> Option<usize> {
        if let Some(end) = self.exactly(at + 1, closing) {
            return Some(end);
        }
        loop {
            at = item(at + 1)?;
            if *self.0.get(at)? != b',' {
                return self.exactly(at, closing);
            }
        }
    }

    #[inline(always)]
    fn string(self, at: usize) -> Option<usize> {
        let mut at = self.exactly(at, b"\"")?;
        loop {
            at = self.plain_words(at);
            match self.0.get(at..)? {
                [b'"', ..] => return Some(at + 1),
                [b'\\', b'"' | b'\\' | b'n' | b'r' | b't', ..] => at += 2,
                [] | [b'\\' | ..b' ', ..] => return None,
                _ => at += 1,
            }
        }
    }

    /// Skips to the next quote, backslash or control character, or to the last eight bytes.
    #[inline(always)]
    fn plain_words(self, mut at: usize) -> usize {
        const ONES: u64 = u64::from_ne_bytes([1; 8]);
        // Subtracting sets the high bit of the first byte that is too small. Later ones may be wrong.
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES * 0x80);
        while let Some(word) = self.0.get(at..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*word);
            // Flipping this bit swaps the quote with the space, and so puts it beside the controls.
            let special = below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * 0x5C), 1);
            if special != 0 {
                return at + special.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
        at
    }

    #[inline(always)]
    fn magnitude(self, at: usize) -> Option<usize> {
        let whole = self.exactly(at, b"0").or_else(|| self.digits(at))?;
        self.exactly(whole, b".").map_or(Some(whole), |fraction| self.digits(fraction))
    }

    #[inline(always)]
    fn digits(self, at: usize) -> Option<usize> {
        let count = self.0.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(at + count)
    }

    #[inline(always)]
    fn exactly<const N: usize>(self, at: usize, bytes: &[u8; N]) -> Option<usize> {
        (self.0.get(at..)?.first_chunk() == Some(bytes)).then_some(at + N)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;
    use serde_json::Value;

    use super::*;

    fn value() -> impl Strategy<Value = Value> {
        let text = || "[a-z !#é\"\\\\\n\t]{0,20}";
        let scalar = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            (-9999..9999).prop_map(|eighths| Value::from(f64::from(eighths) / 8.0)),
            text().prop_map(Value::from),
        ];
        scalar.prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(2000))]

        #[test]
        fn it_takes_compact_text_and_no_broken_one(
            value in value(),
            at: prop::sample::Index,
            cut in 0..3usize,
            put in "[\\x00\\x02\\x1F\\[\\]{}\"\\\\,:.0 1a-]{0,2}",
        ) {
            let text = value.to_string();
            prop_assert!(is_compact_json(&text));
            let mut changed = Vec::from_iter(text.chars());
            let at = at.index(changed.len());
            changed.splice(at..changed.len().min(at + cut), put.chars());
            let changed = String::from_iter(changed);
            let is_json = serde_json::from_str::<IgnoredAny>(&changed).is_ok();
            prop_assert!(is_json || !is_compact_json(&changed), "{changed}");
        }
    }
}
