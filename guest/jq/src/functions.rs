//! The functions that Eclusa adds to jq, and those that it replaces.

mod decimal_comma;

use eclusa_sdk::json::without_wrappers;
use eclusa_sdk::{Problem, Verdict, date};
use jaq_core::native::{self, Fun, bome};
use jaq_core::{Cv, RunPtr, ValXs};
use jaq_json::{Map, Val};

use self::decimal_comma::decimal_comma;
use crate::json;
use crate::program::Types;
use crate::syntax::{self, Call, Term};

/// Each function, with its number of arguments.
const FUNCTIONS: [(&str, usize, RunPtr<Types>); 9] = [
    // jaq computes these three in jq, which is slower and needs more of its library.
    ("null", 0, |_| bome(Ok(Val::Null))),
    ("true", 0, |_| bome(Ok(true.into()))),
    ("false", 0, |_| bome(Ok(false.into()))),
    ("now", 0, |_| bome(Ok((date::call_time() as f64 / 1000.0).into()))),
    ("decimal_comma", 0, |call| apply(call, |input, []| decimal_comma(input).map(Some))),
    ("fromejson", 0, |call| apply(call, |input, []| from_ejson(input).map(Some))),
    ("date", 1, |call| apply(call, |input, [format]| to_date(input, format, None).map(Some))),
    ("date", 2, |call| {
        apply(call, |input, [format, zone]| to_date(input, format, Some(zone)).map(Some))
    }),
    ("lookup", 2, |call| {
        let lookups = &call.0.data().lookups;
        apply(call, |_, [collection, key]| lookups.find(&json::text(collection), key))
    }),
];

pub(crate) fn all() -> impl Iterator<Item = Fun<Types>> {
    FUNCTIONS
        .into_iter()
        .map(|(name, count, run)| native::run::<Types>((name, native::v(count), run)))
}

/// Checks a call's literal arguments, and declares what it needs of the job.
pub(crate) fn check(call: &Call, program: &Term, verdict: &mut Verdict) -> Result<(), Problem> {
    match (call.name, call.arguments) {
        ("date" | "lookup", _) if syntax::defines(program, call.name) => {}
        ("date", [format, zone @ ..]) if let Some(format) = syntax::literal(format) => {
            let zone = zone.first().and_then(syntax::literal);
            let refusal = date::convert("", &format, zone.as_deref()).err();
            return refusal
                .filter(|problem| problem.code() == "config_invalid")
                .map_or(Ok(()), Err);
        }
        ("lookup", [collection, key]) if let Some(collection) = syntax::literal(collection) => {
            let fields = if let Term::Obj(fields) = key { &fields[..] } else { &[] };
            let paths = Vec::from_iter(fields.iter().filter_map(|(path, _)| syntax::literal(path)));
            verdict.needs_lookup(&collection, &Vec::from_iter(paths.iter().map(String::as_str)));
        }
        _ => {}
    }
    Ok(())
}

/// Runs a function on a call's input and arguments. It gives one result, or none.
fn apply<'a, const N: usize>(
    (mut context, input): Cv<'a, Types>,
    function: impl FnOnce(&Val, [&Val; N]) -> Result<Option<Val>, Problem>,
) -> ValXs<'a, Val> {
    let mut arguments: [Val; N] = std::array::from_fn(|_| context.pop_var());
    arguments.reverse();
    let result = function(&input, arguments.each_ref());
    Box::new(result.map_err(|problem| context.data().raise(problem).into()).transpose().into_iter())
}

fn from_ejson(value: &Val) -> Result<Val, Problem> {
    if !matches!(value, Val::Arr(_) | Val::Obj(_)) {
        return Ok(value.clone());
    }
    let mut text = String::new();
    json::write(value, &mut text)?;
    without_wrappers(&text).map_or_else(|| Ok(value.clone()), |plain| json::read(&plain))
}

fn to_date(input: &Val, format: &Val, zone: Option<&Val>) -> Result<Val, Problem> {
    let zone = zone.map(json::text);
    let input = from_ejson(input)?;
    let millis = date::convert(&json::text(&input), &json::text(format), zone.as_deref())?;
    Ok(Val::obj(Map::from_iter([(Val::utf8_str("$date"), Val::utf8_str(date::format(millis)))])))
}
