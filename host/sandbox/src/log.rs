//! A guest's log and standard streams. Past the limit, output is dropped and counted.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::Caller;
use crate::wit::runtime::Level;

/// How many bytes to keep from the end of a crash report, to explain the trap.
const TAIL_BYTES: usize = 600;

/// The start of a Python traceback and of a Rust panic. Any other output goes only to the log and
/// never into a problem, because it may contain a payload.
const TRACEBACK: &[u8] = b"Traceback (most recent call last)";
const PANIC: &[u8] = b"panicked at";

/// The bytes charged for each line besides its text, so that empty lines are limited too.
const LINE_COST: usize = 64;

#[derive(Clone)]
pub(crate) struct Log {
    state: Arc<Mutex<State>>,
    is_standard_error: bool,
}

struct State {
    caller: Arc<Caller>,
    remaining: usize,
    dropped: usize,
    /// Standard output and error, which are logged when the call ends.
    printed: Vec<u8>,
    tail: Vec<u8>,
}

impl Log {
    pub(crate) fn new(caller: &Arc<Caller>) -> Self {
        let (caller, remaining) = (caller.clone(), caller.limits.log);
        let state = State { caller, remaining, dropped: 0, printed: vec![], tail: vec![] };
        Self { state: Arc::new(Mutex::new(state)), is_standard_error: false }
    }

    pub(crate) fn standard_error(&self) -> Self {
        Self { is_standard_error: true, ..self.clone() }
    }

    pub(crate) fn line(&self, level: Level, text: &str) {
        let mut state = self.state.lock();
        if state.try_charge(text.len() + LINE_COST) {
            state.write(level, text);
        }
    }

    fn print(&self, bytes: &[u8]) {
        let mut state = self.state.lock();
        if state.try_charge(bytes.len()) {
            state.printed.extend_from_slice(bytes);
        }
        if !self.is_standard_error {
            return;
        }
        let start = match memchr::memmem::rfind(bytes, TRACEBACK) {
            Some(start) => Some(start).inspect(|_| state.tail.clear()),
            None if state.tail.is_empty() => memchr::memmem::find(bytes, PANIC),
            None => Some(0),
        };
        let Some(start) = start else { return };
        state.tail.extend_from_slice(&bytes[start.max(bytes.len().saturating_sub(TAIL_BYTES))..]);
        let excess = state.tail.len().saturating_sub(TAIL_BYTES);
        state.tail.drain(..excess);
    }

    /// Logs the buffered output, and returns the end of any crash report as one line.
    pub(crate) fn finish(&self) -> String {
        let state = self.state.lock();
        if !state.printed.is_empty() {
            state.write(Level::Info, String::from_utf8_lossy(&state.printed).trim());
        }
        if state.dropped > 0 {
            let Caller { job, plugin, .. } = &*state.caller;
            tracing::warn!(
                job,
                plugin,
                bytes = state.dropped,
                "the plugin's log passed its limit; the rest was dropped"
            );
        }
        let tail = String::from_utf8_lossy(&state.tail);
        let is_useful = |line: &&str| !line.is_empty() && !line.contains("RUST_BACKTRACE");
        Vec::from_iter(tail.lines().map(str::trim).filter(is_useful)).join(" ")
    }
}

impl State {
    fn try_charge(&mut self, bytes: usize) -> bool {
        let fits = bytes <= self.remaining;
        if fits {
            self.remaining -= bytes;
        } else {
            self.dropped += bytes;
        }
        fits
    }

    /// The text is a field and not the message, so a subscriber escapes it.
    fn write(&self, level: Level, text: &str) {
        let Caller { job, plugin, .. } = &*self.caller;
        match level {
            Level::Debug => tracing::debug!(target: "eclusa::guest", job, plugin, text),
            Level::Info => tracing::info!(target: "eclusa::guest", job, plugin, text),
            Level::Warn => tracing::warn!(target: "eclusa::guest", job, plugin, text),
            Level::Error => tracing::error!(target: "eclusa::guest", job, plugin, text),
        }
    }
}

impl IsTerminal for Log {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Log {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Log {
    async fn ready(&mut self) {}
}

impl OutputStream for Log {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.print(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 << 10)
    }
}

impl AsyncWrite for Log {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.print(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
