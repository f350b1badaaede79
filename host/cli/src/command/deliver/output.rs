//! Prints the results of a delivery as they arrive, in flat memory: one on each line or, for JSON,
//! in arrays within the object of the totals.

use std::fmt::Display;
use std::io::{self, BufWriter, Seek, Stdout, Write};

use eclusa::Report;
use serde::Serialize;
use serde_json::value::RawValue;
use tempfile::SpooledTempFile;

/// The steps stay in memory up to this many bytes, and then go to a temporary file.
const SPOOL_BYTES: usize = 1 << 20;

pub(super) struct Output {
    is_json: bool,
    items: List<Stdout>,
    /// In JSON the steps follow the items, so they wait here.
    steps: List<SpooledTempFile>,
    /// A closed output does not stop the delivery. It is reported at the end.
    written: io::Result<()>,
}

/// A field of a JSON object, which is left out if its array is empty.
struct List<W: Write> {
    out: BufWriter<W>,
    key: &'static str,
    is_open: bool,
}

/// What one transformer gave for one message.
#[derive(Serialize)]
struct Step<'a> {
    line: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<u64>,
    step: usize,
    plugin: &'a str,
    payloads: &'a [Box<RawValue>],
}

impl Output {
    /// `key` names the array of items in JSON.
    pub(super) fn new(is_json: bool, key: &'static str) -> Self {
        let steps = List::new(SpooledTempFile::new(SPOOL_BYTES), "steps");
        Self { is_json, items: List::new(io::stdout(), key), steps, written: Ok(()) }
    }

    /// Adds a write or a receipt, which is JSON text.
    pub(super) fn item(&mut self, item: &str) {
        let written = match self.is_json {
            true => self.items.push("{", item),
            false => writeln!(self.items.out, "{item}"),
        };
        self.note(written);
    }

    pub(super) fn steps(&mut self, report: &Report) {
        for (step, output) in (1..).zip(report.steps) {
            let (plugin, payloads) = (&output.plugin, &output.payloads);
            let step = Step { line: report.line, item: report.item, step, plugin, payloads };
            let written = match self.is_json {
                true => serde_json::to_string(&step)
                    .map_err(io::Error::from)
                    .and_then(|step| self.steps.push("", &step)),
                false => step.write_lines(&mut self.items.out),
            };
            self.note(written);
        }
    }

    fn note(&mut self, written: io::Result<()>) {
        if written.is_err() {
            self.written = written;
        }
    }

    /// `summary` is a line of text, or the totals as a JSON object.
    pub(super) fn finish(mut self, summary: &str) -> io::Result<()> {
        let out = &mut self.items.out;
        match summary.strip_prefix('{').filter(|_| self.is_json) {
            None => writeln!(out, "{summary}")?,
            Some(totals) => {
                write!(out, "{}", if self.items.is_open { "]," } else { "{" })?;
                if self.steps.is_open {
                    let mut steps = self.steps.out.into_inner()?;
                    steps.rewind()?;
                    io::copy(&mut steps, out)?;
                    write!(out, "],")?;
                }
                writeln!(out, "{totals}")?;
            }
        }
        out.flush().and(self.written)
    }
}

impl<W: Write> List<W> {
    fn new(out: W, key: &'static str) -> Self {
        Self { out: BufWriter::with_capacity(64 << 10, out), key, is_open: false }
    }

    /// `opening` goes before the field's key.
    fn push(&mut self, opening: &str, item: &str) -> io::Result<()> {
        match std::mem::replace(&mut self.is_open, true) {
            false => write!(self.out, r#"{opening}"{}":[{item}"#, self.key),
            true => write!(self.out, ",{item}"),
        }
    }
}

impl Step<'_> {
    fn write_lines(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { line, step, plugin, .. } = self;
        let item = self.item.map(|item| format!(", item {item}")).unwrap_or_default();
        let mut write =
            |gave: &dyn Display| writeln!(out, "line {line}{item}, step {step} ({plugin}): {gave}");
        match self.payloads {
            [] => write(&"nothing"),
            payloads => payloads.iter().try_for_each(|payload| write(payload)),
        }
    }
}
