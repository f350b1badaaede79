//! Reads the items of an array one at a time, so that the array may have any size.
//!
//! An item's brackets show where it ends, so an extra or a missing comma loses nothing. The only
//! error of the array itself is a missing end.

use std::io::{self, BufRead, Read};

use eclusa_core::{Problem, problem};

use crate::syntax::syntax;
use crate::{Format, MAX_DEPTH, Splitter, Start, decode, values};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct Array {
    line: u64,
    items: u64,
}

/// Finds the end of one item, a byte at a time.
#[derive(Default)]
struct Item {
    /// The closers of the open brackets, up to [`MAX_DEPTH`]. `deeper` counts the rest.
    closers: Vec<u8>,
    deeper: usize,
    is_quoted: bool,
    is_escaped: bool,
    /// The last byte outside a string that is not a space; 0 before the first.
    last: u8,
    /// The spaces since the line began, if it has nothing else yet.
    indent: Option<usize>,
    /// The indentation of the item itself.
    item_indent: usize,
}

impl<R: Read> Splitter<R> {
    /// Reads the next item, or the end, of the array that is open or that starts the next line.
    /// Returns false if there is no such array.
    pub(crate) fn item(&mut self) -> io::Result<bool> {
        if self.format != Format::Items || self.has_ended || !self.unread.is_empty() {
            return Ok(false);
        }
        let Some(Array { line, items }) = self.array.take() else { return self.open_array() };
        let is_gap = |byte: u8| byte.is_ascii_whitespace() || byte == b',';
        let mut indent = 0;
        let measure = |gap: &[u8]| {
            gap.iter().for_each(|byte| indent = if *byte == b'\n' { 0 } else { indent + 1 });
        };
        match self.read_while(is_gap, measure)? {
            Some(b']') => self.input.consume(1),
            None => self.piece.refuse((self.lines_read + 1).into(), unclosed(line)),
            Some(_) => {
                let item = items + 1;
                let start = Start { line: self.lines_read + 1, item: Some(item) };
                match self.read_item(start.line, indent)? {
                    Some(Ok(text)) => self.piece.accept_values(start, &[text.trim_end()]),
                    Some(Err(problem)) => self.piece.refuse(start, problem),
                    None => {
                        let entry = "payload_invalid-unclosed_item";
                        let cut = problem!(entry, at_line = start.line, item = item);
                        self.piece.refuse(start, cut.with("last_line", self.lines_read + 1));
                        return Ok(true);
                    }
                }
                self.array = Some(Array { line, items: item });
            }
        }
        Ok(true)
    }

    fn open_array(&mut self) -> io::Result<bool> {
        let mut indent = Vec::new();
        let mut remaining = self.limit;
        let is_indent = |byte| {
            remaining = remaining.saturating_sub(1);
            remaining > 0 && (matches!(byte, b' ' | b'\t') || BYTE_ORDER_MARK.contains(&byte))
        };
        let first = self.read_while(is_indent, |bytes| indent.extend_from_slice(bytes))?;
        if first == Some(b'[') {
            self.input.consume(1);
            self.array = Some(Array { line: self.lines_read + 1, items: 0 });
            self.is_table.get_or_insert(false);
        } else {
            self.indent = indent;
        }
        Ok(self.array.is_some())
    }

    /// Returns `None` if the input ends inside the item.
    fn read_item(
        &mut self,
        line: u64,
        item_indent: usize,
    ) -> io::Result<Option<Result<String, Problem>>> {
        let mut item = Item { item_indent, ..Item::default() };
        let mut bytes = Vec::new();
        let limit = self.limit;
        let keep = |part: &[u8]| {
            let free = (limit + 1).saturating_sub(bytes.len());
            bytes.extend_from_slice(&part[..part.len().min(free)]);
        };
        if self.read_while(|byte| item.takes(byte), keep)?.is_none() && !item.is_closed() {
            return Ok(None);
        }
        if bytes.len() > limit {
            return Ok(Some(Err(self.too_long().with("last_line", self.lines_read + 1))));
        }
        let check = |text: String| match values(&text) {
            Ok(_) => Ok(text),
            Err(error) => Err(syntax(line, &text, &error).with("last_line", self.lines_read + 1)),
        };
        Ok(Some(decode(bytes).and_then(check)))
    }

    /// Reads while `takes` returns true, and returns the byte that it stopped at.
    fn read_while(
        &mut self,
        mut takes: impl FnMut(u8) -> bool,
        mut keep: impl FnMut(&[u8]),
    ) -> io::Result<Option<u8>> {
        loop {
            let buffer = self.input.fill_buf()?;
            let count = buffer.iter().position(|byte| !takes(*byte)).unwrap_or(buffer.len());
            let taken = &buffer[..count];
            let next = buffer.get(count).copied();
            keep(taken);
            self.lines_read += memchr::memchr_iter(b'\n', taken).count() as u64;
            self.input.consume(count);
            if next.is_some() || count == 0 {
                return Ok(next);
            }
        }
    }
}

impl Item {
    /// Whether the byte is part of the item. The first byte always is.
    fn takes(&mut self, byte: u8) -> bool {
        if self.is_quoted {
            // No string spans lines, so one that reaches the end of its line was cut off there.
            self.is_quoted = byte != b'\n' && (self.is_escaped || byte != b'"');
            self.is_escaped = !self.is_escaped && byte == b'\\';
            self.indent = (byte == b'\n').then_some(0);
            return true;
        }
        if self.last != 0 && self.ends_before(byte) {
            return false;
        }
        match byte {
            b'"' => self.is_quoted = true,
            b'{' | b'[' if self.closers.len() == MAX_DEPTH => self.deeper += 1,
            b'{' => self.closers.push(b'}'),
            b'[' => self.closers.push(b']'),
            b'}' | b']' if self.deeper > 0 => self.deeper -= 1,
            // Closes the matching bracket, and any bracket inside it that was left open.
            b'}' | b']' => {
                let matching = self.closers.iter().rposition(|closer| *closer == byte);
                self.closers.truncate(matching.unwrap_or(self.closers.len()));
            }
            _ => {}
        }
        match byte {
            b'\n' => self.indent = Some(0),
            _ if byte.is_ascii_whitespace() => self.indent = self.indent.map(|spaces| spaces + 1),
            _ => (self.last, self.indent) = (byte.max(1), None),
        }
        true
    }

    fn ends_before(&self, byte: u8) -> bool {
        let Some(innermost) = self.closers.last() else {
            return self.is_closed() || b",]\n".contains(&byte);
        };
        match byte {
            // An object that is indented like an item, and cannot be nested here, is the next item.
            b'{' => {
                let can_nest = if *innermost == b'}' {
                    self.last == b':'
                } else {
                    self.item_indent == 0 || b"[,".contains(&self.last)
                };
                !can_nest && self.indent.is_some_and(|spaces| spaces <= self.item_indent)
            }
            b']' => {
                self.deeper == 0
                    && !self.closers.contains(&b']')
                    && self.indent.is_some_and(|spaces| spaces < self.item_indent.max(1))
            }
            _ => false,
        }
    }

    fn is_closed(&self) -> bool {
        self.closers.is_empty() && matches!(self.last, b'}' | b']')
    }
}

fn unclosed(line: u64) -> Problem {
    problem!("payload_invalid-unclosed", at_line = line)
}
