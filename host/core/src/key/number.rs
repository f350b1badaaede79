//! A canonical form for a number, whichever of the four BSON number types it has.

use bson::Decimal128;
use bson::spec::ElementType as Type;
use eclusa_bson::raw::Value;

/// The most significant digits in the exact value of a double.
const DOUBLE_DIGITS: usize = 767;

/// A number uses the first variant that represents it exactly.
pub(super) enum Number {
    Whole(i64),
    Double(f64),
    /// As [`scientific`] writes it.
    Decimal(String),
}

impl Number {
    pub(super) fn of(value: Value) -> Option<Self> {
        Some(match value.kind {
            Type::Int32 => Self::Whole(i32::from_le_bytes(*value.bytes.first_chunk()?).into()),
            Type::Int64 => Self::Whole(i64::from_le_bytes(*value.bytes.first_chunk()?)),
            Type::Double => Self::of_double(f64::from_le_bytes(*value.bytes.first_chunk()?)),
            Type::Decimal128 => {
                Self::of_decimal(&Decimal128::from_bytes(*value.bytes.first_chunk()?).to_string())
            }
            _ => return None,
        })
    }

    fn of_double(number: f64) -> Self {
        if number.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(&number) {
            Self::Whole(number as i64)
        } else {
            Self::Double(if number.is_nan() { f64::NAN } else { number })
        }
    }

    fn of_decimal(text: &str) -> Self {
        let nearest = text.parse().unwrap_or(f64::NAN);
        let Some((digits, exponent)) = scientific(text) else { return Self::of_double(nearest) };
        let scale = u32::try_from(exponent).ok().and_then(|power| 10_i64.checked_pow(power));
        let whole = digits.parse::<i64>().ok().zip(scale).and_then(|(a, b)| a.checked_mul(b));
        let number = (digits, exponent);
        match whole {
            Some(whole) => Self::Whole(whole),
            None if scientific(&format!("{nearest:.DOUBLE_DIGITS$E}")).as_ref()
                == Some(&number) =>
            {
                Self::of_double(nearest)
            }
            None => Self::Decimal(format!("{}E{}", number.0, number.1)),
        }
    }
}

/// The sign and the digits with no zero at either end, and the power of ten that multiplies them.
/// `None` for zero, an infinity and NaN.
fn scientific(text: &str) -> Option<(String, i32)> {
    let (sign, text) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = text.split_once('E').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let zeros = all.len() - all.trim_end_matches('0').len();
    let digits =
        Some(all.trim_matches('0')).filter(|digits| digits.starts_with(char::is_numeric))?;
    let exponent = exponent.parse::<i32>().ok()? - fraction.len() as i32 + zeros as i32;
    Some((format!("{sign}{digits}"), exponent))
}
