//! Decimal numbers, compared exactly. As doubles, 1.1 and 0.8 differ by more than 0.3.

use std::fmt;

use num_bigint::{BigInt, Sign};

/// Beyond the range of Decimal128, and small enough that aligning two numbers stays cheap.
const MAX_EXPONENT: u32 = 7000;

/// A coefficient times a power of ten. The coefficient has no trailing zero, so equal numbers have
/// equal fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Decimal {
    coefficient: BigInt,
    exponent: i32,
}

impl Decimal {
    /// `None` unless the text is a finite number of a sane length and size.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        let is_sane = (1..=MAX_EXPONENT as usize).contains(&digits.len());
        if !is_sane || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let significant = digits.trim_end_matches('0');
        let shift = significant.len() as i32 - whole.len() as i32;
        let exponent = exponent.parse::<i32>().ok()?.checked_sub(shift)?;
        if significant.is_empty() {
            return Some(Self::default());
        }
        let magnitude: BigInt = significant.parse().ok()?;
        let coefficient = if mantissa.starts_with('-') { -magnitude } else { magnitude };
        (exponent.unsigned_abs() <= MAX_EXPONENT).then_some(Self { coefficient, exponent })
    }

    pub(crate) fn is_negative(&self) -> bool {
        self.coefficient.sign() == Sign::Minus
    }

    /// Whether the two numbers differ by at most `width`.
    pub(crate) fn is_within(&self, width: &Self, other: &Self) -> bool {
        let unit = self.exponent.min(other.exponent).min(width.exponent);
        (self.in_units(unit) - other.in_units(unit)).magnitude() <= width.in_units(unit).magnitude()
    }

    /// The number as a count of `10^unit`, where `unit` is at most its exponent.
    fn in_units(&self, unit: i32) -> BigInt {
        match self.exponent.abs_diff(unit) {
            shift if let Some(factor) = 10_u64.checked_pow(shift) => &self.coefficient * factor,
            shift => &self.coefficient * BigInt::from(10).pow(shift),
        }
    }
}

/// A JSON number, the same for every spelling of the value.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.exponent {
            0..=20 => self.in_units(0).fmt(f),
            -20..0 => {
                let sign = if self.is_negative() { "-" } else { "" };
                let places = self.exponent.unsigned_abs() as usize;
                let digits = format!("{:0>1$}", self.coefficient.magnitude(), places + 1);
                let (whole, fraction) = digits.split_at(digits.len() - places);
                write!(f, "{sign}{whole}.{fraction}")
            }
            exponent => write!(f, "{}e{exponent}", self.coefficient),
        }
    }
}
