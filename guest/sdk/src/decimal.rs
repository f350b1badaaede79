//! Decimal128 to and from text. Common values take a fast path, and `bson` handles the rest.

use bson::Decimal128;

use crate::bytes::append;

const BIAS: u128 = 6176;
const EXPONENT_SHIFT: u32 = 113;
const SIGN: u128 = 1 << 127;

pub(crate) fn write(bytes: [u8; 16], out: &mut Vec<u8>) {
    let bits = u128::from_le_bytes(bytes);
    let exponent = (bits & !SIGN) >> EXPONENT_SHIFT;
    let coefficient = u64::try_from(bits & ((1 << EXPONENT_SHIFT) - 1));
    // With up to six places the standard never asks for scientific notation.
    let (Ok(coefficient), Some(places @ 0..=6)) = (coefficient, BIAS.checked_sub(exponent)) else {
        return out.extend_from_slice(Decimal128::from_bytes(bytes).to_string().as_bytes());
    };
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(coefficient).as_bytes();
    let places = places as usize;
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    if bits & SIGN != 0 {
        out.push(b'-');
    }
    append(out, if whole.is_empty() { b"0" } else { whole });
    if places > 0 {
        append(out, &b".000000"[..=places - fraction.len()]);
        append(out, fraction);
    }
}

/// `None` unless the text is a number that Decimal128 holds exactly.
pub(crate) fn parse(text: &str) -> Option<[u8; 16]> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (number, exponent) = unsigned.split_once(['e', 'E']).unzip();
    let number = number.unwrap_or(unsigned);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    let count = whole.len() + fraction.len();
    let numeric = count > 0 && digits().all(|digit| digit.is_ascii_digit());

    if numeric && count <= 19 && exponent.is_none() {
        let coefficient = digits().fold(0_u64, |n, digit| n * 10 + u64::from(digit - b'0'));
        let sign = if text.starts_with('-') { SIGN } else { 0 };
        let exponent = (BIAS - fraction.len() as u128) << EXPONENT_SHIFT;
        return Some((sign | exponent | u128::from(coefficient)).to_le_bytes());
    }
    // `bson` alone would read "" and "." as zero.
    let special = ["nan", "inf", "infinity"].iter().any(|s| unsigned.eq_ignore_ascii_case(s));
    let parsed = (numeric || special).then(|| text.parse::<Decimal128>().ok());
    parsed.flatten().map(|decimal| decimal.bytes())
}
