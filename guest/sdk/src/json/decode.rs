//! BSON to JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::tag;
use crate::bytes::{append, append_integer, append_plain};
use crate::{date, decimal};

/// The server stores no document deeper than this, so a deeper document is forged.
const DEPTH: usize = 256;

/// Spare capacity for the text between two control characters. Without it, the buffer would double.
const SPARE_CAPACITY: usize = 4096;

/// How BSON types appear in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Plain JSON: ids, dates and decimals become text.
    Simple,
    /// Canonical Extended JSON, which keeps every type.
    Extended,
}

/// Appends a document without its top-level field `hidden`. Strings are copied without a UTF-8
/// check. Returns `None` if the document is malformed, or once escapes have taken `out` past `end`
/// bytes.
pub(super) fn write(
    out: &mut Vec<u8>,
    end: usize,
    format: Format,
    document: &[u8],
    hidden: Option<&str>,
) -> Option<()> {
    let input = &mut Input(document);
    let hidden = hidden.map(str::as_bytes);
    match format {
        Format::Simple => Writer::<false>(out, end).object(input, hidden, DEPTH),
        Format::Extended => Writer::<true>(out, end).object(input, hidden, DEPTH),
    }
}

/// The unread bytes of a document. Every read is `None` if they run out.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn length(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(self.fixed()?) as usize)
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let name = self.take(self.0.iter().position(|byte| *byte == 0)?);
        self.byte().and(name)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        Some(self.take(length)?.split_last()?.1)
    }
}

/// The writer is compiled once for each format, so the format is not tested for each value.
struct Writer<'a, const EXTENDED: bool>(&'a mut Vec<u8>, usize);

impl<const EXTENDED: bool> Writer<'_, EXTENDED> {
    fn object(&mut self, input: &mut Input, hidden: Option<&[u8]>, depth: usize) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        input.length()?;
        self.0.push(b'{');
        while let kind @ 1.. = input.byte()? {
            let start = self.0.len();
            let name = self.name(input)?;
            self.value(kind, input, depth)?;
            self.0.push(b',');
            if hidden == Some(name) {
                self.0.truncate(start);
            }
        }
        self.close(b'}');
        Some(())
    }

    fn array(&mut self, input: &mut Input, depth: usize) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        input.length()?;
        self.0.push(b'[');
        while let kind @ 1.. = input.byte()? {
            input.name()?;
            self.value(kind, input, depth)?;
            self.0.push(b',');
        }
        self.close(b']');
        Some(())
    }

    fn close(&mut self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }

    #[inline(always)]
    fn value(&mut self, kind: u8, input: &mut Input, depth: usize) -> Option<()> {
        match kind {
            tag::STRING => self.string(input.string()?)?,
            tag::DOCUMENT => self.object(input, None, depth)?,
            tag::ARRAY => self.array(input, depth)?,
            tag::BOOLEAN => self.raw(if input.byte()? == 0 { "false" } else { "true" }),
            tag::NULL => self.raw("null"),
            tag::DOUBLE => self.double(f64::from_le_bytes(input.fixed()?)),
            tag::INT32 => {
                self.either("", r#"{"$numberInt":""#);
                self.integer(i32::from_le_bytes(input.fixed()?));
                self.either("", r#""}"#);
            }
            tag::INT64 => {
                self.either("", r#"{"$numberLong":""#);
                self.integer(i64::from_le_bytes(input.fixed()?));
                self.either("", r#""}"#);
            }
            tag::DECIMAL => {
                self.either("\"", r#"{"$numberDecimal":""#);
                decimal::write(input.fixed()?, self.0);
                self.either("\"", r#""}"#);
            }
            tag::OBJECT_ID => self.object_id(input.fixed()?),
            tag::DATE => self.date(i64::from_le_bytes(input.fixed()?)),
            _ => self.rare(kind, input, depth)?,
        }
        Some(())
    }

    #[cold]
    fn rare(&mut self, kind: u8, input: &mut Input, depth: usize) -> Option<()> {
        match kind {
            tag::BINARY => self.binary(input)?,
            tag::UNDEFINED => self.either("null", r#"{"$undefined":true}"#),
            tag::MIN_KEY => self.either(r#""MinKey""#, r#"{"$minKey":1}"#),
            tag::MAX_KEY => self.either(r#""MaxKey""#, r#"{"$maxKey":1}"#),
            tag::REGEX if EXTENDED => {
                self.raw(r#"{"$regularExpression":{"pattern":"#);
                self.string(input.name()?)?;
                self.raw(r#","options":"#);
                self.string(input.name()?)?;
                self.raw("}}");
            }
            tag::REGEX => self.string(&[b"/", input.name()?, b"/", input.name()?].concat())?,
            tag::CODE | tag::SYMBOL => {
                self.either("", if kind == tag::CODE { r#"{"$code":"# } else { r#"{"$symbol":"# });
                self.string(input.string()?)?;
                self.either("", "}");
            }
            tag::SCOPED_CODE => {
                input.length()?;
                self.either(r#"{"code":"#, r#"{"$code":"#);
                self.string(input.string()?)?;
                self.either(r#","scope":"#, r#","$scope":"#);
                self.object(input, None, depth)?;
                self.raw("}");
            }
            tag::TIMESTAMP => {
                let increment = input.length()?;
                let seconds = input.length()?;
                self.either("", r#"{"$timestamp":"#);
                self.raw(&format!(r#"{{"t":{seconds},"i":{increment}}}"#));
                self.either("", "}");
            }
            tag::POINTER => {
                self.either(r#"{"ref":"#, r#"{"$dbPointer":{"$ref":"#);
                self.string(input.string()?)?;
                self.either(r#","id":"#, r#","$id":"#);
                self.object_id(input.fixed()?);
                self.either("}", "}}");
            }
            _ => return None,
        }
        Some(())
    }

    fn binary(&mut self, input: &mut Input) -> Option<()> {
        let length = input.length()?;
        let subtype = input.byte()?;
        let bytes = input.take(length)?;
        self.either("\"", r#"{"$binary":{"base64":""#);
        if !EXTENDED && subtype == tag::UUID && length == 16 {
            for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
                self.0.extend(bytes[group].iter().flat_map(|byte| hex(*byte)));
                self.0.push(b'-');
            }
            self.0.pop();
        } else {
            let bytes = if subtype == tag::OLD_BINARY { bytes.get(4..)? } else { bytes };
            let start = self.0.len();
            self.0.resize(start + base64::encoded_len(bytes.len(), true)?, 0);
            BASE64_STANDARD.encode_slice(bytes, &mut self.0[start..]).ok()?;
        }
        if EXTENDED {
            self.raw(r#"","subType":""#);
            self.0.extend(hex(subtype));
        }
        self.either("\"", r#""}}"#);
        Some(())
    }

    fn object_id(&mut self, id: [u8; 12]) {
        self.either("\"", r#"{"$oid":""#);
        self.0.extend_from_slice(id.map(hex).as_flattened());
        self.either("\"", r#""}"#);
    }

    fn date(&mut self, millis: i64) {
        self.either("\"", r#"{"$date":{"$numberLong":""#);
        if EXTENDED {
            self.integer(millis);
        } else {
            date::write(millis, self.0);
        }
        self.either("\"", r#""}}"#);
    }

    fn double(&mut self, value: f64) {
        let quote = if value.is_finite() { "" } else { "\"" };
        self.either(quote, r#"{"$numberDouble":""#);
        match value {
            f64::INFINITY => self.raw("Infinity"),
            f64::NEG_INFINITY => self.raw("-Infinity"),
            _ if value.is_nan() => self.raw("NaN"),
            _ => append(self.0, zmij::Buffer::new().format_finite(value).as_bytes()),
        }
        self.either(quote, r#""}"#);
    }

    #[inline(always)]
    fn integer(&mut self, value: impl Into<i64>) {
        append_integer(self.0, value.into());
    }

    /// Writes a field's name. The terminating zero also ends the copy, so most names take one pass.
    #[inline(always)]
    fn name<'i>(&mut self, input: &mut Input<'i>) -> Option<&'i [u8]> {
        self.0.push(b'"');
        let start = self.0.len();
        let plain = append_plain(self.0, input.0);
        if input.0.get(plain) == Some(&0) {
            self.raw("\":");
            return input.take(plain + 1)?.get(..plain);
        }
        self.0.truncate(start - 1);
        let name = input.name()?;
        self.string(name)?;
        self.0.push(b':');
        Some(name)
    }

    fn string(&mut self, mut text: &[u8]) -> Option<()> {
        self.0.push(b'"');
        while let [special, rest @ ..] = &text[append_plain(self.0, text)..] {
            match *special {
                b'\n' => self.raw("\\n"),
                b'\r' => self.raw("\\r"),
                b'\t' => self.raw("\\t"),
                byte @ (b'"' | b'\\') => self.0.extend([b'\\', byte]),
                control => self.control(control)?,
            }
            text = rest;
        }
        self.0.push(b'"');
        Some(())
    }

    /// An escaped control character takes six bytes, so such characters alone can exhaust a guest's
    /// memory.
    #[cold]
    fn control(&mut self, byte: u8) -> Option<()> {
        let remaining = self.1.checked_sub(self.0.len())?;
        if self.0.capacity() - self.0.len() < SPARE_CAPACITY {
            self.0.reserve_exact(self.0.len().min(remaining) + 2 * SPARE_CAPACITY);
        }
        self.0.extend(b"\\u00".iter().copied().chain(hex(byte)));
        Some(())
    }

    #[inline(always)]
    fn either(&mut self, simple: &str, extended: &str) {
        self.raw(if EXTENDED { extended } else { simple });
    }

    #[inline(always)]
    fn raw(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }
}

fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)])
}
