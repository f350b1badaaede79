//! Splits input into messages: JSON Lines, pretty-printed JSON, arrays, or lines of text. A broken
//! value is reported with its line, and never makes a neighbouring value fail.
//!
//! This crate builds on `core` alone. It may not use the store, the network or a plugin.

mod array;
mod line_ends;
mod syntax;

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use eclusa_core::message::{Lines, is_compact_json};
use eclusa_core::{Problem, Result, problem};
use serde::de::IgnoredAny;

use self::array::Array;
use self::line_ends::LineEnds;
use self::syntax::{is_table, syntax};

/// The most bytes in one read. A pipe gives less, and its pieces are joined again.
const READ_SIZE: usize = 256 << 10;

/// A value that is still open at this depth is treated as a series of broken lines. The limit also
/// bounds how often one line is scanned.
const MAX_DEPTH: usize = 128;

/// The most messages in an all-or-nothing input. The response has an id for each.
const MAX_MESSAGES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Json,
    /// As `Json`, but each item of an array that starts a line is a message.
    Items,
    Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Start {
    pub line: u64,
    /// The position in its array, from 1. A whole file can be one line.
    pub item: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Piece {
    /// The payloads of the entries that have no fault.
    pub lines: Lines,
    /// Where each message starts, and what is wrong with it.
    pub entries: Vec<(Start, Option<Problem>)>,
    pub failure: Option<Problem>,
}

/// A line of the input, without its line ending.
struct Line {
    number: u64,
    text: Result<String>,
}

pub struct Splitter<R> {
    input: BufReader<LineEnds<R>>,
    format: Format,
    limit: usize,
    lines_read: u64,
    /// Lines that were read as part of a value which then proved broken.
    unread: VecDeque<Line>,
    /// The start of the next line, which was consumed while looking for an array.
    indent: Vec<u8>,
    array: Option<Array>,
    /// Whether the input is a table, such as CSV. Its first message decides.
    is_table: Option<bool>,
    piece: Piece,
    has_ended: bool,
}

impl From<u64> for Start {
    fn from(line: u64) -> Self {
        Self { line, item: None }
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.line)?;
        self.item.map_or(Ok(()), |item| write!(f, "#{item}"))
    }
}

impl Piece {
    pub fn is_full(&self) -> bool {
        self.lines.is_full() || self.entries.len() >= Lines::BATCH
    }

    pub fn append(&mut self, mut other: Self) {
        self.lines.append(&other.lines);
        self.entries.append(&mut other.entries);
        self.failure = other.failure;
    }

    fn accept(&mut self, start: Start, payload: &str) {
        self.lines.push(payload);
        self.entries.push((start, None));
    }

    /// Replaces line breaks with spaces, which is safe: JSON has them only between tokens.
    fn accept_values(&mut self, start: Start, values: &[&str]) {
        for value in values {
            match memchr::memchr(b'\n', value.as_bytes()) {
                Some(_) => self.accept(start, &value.replace('\n', " ")),
                None => self.accept(start, value),
            }
        }
    }

    fn refuse(&mut self, start: Start, problem: Problem) {
        self.entries.push((start, Some(problem.with("line", start.line))));
    }
}

impl<R: Read> Iterator for Splitter<R> {
    type Item = Piece;

    /// A piece ends where reading more might block.
    fn next(&mut self) -> Option<Piece> {
        while !self.piece.is_full() && (self.piece.entries.is_empty() || self.has_buffered()) {
            match self.item() {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => self.fail(&error),
            }
            let Some(Line { number, text }) = self.line() else { break };
            match (text, self.format) {
                (Err(problem), _) => self.piece.refuse(number.into(), problem),
                (Ok(text), Format::Json | Format::Items) => self.json(number, text),
                (Ok(text), Format::Text) if text.trim().is_empty() => {}
                (Ok(text), Format::Text) => {
                    self.piece.accept(number.into(), &serde_json::Value::from(text).to_string());
                }
            }
        }
        let piece = std::mem::take(&mut self.piece);
        (!piece.entries.is_empty() || piece.failure.is_some()).then_some(piece)
    }
}

impl<R: Read> Splitter<R> {
    pub fn new(input: R, format: Format, limit: usize) -> Self {
        Self::reading(READ_SIZE, input, format, limit)
    }

    fn reading(buffer_size: usize, input: R, format: Format, limit: usize) -> Self {
        Self {
            input: BufReader::with_capacity(buffer_size, LineEnds::new(input)),
            format,
            limit,
            lines_read: 0,
            unread: VecDeque::new(),
            indent: Vec::new(),
            array: None,
            is_table: None,
            piece: Piece::default(),
            has_ended: false,
        }
    }

    fn line(&mut self) -> Option<Line> {
        if self.has_ended || !self.unread.is_empty() {
            return self.unread.pop_front();
        }
        let line = self.read_line().inspect_err(|error| self.fail(error)).unwrap_or_default();
        self.has_ended = line.is_none();
        line
    }

    fn has_buffered(&self) -> bool {
        let ends = if self.array.is_some() { b',' } else { b'\n' };
        self.input.buffer().contains(&ends) || !self.unread.is_empty()
    }

    fn fail(&mut self, error: &io::Error) {
        self.piece.failure = Some(problem!("io_failed-input", cause = error));
        self.has_ended = true;
    }

    fn read_line(&mut self) -> io::Result<Option<Line>> {
        let mut bytes = std::mem::take(&mut self.indent);
        if self.input.by_ref().take(self.limit as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        self.lines_read += 1;
        let is_whole = bytes.pop_if(|last| *last == b'\n').is_some();
        let text = if bytes.len() > self.limit {
            if !is_whole {
                self.input.skip_until(b'\n')?;
            }
            Err(self.too_long())
        } else {
            decode(bytes)
        };
        // Concatenated files have byte-order marks in the middle.
        let text =
            text.map(|text| text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text));
        Ok(Some(Line { number: self.lines_read, text }))
    }

    fn too_long(&self) -> Problem {
        problem!("limit_exceeded-message", bytes = self.limit)
    }

    fn json(&mut self, number: u64, text: String) {
        if text.trim().is_empty() && values(&text).is_ok() {
            return;
        }
        if self.is_table.is_none() {
            self.is_table = Some(self.starts_table(&text));
        }
        if self.is_table == Some(true) && !text.trim_start().starts_with(['{', '[']) {
            return self.piece.refuse(number.into(), problem!("payload_invalid-table"));
        }
        match values(&text) {
            Ok(values) => self.piece.accept_values(number.into(), &values),
            Err(error) if error.is_eof() || opens(&text) => self.read_multiline(number, text),
            Err(error) => {
                self.skip_broken(number, &text, syntax(number, &text, &error), Vec::new())
            }
        }
    }

    /// Looks at the next line only if `first` is not JSON and could be a table's heading.
    fn starts_table(&mut self, first: &str) -> bool {
        if values(first).is_ok() || !is_table(first, first) {
            return false;
        }
        let Some(next) = self.line() else { return false };
        let is_row = next.text.as_ref().map_or(true, |next| is_table(first, next));
        self.unread.push_front(next);
        is_row
    }

    /// Reads on to the end of a value that starts on this line.
    fn read_multiline(&mut self, number: u64, first: String) {
        let mut nesting = Nesting::default();
        let mut whole = first.clone();
        let mut rest = Vec::new();
        let mut is_open = nesting.scan(&first);
        while is_open && let Some(line) = self.line() {
            let text = line.text.as_deref().ok().filter(|text| nesting.admits(text));
            is_open = text.is_some_and(|text| {
                whole.extend(["\n", text]);
                nesting.scan(text) && whole.len() <= self.limit
            });
            rest.push(line);
        }
        match values(&whole) {
            _ if whole.len() > self.limit => {
                self.skip_broken(number, &first, self.too_long(), rest)
            }
            Ok(values) => self.piece.accept_values(number.into(), &values),
            Err(error) => {
                let unreadable =
                    rest.last().filter(|_| rest.len() > 1 && whole.lines().count() == rest.len());
                let problem = unreadable.and_then(|line| line.text.clone().err());
                let problem = problem.unwrap_or_else(|| syntax(number, &whole, &error));
                match rest.last().filter(|_| nesting.depth == 0) {
                    // The brackets show where the value ends, whatever its layout.
                    Some(last) => {
                        self.piece.refuse(number.into(), problem.with("last_line", last.number))
                    }
                    None => self.skip_broken(number, &first, problem, rest),
                }
            }
        }
    }

    /// Reports a broken value, and skips the lines that are laid out as parts of it. Otherwise such
    /// a line could be mistaken for a whole message.
    fn skip_broken(&mut self, number: u64, first: &str, problem: Problem, rest: Vec<Line>) {
        rest.into_iter().rev().for_each(|line| self.unread.push_front(line));
        let indent = |text: &str| text.len() - text.trim_start().len();
        let mut last = number;
        let opens = opens(first);
        // An array's items need no indentation.
        let mut awaits_item = first.trim() == "[";
        while opens && let Some(line) = self.line() {
            let is_part = |text: &String| {
                awaits_item
                    || text.trim().is_empty()
                    || indent(text) > indent(first)
                    || text.trim_start().starts_with(['}', ']'])
            };
            if !line.text.as_ref().map_or(last > number, is_part) {
                self.unread.push_front(line);
                break;
            }
            awaits_item &= line.text.as_ref().is_ok_and(|text| text.trim_end().ends_with(','));
            last = line.number;
        }
        self.piece.refuse(number.into(), problem.with("last_line", last));
    }
}

/// Tracks the depth of brackets, line by line. No string can span lines.
#[derive(Default)]
struct Nesting {
    depth: usize,
    /// The last character outside a string that is not a space.
    last: u8,
}

impl Nesting {
    /// Whether the value can go on after this line.
    fn scan(&mut self, line: &str) -> bool {
        let mut quoted = false;
        let mut escaped = false;
        for byte in line.bytes() {
            match byte {
                _ if escaped => escaped = false,
                b'\\' if quoted => escaped = true,
                b'"' => quoted = !quoted,
                b'{' | b'[' if !quoted => self.depth += 1,
                b'}' | b']' if !quoted => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if !quoted && !byte.is_ascii_whitespace() {
                self.last = byte;
            }
        }
        !quoted && (1..MAX_DEPTH).contains(&self.depth)
    }

    /// False if the line opens a value where none can start. Such a line is the next message.
    fn admits(&self, line: &str) -> bool {
        !line.trim_start().starts_with(['{', '[']) || b"[,:".contains(&self.last)
    }
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    let text = String::from_utf8(bytes).ok();
    let text = text.filter(|text| memchr::memchr(0, text.as_bytes()).is_none());
    text.ok_or_else(|| problem!("payload_invalid-encoding"))
}

/// Whether a line is laid out as the first of several.
fn opens(line: &str) -> bool {
    line.trim_end().ends_with(['{', '[', ',']) && Nesting::default().scan(line)
}

fn values(text: &str) -> serde_json::Result<Vec<&str>> {
    if is_compact_json(text) {
        return Ok(vec![text]);
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut values = Vec::new();
    let mut start = 0;
    while stream.next().transpose()?.is_some() {
        values.push(text[start..stream.byte_offset()].trim_ascii_start());
        start = stream.byte_offset();
    }
    // Several scalars on a line are more likely a broken message than many.
    if values.len() > 1 && values.iter().any(|value| !value.starts_with(['{', '['])) {
        serde_json::from_str::<IgnoredAny>(text)?;
    }
    Ok(values)
}

/// Parses all the messages of an input, and fails if any is invalid.
pub fn parse_all(input: &[u8], format: Format, limit: usize) -> Result<Lines> {
    let mut all = Piece::default();
    // The buffer is zeroed, and at full size that would be the main cost of a small post.
    let buffer_size = input.len().clamp(1, READ_SIZE);
    for mut piece in Splitter::reading(buffer_size, input, format, limit) {
        if let Some(problem) = piece.entries.drain(..).find_map(|(_, fault)| fault) {
            return Err(problem);
        }
        if all.lines.len() + piece.lines.len() > MAX_MESSAGES {
            return Err(problem!("limit_exceeded-count", count = MAX_MESSAGES));
        }
        all.append(piece);
    }
    Ok(all.lines)
}

/// Panics unless every message is one JSON value, and is the same if the input comes in two parts.
#[cfg(feature = "fuzzing")]
pub fn fuzz(input: &[u8]) {
    let split = |input: &mut dyn Read, format| {
        let mut all = Piece::default();
        Splitter::new(input, format, 200).for_each(|piece| all.append(piece));
        let accepted = all.entries.iter().filter(|(_, fault)| fault.is_none()).count();
        assert_eq!(Lines::new(all.lines.as_str().to_owned()).len(), accepted);
        assert!(all.lines.iter().all(|line| serde_json::from_str::<IgnoredAny>(line).is_ok()));
        (all.lines.as_str().to_owned(), all.entries)
    };
    let (first, second) = input.split_at(input.len() / 2);
    for format in [Format::Json, Format::Items, Format::Text] {
        assert_eq!(split(&mut &*input, format), split(&mut first.chain(second), format));
    }
}

#[cfg(test)]
mod tests;
