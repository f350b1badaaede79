//! The functions that a program can call: jaq's and Eclusa's own, less those that are withheld.

use std::collections::BTreeSet;

use jaq_core::load::parse::Def;
use jaq_core::native::Fun;

use crate::functions;
use crate::program::Types;
use crate::syntax::{self, Term};

/// What reads or writes anything but the payload, so that two runs could differ.
#[rustfmt::skip]
const WITHHELD: [&str; 14] = [
    "$ENV", "env", "input", "inputs", "input_filename", "input_line_number", "halt", "halt_error",
    "debug", "debug_empty", "stderr", "stderr_empty", "localtime", "strflocaltime",
];

/// jaq's functions that are written in jq, in three parts. Each part calls only earlier ones.
const DEFINITIONS: [fn() -> Vec<Def>; 3] =
    [|| jaq_core::defs().collect(), || jaq_std::defs().collect(), || jaq_json::defs().collect()];

/// A function's name, and its number of arguments.
type Signature<'s> = (&'s str, usize);

pub(crate) fn is_withheld(name: &str) -> bool {
    WITHHELD.contains(&name)
}

/// The functions that are written in Rust. jaq takes the first that fits, so Eclusa's come first.
pub(crate) fn natives() -> Vec<Fun<Types>> {
    let jaq = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    functions::all().chain(jaq.filter(|(name, ..)| !is_withheld(name))).collect()
}

/// The definitions that a program needs. Parsing and compiling all of them would take longer than
/// the rest of a small call.
pub(crate) fn definitions(program: &Term, natives: &[Fun<Types>]) -> Vec<Def> {
    let is_native = |signature: Signature| {
        natives.iter().any(|(name, arguments, _)| (*name, arguments.len()) == signature)
    };
    let mut needed = BTreeSet::from_iter(called_by(program).filter(|call| !is_native(*call)));
    let mut parsed = Vec::new();
    for part in DEFINITIONS {
        if needed.iter().all(|call| parsed.iter().any(|def| signature(def) == *call)) {
            break;
        }
        parsed.extend(part());
    }
    // A definition calls only earlier ones, so one pass from the end finds all that are needed.
    let mut kept = Vec::new();
    for def in parsed.into_iter().rev() {
        if needed.contains(&signature(&def)) && !is_withheld(def.name) {
            needed.extend(called_by(&def.body).filter(|call| !is_native(*call)));
            kept.push(def);
        }
    }
    kept.reverse();
    kept
}

fn signature(def: &Def) -> Signature<'static> {
    (def.name, def.args.len())
}

fn called_by<'s>(term: &Term<'s>) -> impl Iterator<Item = Signature<'s>> {
    syntax::calls(term).into_iter().map(|call| (call.name, call.arguments.len()))
}
