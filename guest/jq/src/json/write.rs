use eclusa_sdk::json::excerpt;
use eclusa_sdk::serde_json::Value;
use eclusa_sdk::{Problem, problem};
use jaq_json::{Num, Val};
use jiter::Jiter;

/// Appends a value. It fails for what jaq has and JSON lacks: `nan`, infinity, bytes, and a field
/// name that is not text.
pub(crate) fn write(value: &Val, out: &mut String) -> Result<(), Problem> {
    match value {
        Val::Null => out.push_str("null"),
        Val::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
        Val::Num(number) => write_number(number, out)?,
        Val::TStr(bytes) if let Ok(text) = str::from_utf8(bytes) => write_string(text, out),
        Val::TStr(_) | Val::BStr(_) => return Err(not_json(value)),
        Val::Arr(items) => {
            out.push('[');
            for (position, item) in items.iter().enumerate() {
                out.extend((position > 0).then_some(','));
                write(item, out)?;
            }
            out.push(']');
        }
        Val::Obj(fields) => {
            out.push('{');
            for (position, (name, field)) in fields.iter().enumerate() {
                if !matches!(name, Val::TStr(_)) {
                    return Err(problem!("jq_failed-name", value = excerpt(&name.to_string())));
                }
                out.extend((position > 0).then_some(','));
                write(name, out)?;
                out.push(':');
                write(field, out)?;
            }
            out.push('}');
        }
    }
    Ok(())
}

pub(crate) fn write_string(text: &str, out: &mut String) {
    if text.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
        out.push_str(&Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

fn write_number(number: &Num, out: &mut String) -> Result<(), Problem> {
    match number {
        Num::Int(integer) => out.push_str(itoa::Buffer::new().format(*integer)),
        Num::Float(float) if !float.is_finite() => return Err(not_json(number)),
        Num::Dec(text) if is_json_number(text) => out.push_str(text),
        // `tonumber` keeps text such as `+1.5` and `007.5`.
        Num::Dec(text) => write_number(&Num::from_dec_str(text), out)?,
        Num::Float(_) | Num::BigInt(_) => out.push_str(&number.to_string()),
    }
    Ok(())
}

fn is_json_number(text: &str) -> bool {
    let mut json = Jiter::new(text.as_bytes());
    json.next_number_bytes().is_ok() && json.finish().is_ok()
}

fn not_json(value: &impl ToString) -> Problem {
    problem!("jq_failed-result", value = excerpt(&value.to_string()))
}
