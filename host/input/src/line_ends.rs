//! Converts every line ending to a line feed.

use std::io::{self, Read};

pub(crate) struct LineEnds<R> {
    input: R,
    is_after_return: bool,
}

impl<R> LineEnds<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, is_after_return: false }
    }
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        if count == 0 || !self.is_after_return && memchr::memchr(b'\r', &buffer[..count]).is_none()
        {
            return Ok(count);
        }
        let mut kept = 0;
        for at in 0..count {
            let byte = buffer[at];
            buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
            kept += usize::from(byte != b'\n' || !self.is_after_return);
            self.is_after_return = byte == b'\r';
        }
        // Returning 0 would signal the end of the input.
        if kept == 0 { self.read(buffer) } else { Ok(kept) }
    }
}
