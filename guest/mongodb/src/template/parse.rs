use std::collections::HashSet;

use eclusa_guard::MAX_DEPTH;
use eclusa_sdk::{Problem, problem};
use jiter::{Jiter, JiterError, LinePosition, Peek};

use super::{Escape, Piece, Template};

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        let mut parser = Parser { text, json: Jiter::new(text.as_bytes()) };
        let template = parser.value(MAX_DEPTH)?;
        parser.json.finish().map_err(syntax(text))?;
        Ok(template)
    }
}

struct Parser<'a> {
    text: &'a str,
    json: Jiter<'a>,
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Result<Template, Problem> {
        let syntax = syntax(self.text);
        let too_deep = || problem!("limit_exceeded-depth", name = MAX_DEPTH);
        let first = self.json.peek().map_err(syntax)?;
        let start = self.json.current_index();
        match first {
            Peek::Object => return self.object(depth.checked_sub(1).ok_or_else(too_deep)?),
            Peek::Array => return self.array(depth.checked_sub(1).ok_or_else(too_deep)?),
            Peek::String => {
                if let Some(pieces) = pieces(self.json.known_str().map_err(syntax)?) {
                    return Ok(Template::Text(pieces, Escape::None));
                }
            }
            _ => self.json.known_skip(first).map_err(syntax)?,
        }
        Ok(Template::Literal(self.text[start..self.json.current_index()].to_owned()))
    }

    fn object(&mut self, depth: usize) -> Result<Template, Problem> {
        let syntax = syntax(self.text);
        let mut fields = Vec::new();
        let mut keys = HashSet::new();
        let mut next = self.json.known_object().map_err(syntax)?.map(str::to_owned);
        while let Some(key) = next {
            if pieces(&key).is_some() {
                return Err(problem!("placeholder_in_field_name", name = key));
            }
            if !keys.insert(key.clone()) {
                return Err(problem!("config_invalid-repeated", name = key));
            }
            fields.push((key, self.value(depth)?));
            next = self.json.next_key().map_err(syntax)?.map(str::to_owned);
        }
        Ok(Template::Object(fields))
    }

    fn array(&mut self, depth: usize) -> Result<Template, Problem> {
        let syntax = syntax(self.text);
        let mut items = Vec::new();
        let mut next = self.json.known_array().map_err(syntax)?;
        while next.is_some() {
            items.push(self.value(depth)?);
            next = self.json.array_step().map_err(syntax)?;
        }
        Ok(Template::Array(items))
    }
}

fn syntax(text: &str) -> impl Fn(JiterError) -> Problem + Copy {
    move |error| {
        let LinePosition { line, column } = LinePosition::find(text.as_bytes(), error.index);
        if text.get(error.index..).is_some_and(|rest| rest.starts_with(['\u{a0}', '“', '”'])) {
            return problem!("config_invalid-typeset", line = line, column = column);
        }
        let cause = error.error_type.to_string();
        problem!("config_invalid-json", line = line, column = column, cause = cause)
    }
}

/// Splits text at its placeholders; `None` if it has none.
fn pieces(mut text: &str) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    let mut plain = String::new();
    while let Some((before, after)) = text.split_once("}}") {
        match before.rsplit_once("{{") {
            Some((lead, name)) => {
                plain.push_str(lead);
                pieces.extend((!plain.is_empty()).then(|| Piece::Text(std::mem::take(&mut plain))));
                pieces.push(Piece::Placeholder(name.trim().to_owned()));
            }
            None => plain.extend([before, "}}"]),
        }
        text = after;
    }
    plain.push_str(text);
    if pieces.is_empty() {
        return None;
    }
    pieces.extend((!plain.is_empty()).then_some(Piece::Text(plain)));
    Some(pieces)
}
