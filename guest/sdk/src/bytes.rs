//! Appends short runs of bytes quickly.
//!
//! In WebAssembly a copy of unknown length is a call into the host, which costs more than
//! converting a whole field. These functions copy eight bytes at a time instead, and drop the
//! excess.

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = ONES * 0x80;

/// From this length on, the host's copy is faster.
const LONG: usize = 64;

#[inline(always)]
fn append_word(out: &mut Vec<u8>, word: u64, count: usize) {
    let end = out.len() + count;
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(end);
}

/// The first eight bytes, padded with zeros if there are fewer.
#[inline(always)]
pub(crate) fn first_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}

#[inline(always)]
pub(crate) fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    if bytes.len() >= LONG {
        return out.extend_from_slice(bytes);
    }
    for chunk in bytes.chunks(8) {
        append_word(out, first_word(chunk), chunk.len());
    }
}

/// How many bytes come before the first control character, quote or backslash; 8 if there is none.
#[inline(always)]
fn plain_bytes(word: u64) -> usize {
    // Subtracting sets the high bit of the first byte that is too small. Later ones may be wrong.
    let below =
        |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS;
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    (below(word, b' ') | equal(b'"') | equal(b'\\')).trailing_zeros() as usize / 8
}

/// Calls `each` with the words of `text` up to its first byte that is not plain, and counts the
/// bytes.
#[inline(always)]
fn scan_plain(text: &[u8], mut each: impl FnMut(u64, usize)) -> usize {
    let mut length = 0;
    loop {
        let word = first_word(&text[length..]);
        let plain = plain_bytes(word);
        each(word, plain);
        length += plain;
        if plain < 8 {
            return length;
        }
    }
}

#[inline(always)]
pub(crate) fn plain_length(text: &[u8]) -> usize {
    scan_plain(text, |_, _| {})
}

/// Appends `text` up to its first control character, quote or backslash, and counts those bytes.
#[inline(always)]
pub(crate) fn append_plain(out: &mut Vec<u8>, text: &[u8]) -> usize {
    scan_plain(text, |word, plain| append_word(out, word, plain))
}

#[inline(always)]
pub(crate) fn append_integer(out: &mut Vec<u8>, value: i64) {
    if value < 0 {
        out.push(b'-');
    }
    append_digits(out, value.unsigned_abs());
}

fn append_digits(out: &mut Vec<u8>, value: u64) {
    let high = value / 100_000_000;
    let low = value % 100_000_000;
    // Split the digits in half three times, into narrower lanes each time. Each multiplication with
    // a shift is a division by a constant.
    let fours = (low / 10_000) | ((low % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x7F_0000_007F;
    let twos = hundreds | ((fours - 100 * hundreds) << 16);
    let tens = ((twos * 103) >> 10) & 0x000F_000F_000F_000F;
    let digits = tens | ((twos - 10 * tens) << 8);

    let zeros = if high == 0 { (digits.trailing_zeros() / 8).min(7) } else { 0 };
    if high != 0 {
        append_digits(out, high);
    }
    append_word(out, (digits | (ONES * u64::from(b'0'))) >> (8 * zeros), 8 - zeros as usize);
}
