//! Dates that are written as a count since 1970, or by a pattern.

use std::ops::Range;

use crate::{Problem, problem};

/// Each unit, with the power of ten that converts it to milliseconds.
const UNITS: [(&str, i32); 4] =
    [("seconds", 3), ("milliseconds", 0), ("microseconds", -3), ("nanoseconds", -6)];

/// The years 1 to 9999, in milliseconds. A larger count must be in a smaller unit.
const VALID_MILLIS: Range<i64> = -62_135_596_800_000..253_402_300_800_000;

/// As seconds these are the years 2001 to 2286, and as milliseconds the first months of 1970.
const SECONDS: Range<f64> = 1e9..1e10;

/// Reads a date as a template does. `format` is `seconds`, `milliseconds`, `microseconds` or
/// `nanoseconds` since 1970, or a pattern as for [`parse_with`](super::parse_with). With no `zone`,
/// the text is in UTC.
///
/// # Errors
///
/// `config_invalid` if the format or the zone is invalid, and `value_invalid` if the text does not
/// match.
pub fn convert(text: &str, format: &str, zone: Option<&str>) -> Result<i64, Problem> {
    if format.contains('%') {
        return super::parse_with(text, format, zone.unwrap_or("UTC"));
    }
    let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(format.trim()));
    let (unit, power) =
        unit.ok_or_else(|| problem!("config_invalid-date_format", found = format))?;
    let millis = scaled(text.trim(), *power).filter(|millis| VALID_MILLIS.contains(millis));
    millis.ok_or_else(|| {
        let value = String::from_iter(text.chars().take(80));
        problem!("value_invalid-date_count", value = value, unit = *unit)
    })
}

/// Checks the JSON text of a `$date`'s operand.
///
/// # Errors
///
/// `value_invalid` if it is a number, bare or in its wrapper, that does not count milliseconds.
pub fn check_epoch(operand: &str) -> Result<(), Problem> {
    let wrapped = operand.strip_prefix("{\"$number").and_then(|rest| rest.split_once(':'));
    let wrapped = wrapped.map(|(_, rest)| rest.trim_matches(['"', '}', ' ']));
    let Ok(number) = wrapped.unwrap_or(operand).parse::<f64>() else { return Ok(()) };
    let end = VALID_MILLIS.end as f64;
    let unit = match number {
        _ if SECONDS.contains(&number) => "seconds",
        _ if number >= 1000.0 * end => "nanoseconds",
        _ if number >= end => "microseconds",
        _ => return Ok(()),
    };
    let value = wrapped.unwrap_or(operand);
    Err(problem!("value_invalid-date_unit", value = value, unit = unit).intended())
}

/// A decimal number times a power of ten, rounded down. A double would round its last digits.
fn scaled(number: &str, power: i32) -> Option<i64> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if whole.is_empty() || !fraction.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = exponent.parse::<i32>().ok()?.checked_add(power - fraction.len() as i32)?;
    let factor = 10_i128.checked_pow(shift.unsigned_abs())?;
    if shift < 0 { digits.div_euclid(factor) } else { digits.checked_mul(factor)? }.try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_a_number_is_a_count() {
        assert_eq!(scaled("1.7460576E+9", 3), Some(1_746_057_600_000));
        assert_eq!(["", ".", "null", "1,5", "1.-5", "1e99"].map(|text| scaled(text, 3)), [None; 6]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_unit_gives_the_same_millisecond(millis in 0..1_i64 << 50, nanos in 0..1_000_000) {
            let texts = [
                format!("{}.{:03}{nanos:06}", millis / 1000, millis % 1000),
                format!("{millis}.{nanos:06}"),
                format!("{millis}{:03}", nanos / 1000),
                format!("{millis}{nanos:06}"),
            ];
            for (text, (_, power)) in texts.iter().zip(UNITS) {
                prop_assert_eq!(scaled(text, power), Some(millis));
            }
        }
    }
}
