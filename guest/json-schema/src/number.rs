//! Numbers by their value, however they were written. Integers are exact up to 64 bits.

use std::cmp::Ordering;

use eclusa_sdk::serde_json::{Number, Value};

pub(crate) fn compare(left: &Number, right: &Number) -> Ordering {
    match (integer(left), integer(right)) {
        (Some(left), Some(right)) => left.cmp(&right),
        _ => left.as_f64().partial_cmp(&right.as_f64()).expect("JSON has no NaN"),
    }
}

pub(crate) fn is_integer(number: &Number) -> bool {
    number.as_f64().is_some_and(|number| number.fract() == 0.0)
}

/// In decimal, so that 0.3 is a multiple of 0.1.
pub(crate) fn is_multiple(number: &Number, divisor: &Number) -> bool {
    let ((digits, exponent), (unit, unit_exponent)) = (decimal(number), decimal(divisor));
    match u32::try_from(exponent - unit_exponent) {
        Ok(zeros) => (0..zeros).fold(digits % unit, |rest, _| rest * 10 % unit) == 0,
        Err(_) => {
            let factor = 10_u128.checked_pow(exponent.abs_diff(unit_exponent));
            let unit = factor.and_then(|factor| factor.checked_mul(unit));
            unit.map_or(digits, |unit| digits % unit) == 0
        }
    }
}

/// Text that is the same for values that JSON Schema calls equal, such as `1` and `1.0`.
pub(crate) fn canonical(value: &Value) -> String {
    fn normalize(value: &mut Value) {
        match value {
            Value::Number(number) => {
                *number = integer(number).and_then(Number::from_i128).unwrap_or(number.clone());
            }
            Value::Array(items) => items.iter_mut().for_each(normalize),
            Value::Object(fields) => {
                fields.sort_keys();
                fields.values_mut().for_each(normalize);
            }
            _ => {}
        }
    }
    let mut value = value.clone();
    normalize(&mut value);
    value.to_string()
}

fn integer(number: &Number) -> Option<i128> {
    let whole = || number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < i128::MAX as f64);
    number.as_i128().or_else(|| Some(whole()? as i128))
}

/// The digits of the shortest text of a number, and their power of ten.
fn decimal(number: &Number) -> (u128, i32) {
    let text = number.to_string();
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let digits = mantissa.chars().filter_map(|digit| digit.to_digit(10));
    let exponent = exponent.parse::<i32>().expect("a number's exponent is small");
    (digits.fold(0, |sum, digit| sum * 10 + u128::from(digit)), exponent - places as i32)
}
