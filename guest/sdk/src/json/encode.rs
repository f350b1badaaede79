//! JSON to BSON.
//!
//! Punctuation and plain strings are read here, eight bytes at a time, because `jiter` has no SIMD
//! code for WebAssembly. `jiter` reads numbers and rare escapes, and explains errors.

use bson::RawDocument;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, NumberAny, NumberInt, Peek};

use super::{MAX_DEPTH, excerpt, syntax_problem, tag, too_deep, wrapper};
use crate::bytes::{append, append_integer, append_plain, first_word};
use crate::{Problem, decimal, problem};

/// Up to this many names are compared in pairs, which is faster than sorting them.
const FEW_NAMES: usize = 24;

/// Converts JSON to BSON, reusing its memory from one document to the next.
///
/// Extended JSON wrappers become their types and plain strings stay strings.
/// An integer is an Int32, an Int64 or a Decimal128, whichever first holds it exactly.
#[derive(Debug, Default)]
pub struct Encoder {
    pub(super) out: Vec<u8>,
    /// The names in each object that is still open.
    names: Vec<Name>,
}

#[derive(Clone, Copy, Debug)]
struct Name {
    /// The first eight bytes of the name, which distinguish most names.
    prefix: u64,
    start: usize,
    end: usize,
}

pub(super) enum EncodeError {
    Syntax,
    Value(Problem),
}

impl From<JiterError> for EncodeError {
    fn from(_: JiterError) -> Self {
        Self::Syntax
    }
}

impl From<Problem> for EncodeError {
    fn from(problem: Problem) -> Self {
        Self::Value(problem)
    }
}

impl Encoder {
    /// Converts one JSON object.
    ///
    /// # Errors
    ///
    /// `payload_invalid` for a syntax error, `payload_not_object` for any other JSON value,
    /// `value_invalid` for a bad wrapper or number, `field_name_invalid` for a repeated name or a
    /// name with a zero byte, and `limit_exceeded` for nesting deeper than 100 levels.
    pub fn document(&mut self, json: &str) -> Result<&RawDocument, Problem> {
        self.out.clear();
        self.names.clear();
        let mut rest = json;
        match self.value(&mut rest, MAX_DEPTH).map(|kind| (kind, peek(&mut rest))) {
            Ok((tag::DOCUMENT, None)) => Ok(RawDocument::from_bytes(&self.out)?),
            Ok((_, None)) => Err(problem!("payload_not_object", found = excerpt(json.trim()))),
            Err(EncodeError::Value(problem)) => Err(problem),
            Ok(_) | Err(EncodeError::Syntax) => Err(explain(json)),
        }
    }

    /// Writes the value that `json` starts with, moves past it, and returns its type tag.
    #[inline(always)]
    pub(super) fn value(&mut self, json: &mut &str, depth: usize) -> Result<u8, EncodeError> {
        match peek(json) {
            Some(b'"') => {
                let start = self.open();
                self.text(json)?;
                self.out.push(0);
                let length = (self.out.len() - start - 4) as u32;
                self.out[start..start + 4].copy_from_slice(&length.to_le_bytes());
                Ok(tag::STRING)
            }
            Some(b'{') => match wrapper::write_compact(json, self) {
                Some((kind, rest)) => {
                    *json = rest;
                    Ok(kind)
                }
                None => self.object(json, depth),
            },
            Some(b'[') => self.array(json, depth),
            _ => with_parser(json, |parser| match parser.peek()? {
                Peek::Null => Ok(parser.known_null().map(|()| tag::NULL)?),
                flag @ (Peek::True | Peek::False) => {
                    Ok(self.fixed(tag::BOOLEAN, [parser.known_bool(flag)?.into()]))
                }
                first => self.number(first, parser),
            }),
        }
    }

    fn object(&mut self, json: &mut &str, depth: usize) -> Result<u8, EncodeError> {
        let start = self.open();
        let outer_names = self.names.len();
        let mut has_more = enter(json, b'}');
        while has_more {
            let name = self.name(json)?;
            if self.names.len() == outer_names
                && self.out[name.start] == b'$'
                && let Some(kind) = self.wrapper(json, name, start, depth)?
            {
                return Ok(kind);
            }
            self.names.push(name);
            self.out[name.start - 1] =
                self.value(json, depth.checked_sub(1).ok_or_else(too_deep)?)?;
            has_more = step(json, b'}')?;
        }
        self.refuse_repeats(outer_names)?;
        self.close(start);
        Ok(tag::DOCUMENT)
    }

    /// If the object that began at `start` is a wrapper, writes it as the BSON type that it stands
    /// for.
    fn wrapper(
        &mut self,
        json: &mut &str,
        name: Name,
        start: usize,
        depth: usize,
    ) -> Result<Option<u8>, EncodeError> {
        let key = &self.out[name.start..name.end];
        let legacy = ["$binary", "$type"].into_iter().find(|legacy| legacy.as_bytes() == key);
        if let Some(wrapper) = wrapper::find(key)
            && let Some(operands) = with_parser(json, |parser| Ok(wrapper.operands(parser)?))?
        {
            self.out.truncate(start);
            return wrapper.write(&operands, self, depth).map(Some);
        }
        let Some(first) = legacy else { return Ok(None) };
        with_parser(json, |parser| Ok(wrapper::write_legacy_binary(first, parser, self, start)))
    }

    fn array(&mut self, json: &mut &str, depth: usize) -> Result<u8, EncodeError> {
        let depth = depth.checked_sub(1).ok_or_else(too_deep)?;
        let start = self.open();
        let mut has_more = enter(json, b']');
        let mut index = 0;
        while has_more {
            let slot = self.out.len();
            self.out.push(0);
            append_integer(&mut self.out, index);
            self.out.push(0);
            self.out[slot] = self.value(json, depth)?;
            has_more = step(json, b']')?;
            index += 1;
        }
        self.close(start);
        Ok(tag::ARRAY)
    }

    /// Writes the content of the string that `json` starts with. Returns whether it may hold a zero
    /// byte.
    #[inline(always)]
    fn text(&mut self, json: &mut &str) -> Result<bool, EncodeError> {
        let start = self.out.len();
        let bytes = json.as_bytes();
        let mut at = 1;
        loop {
            at += append_plain(&mut self.out, &bytes[at..]);
            match bytes[at..] {
                [b'"', ..] => {
                    *json = &json[at + 1..];
                    return Ok(false);
                }
                [b'\\', escaped @ (b'"' | b'\\' | b'/'), ..] => self.out.push(escaped),
                [b'\\', b'n', ..] => self.out.push(b'\n'),
                _ => break,
            }
            at += 2;
        }
        self.out.truncate(start);
        with_parser(json, |parser| {
            self.out.extend_from_slice(parser.next_str()?.as_bytes());
            Ok(true)
        })
    }

    fn number(&mut self, first: Peek, json: &mut Jiter) -> Result<u8, EncodeError> {
        let start = json.current_index();
        match json.known_number(first) {
            Ok(NumberAny::Int(NumberInt::Int(integer))) => return Ok(self.integer(integer)),
            Ok(NumberAny::Float(double)) if double.is_finite() => {
                return Ok(self.fixed(tag::DOUBLE, double.to_le_bytes()));
            }
            Ok(_) => {}
            // A failed read consumes nothing, so a long integer can be read again as text.
            Err(error) => drop(json.known_number_bytes(first).map_err(|_| error)?),
        }
        let text = String::from_utf8_lossy(json.slice_to_current(start));
        if let Ok(integer) = text.parse() {
            return Ok(self.integer(integer));
        }
        let exact = decimal::parse(&text).filter(|_| !text.contains(['.', 'e', 'E']));
        let exact =
            exact.ok_or_else(|| problem!("value_invalid-number", value = excerpt(&text)))?;
        Ok(self.fixed(tag::DECIMAL, exact))
    }

    fn integer(&mut self, value: i64) -> u8 {
        match i32::try_from(value) {
            Ok(small) => self.fixed(tag::INT32, small.to_le_bytes()),
            Err(_) => self.fixed(tag::INT64, value.to_le_bytes()),
        }
    }

    pub(super) fn fixed<const N: usize>(&mut self, kind: u8, bytes: [u8; N]) -> u8 {
        self.out.extend_from_slice(&bytes);
        kind
    }

    pub(super) fn string(&mut self, text: &str) {
        self.out.extend_from_slice(&(text.len() as u32 + 1).to_le_bytes());
        append(&mut self.out, text.as_bytes());
        self.out.push(0);
    }

    /// Reads a key and its colon, and starts an element: a place for the type tag, then the name.
    #[inline(always)]
    fn name(&mut self, json: &mut &str) -> Result<Name, EncodeError> {
        self.out.push(0);
        let start = self.out.len();
        let may_hold_zero = if peek(json) == Some(b'"') {
            self.text(json)?
        } else {
            return Err(EncodeError::Syntax);
        };
        let name = &self.out[start..];
        if may_hold_zero && name.contains(&0) {
            return Err(problem!(
                "field_name_invalid-null",
                name = excerpt(&String::from_utf8_lossy(name))
            )
            .into());
        }
        let end = self.out.len();
        // Padding with zeros lets a short name also be read as one word.
        self.out.extend_from_slice(&[0; 8]);
        let name = Name { prefix: first_word(&self.out[start..]), start, end };
        self.out.truncate(end + 1);
        if eat(json, b':') { Ok(name) } else { Err(EncodeError::Syntax) }
    }

    /// The server would store both values of a repeated name, and readers would disagree on it.
    fn refuse_repeats(&mut self, outer_names: usize) -> Result<(), Problem> {
        let text = |name: &Name| &self.out[name.start..name.end];
        let order = |a: &Name, b: &Name| a.prefix.cmp(&b.prefix).then_with(|| text(a).cmp(text(b)));
        let names = &mut self.names[outer_names..];
        if names.len() <= FEW_NAMES && has_distinct_prefixes(names) {
            self.names.truncate(outer_names);
            return Ok(());
        }
        names.sort_unstable_by(order);
        if let Some(pair) = names.windows(2).find(|pair| order(&pair[0], &pair[1]).is_eq()) {
            let name = excerpt(&String::from_utf8_lossy(text(&pair[0])));
            return Err(problem!("field_name_invalid-repeated", name = name));
        }
        self.names.truncate(outer_names);
        Ok(())
    }

    /// Leaves room for a length.
    pub(super) fn open(&mut self) -> usize {
        self.out.extend_from_slice(&[0; 4]);
        self.out.len() - 4
    }

    fn close(&mut self, start: usize) {
        self.out.push(0);
        self.set_length(start);
    }

    pub(super) fn set_length(&mut self, start: usize) {
        let length = (self.out.len() - start) as u32;
        self.out[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }
}

/// A name is compared with the earlier names only if a 64-bit Bloom filter says that it may repeat.
#[inline(always)]
fn has_distinct_prefixes(names: &[Name]) -> bool {
    let mut filter = 0_u64;
    names.iter().enumerate().all(|(at, name)| {
        let bit = 1 << (name.prefix.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 58);
        let may_repeat = filter & bit != 0;
        filter |= bit;
        !may_repeat || names[..at].iter().all(|earlier| earlier.prefix != name.prefix)
    })
}

/// Skips whitespace, and returns the next byte without consuming it.
#[inline(always)]
fn peek(json: &mut &str) -> Option<u8> {
    match json.as_bytes().first() {
        Some(..=b' ') => peek_past_space(json),
        next => next.copied(),
    }
}

/// This is a separate function, because a guest checks the host's clock each time it enters a loop.
#[inline(never)]
fn peek_past_space(json: &mut &str) -> Option<u8> {
    *json = json.trim_start_matches([' ', '\t', '\r', '\n']);
    json.as_bytes().first().copied()
}

#[inline(always)]
fn eat(json: &mut &str, punctuation: u8) -> bool {
    let is_next = peek(json) == Some(punctuation);
    *json = &json[usize::from(is_next)..];
    is_next
}

/// Skips an opening bracket, and returns whether an item follows.
fn enter(json: &mut &str, closing: u8) -> bool {
    *json = &json[1..];
    !eat(json, closing)
}

/// Skips the comma or bracket after an item, and returns whether another item follows.
#[inline(always)]
fn step(json: &mut &str, closing: u8) -> Result<bool, EncodeError> {
    let has_more = eat(json, b',');
    if has_more || eat(json, closing) { Ok(has_more) } else { Err(EncodeError::Syntax) }
}

/// Lets the parser read from the start of `json`, and moves past what it has read.
#[inline(always)]
fn with_parser<'j, T>(
    json: &mut &'j str,
    read: impl FnOnce(&mut Jiter<'j>) -> Result<T, EncodeError>,
) -> Result<T, EncodeError> {
    let mut parser = Jiter::new(json.as_bytes());
    let value = read(&mut parser)?;
    *json = json.get(parser.current_index()..).ok_or(EncodeError::Syntax)?;
    Ok(value)
}

/// Parses invalid text again, to find the error and its position.
#[cold]
fn explain(json: &str) -> Problem {
    let mut parser = Jiter::new(json.as_bytes());
    let error = parser.next_skip().and_then(|()| parser.finish()).err();
    // Skipping does not check escapes, so if it found no error, an escape is invalid.
    let error_type = JiterErrorType::JsonError(JsonErrorType::InvalidEscape);
    syntax_problem(json, &error.unwrap_or(JiterError { error_type, index: 0 }))
}
