//! What can be read from a program's syntax tree without running it.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{self, BinaryOp, Pattern};
use jaq_core::path::Part;

pub(crate) type Term<'s> = parse::Term<&'s str>;

/// A call of a function, or of a format such as `@base64`.
pub(crate) struct Call<'t, 's> {
    /// A slice of the program's text.
    pub(crate) name: &'s str,
    pub(crate) arguments: &'t [Term<'s>],
}

/// Every call within a term, at any depth.
pub(crate) fn calls<'t, 's>(term: &'t Term<'s>) -> Vec<Call<'t, 's>> {
    let call = |term: &'t Term<'s>| match term {
        Term::Call(name, arguments) => Some(Call { name, arguments }),
        Term::Str(Some(name), _) => Some(Call { name, arguments: &[] }),
        _ => None,
    };
    descendants(term).filter_map(call).collect()
}

/// Whether the program has a function of its own with this name.
pub(crate) fn defines(term: &Term, name: &str) -> bool {
    descendants(term).any(|term| match term {
        Term::Def(definitions, _) => definitions.iter().any(|definition| definition.name == name),
        _ => false,
    })
}

/// The content of a string that has no interpolation.
pub(crate) fn literal(term: &Term) -> Option<String> {
    let Term::Str(None, parts) = term else { return None };
    let text = |part: &StrPart<&str, _>| match part {
        StrPart::Str(text) => Some(text.to_string()),
        StrPart::Char(escaped) => Some(escaped.to_string()),
        StrPart::Term(_) => None,
    };
    parts.iter().map(text).collect()
}

/// A term, and all the terms within it.
fn descendants<'t, 's>(term: &'t Term<'s>) -> impl Iterator<Item = &'t Term<'s>> {
    let mut pending = vec![term];
    std::iter::from_fn(move || pending.pop().inspect(|term| push_children(term, &mut pending)))
}

fn push_children<'t, 's>(term: &'t Term<'s>, out: &mut Vec<&'t Term<'s>>) {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => {}
        Term::Str(_, parts) => out.extend(parts.iter().filter_map(|part| match part {
            StrPart::Term(term) => Some(term),
            _ => None,
        })),
        Term::Arr(items) => out.extend(items.as_deref()),
        Term::Obj(fields) => {
            out.extend(fields.iter().flat_map(|(key, value)| value.iter().chain([key])));
        }
        Term::Neg(inner) | Term::Label(_, inner) => out.push(inner),
        Term::BinOp(left, operator, right) => {
            out.extend([&**left, right]);
            if let BinaryOp::Pipe(Some(pattern)) = operator {
                push_keys(pattern, out);
            }
        }
        Term::Fold(_, inputs, pattern, arguments) => {
            out.extend(arguments.iter().chain([&**inputs]));
            push_keys(pattern, out);
        }
        Term::TryCatch(body, handler) => out.extend(handler.iter().chain([body]).map(Box::as_ref)),
        Term::IfThenElse(branches, otherwise) => {
            out.extend(branches.iter().flat_map(|(condition, then)| [condition, then]));
            out.extend(otherwise.as_deref());
        }
        Term::Def(definitions, rest) => {
            out.extend(definitions.iter().map(|definition| &definition.body).chain([&**rest]));
        }
        Term::Call(_, arguments) => out.extend(arguments),
        Term::Path(start, path) => {
            out.push(start);
            for (part, _) in &path.0 {
                match part {
                    Part::Index(index) => out.push(index),
                    Part::Range(from, to) => out.extend(from.iter().chain(to)),
                }
            }
        }
    }
}

fn push_keys<'t, 's>(pattern: &'t Pattern<&'s str>, out: &mut Vec<&'t Term<'s>>) {
    match pattern {
        Pattern::Var(_) => {}
        Pattern::Arr(items) => items.iter().for_each(|item| push_keys(item, out)),
        Pattern::Obj(fields) => {
            for (key, value) in fields {
                out.push(key);
                push_keys(value, out);
            }
        }
    }
}
