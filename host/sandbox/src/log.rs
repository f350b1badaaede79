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
use crate::crash_report::CrashReport;
use crate::wit::runtime::Level;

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
    report: CrashReport,
}

impl Log {
    pub(crate) fn new(caller: &Arc<Caller>) -> Self {
        let (caller, remaining) = (caller.clone(), caller.limits.log);
        let report = CrashReport::default();
        let state = State { caller, remaining, dropped: 0, printed: vec![], report };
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
        if self.is_standard_error {
            state.report.read(bytes);
        }
    }

    /// Logs the buffered output, and returns any crash report as one line.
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
        state.report.summary()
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
