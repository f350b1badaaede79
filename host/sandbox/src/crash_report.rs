//! Finds a Python traceback or a Rust panic in a guest's standard error, to explain its trap.
//!
//! Any other output goes only to the log and never into a problem, because it may contain a payload.

use eclusa_core::excerpt;
use memchr::memmem;

const TRACEBACK: &str = "Traceback (most recent call last)";
const PANIC: &str = "panicked at";

/// How much is kept from the start of a report. The frames of a traceback come before its exception.
const MAX_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct CrashReport(Vec<u8>);

impl CrashReport {
    /// The last traceback counts. Python's runtime panics after it, which says nothing more.
    pub(crate) fn read(&mut self, bytes: &[u8]) {
        let start = match memmem::rfind(bytes, TRACEBACK.as_bytes()) {
            Some(start) => Some(start).inspect(|_| self.0.clear()),
            None if self.0.is_empty() => memmem::find(bytes, PANIC.as_bytes()),
            None => Some(0),
        };
        let room = MAX_BYTES - self.0.len();
        self.0.extend(bytes[start.unwrap_or(bytes.len())..].iter().take(room));
    }

    /// One line with the place and the start of the text. It is empty if there was no report.
    pub(crate) fn summary(&self) -> String {
        let text = String::from_utf8_lossy(&self.0);
        if !text.starts_with(TRACEBACK) {
            let is_useful = |line: &&str| !line.is_empty() && !line.contains("RUST_BACKTRACE");
            return excerpt(
                &Vec::from_iter(text.lines().map(str::trim).filter(is_useful)).join(" "),
            );
        }
        let is_frame = |line: &&str| line.starts_with(' ');
        let frames = text.lines().skip(1).take_while(is_frame);
        let place = frames.filter_map(|line| line.strip_prefix("  File ")).last();
        let exception = text.lines().skip(1).find(|line| !is_frame(line));
        format!("{} at {}", excerpt(exception.unwrap_or_default()), excerpt(place.unwrap_or("?")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(writes: &[&str]) -> String {
        let mut report = CrashReport::default();
        writes.iter().for_each(|text| report.read(text.as_bytes()));
        report.summary()
    }

    #[test]
    fn a_long_text_leaves_the_type_its_start_and_the_line() {
        let long = format!("no tag in {}\n", "1, ".repeat(20_000));
        let python = summary(&[
            "a payload\nTraceback (most recent call last):\n",
            "  File \"/0/app.py\", line 3, in transform\n    split()\n",
            "  File \"/0/app.py\", line 9, in split\nValueError: ",
            &long,
            "thread panicked at runtime/src/lib.rs:1:1:\n",
        ]);
        assert!(python.starts_with("ValueError: no tag in 1, "), "{python}");
        assert!(python.ends_with("… at \"/0/app.py\", line 9, in split"), "{python}");
        let rust = summary(&["a payload\nthread panicked at src/lib.rs:7:5:\n", &long]);
        assert!(rust.starts_with("panicked at src/lib.rs:7:5: no tag in 1, "), "{rust}");
        assert_eq!(summary(&["a payload\n"]), "");
    }
}
