//! The fast path for a program that only picks and renames fields, such as `{tag: .name, at}`.
//!
//! It copies the text of each value and builds no tree. Any payload that it is not sure of goes to
//! jaq instead, so the two never give different values.

use jaq_core::path::Part;
use jiter::Jiter;

use crate::json;
use crate::syntax::{self, Term};

#[derive(Default)]
pub(crate) struct Projection {
    /// The result's text, up to each value that comes from the payload.
    pieces: Vec<(String, Path)>,
    /// The text after the last such value.
    end: String,
    /// The payload's top-level fields that the result needs.
    fields: Vec<String>,
}

struct Path {
    /// A position in [`Projection::fields`].
    field: usize,
    /// The names that lead on from that field.
    rest: Vec<String>,
}

impl Projection {
    /// `None` unless the program builds an object from constant text and paths of names.
    pub(crate) fn of(program: &Term) -> Option<Self> {
        let Term::Obj(fields) = program else { return None };
        let mut projection = Self::default();
        projection.add_object(fields)?;
        projection.end.push('\n');
        Some(projection)
    }

    /// The one line of the result. `None` if a path leads through what is not an object.
    pub(crate) fn apply(&self, payload: &str) -> Option<String> {
        let values = values_of(payload, &self.fields)?;
        let mut line = String::with_capacity(payload.len().min(256));
        for (text, path) in &self.pieces {
            let mut value = values[path.field];
            for name in path.rest.chunks(1) {
                value = values_of(value, name)?[0];
            }
            line.push_str(text);
            line.push_str(value);
        }
        Some(line + &self.end)
    }

    fn add_object(&mut self, fields: &[(Term, Option<Term>)]) -> Option<()> {
        let mut names = Vec::new();
        self.end.push('{');
        for (name, value) in fields {
            let name = syntax::literal(name).filter(|name| !names.contains(name))?;
            self.end.extend((!names.is_empty()).then_some(','));
            json::write_string(&name, &mut self.end);
            self.end.push(':');
            match value {
                Some(value) => self.add_value(value)?,
                None => self.add_path(&name, &[]),
            }
            names.push(name);
        }
        self.end.push('}');
        Some(())
    }

    fn add_value(&mut self, value: &Term) -> Option<()> {
        match value {
            Term::Obj(fields) => self.add_object(fields)?,
            Term::Path(start, path) if matches!(**start, Term::Id) => {
                let names = path.0.iter().map(|(part, _)| match part {
                    Part::Index(name) => syntax::literal(name),
                    Part::Range(..) => None,
                });
                let names: Vec<_> = names.collect::<Option<_>>()?;
                let (first, rest) = names.split_first()?;
                self.add_path(first, rest);
            }
            other => json::write_string(&syntax::literal(other)?, &mut self.end),
        }
        Some(())
    }

    fn add_path(&mut self, first: &str, rest: &[String]) {
        let field = self.fields.iter().position(|name| name == first).unwrap_or_else(|| {
            self.fields.push(first.into());
            self.fields.len() - 1
        });
        self.pieces.push((std::mem::take(&mut self.end), Path { field, rest: rest.into() }));
    }
}

/// The text of each named field of an object, which is `null` where there is none.
fn values_of<'a>(object: &'a str, names: &[String]) -> Option<Vec<&'a str>> {
    let mut values = vec!["null"; names.len()];
    if object == "null" {
        return Some(values);
    }
    let mut json = Jiter::new(object.as_bytes());
    let mut next = json.next_object().ok()?;
    while let Some(key) = next {
        let position = names.iter().position(|name| name == key);
        let first = json.peek().ok()?;
        let start = json.current_index();
        json.known_skip(first).ok()?;
        if let Some(position) = position {
            values[position] = &object[start..json.current_index()];
        }
        next = json.next_key().ok()?;
    }
    json.finish().ok().map(|()| values)
}
