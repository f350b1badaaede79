//! The clock that interrupts running guests. It stands still while there are none.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

/// How often a running guest is interrupted, to count its time and let other tasks run.
pub(crate) const TICK: Duration = Duration::from_millis(5);

/// How often a clock that stands still looks whether its engine has gone.
const REST: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Clock {
    thread: Thread,
    calls: Arc<AtomicUsize>,
}

/// Keeps the clock going until it is dropped.
pub(crate) struct Ticking(Arc<AtomicUsize>);

impl Clock {
    pub(crate) fn new(engine: &Engine) -> io::Result<Self> {
        let engine = engine.weak();
        let calls = Arc::new(AtomicUsize::new(0));
        let running = calls.clone();
        let thread = thread::Builder::new().name("eclusa-clock".into()).spawn(move || {
            while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                if running.load(Ordering::SeqCst) == 0 {
                    thread::park_timeout(REST);
                }
                thread::sleep(TICK);
            }
        })?;
        Ok(Self { thread: thread.thread().clone(), calls })
    }

    pub(crate) fn start(&self) -> Ticking {
        if self.calls.fetch_add(1, Ordering::SeqCst) == 0 {
            self.thread.unpark();
        }
        Ticking(self.calls.clone())
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
