//! Numbers that are written with a decimal comma, and perhaps with dots between the thousands.

use eclusa_sdk::json::{excerpt, is_wrapper};
use eclusa_sdk::{Problem, problem};
use jaq_json::Val;

use crate::json;

/// A number passes as it is, also in its wrapper of Extended JSON.
pub(super) fn decimal_comma(value: &Val) -> Result<Val, Problem> {
    let is_number = |key: &str| key.starts_with("$number") && is_wrapper(key);
    match value {
        Val::Num(_) => Ok(value.clone()),
        Val::Obj(fields)
            if fields.len() == 1 && fields.keys().all(|key| is_number(&json::text(key))) =>
        {
            Ok(value.clone())
        }
        Val::TStr(_) if let Some(number) = to_json(json::text(value).trim()) => json::read(&number),
        _ => Err(problem!("jq_failed-decimal_comma", value = excerpt(&value.to_string()))),
    }
}

/// The same digits, as a JSON number.
fn to_json(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unzip();
    let mantissa = mantissa.unwrap_or(text);
    let (whole, fraction) = mantissa.split_once(',').unzip();
    let whole = without_dots(unsigned(whole.unwrap_or(mantissa)))?;
    if !fraction.into_iter().chain(exponent.map(unsigned)).all(is_digits) {
        return None;
    }
    let mut number = String::from(if text.starts_with('-') { "-" } else { "" });
    number += Some(whole.trim_start_matches('0')).filter(|rest| !rest.is_empty()).unwrap_or("0");
    number.extend(fraction.into_iter().flat_map(|digits| [".", digits]));
    number.extend(exponent.into_iter().flat_map(|digits| ["e", digits]));
    Some(number)
}

/// `None` unless each dot stands between thousands. So `12.5` and `0.125` are refused.
fn without_dots(whole: &str) -> Option<String> {
    let is_valid = match whole.split_once('.') {
        Some((first, rest)) => {
            let is_group = |group: &str| group.len() == 3 && is_digits(group);
            let leads = is_digits(first) && first.len() <= 3 && !first.starts_with('0');
            leads && rest.split('.').all(is_group)
        }
        None => is_digits(whole),
    };
    is_valid.then(|| whole.replace('.', ""))
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}
