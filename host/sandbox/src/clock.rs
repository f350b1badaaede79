//! The clock that interrupts running guests. It pauses while no guest is running.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

/// How often a running guest is interrupted, to count its time and let other tasks run.
pub(crate) const TICK: Duration = Duration::from_millis(5);

/// How often the paused clock checks whether its engine has been dropped.
const IDLE_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Clock {
    thread: Thread,
    calls: Arc<AtomicUsize>,
}

pub(crate) struct ClockGuard(Arc<AtomicUsize>);

impl Clock {
    pub(crate) fn new(engine: &Engine) -> io::Result<Self> {
        let engine = engine.weak();
        let calls = Arc::new(AtomicUsize::new(0));
        let running = calls.clone();
        let thread = thread::Builder::new().name("eclusa-clock".into()).spawn(move || {
            while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                if running.load(Ordering::SeqCst) == 0 {
                    thread::park_timeout(IDLE_CHECK);
                }
                thread::sleep(TICK);
            }
        })?;
        Ok(Self { thread: thread.thread().clone(), calls })
    }

    pub(crate) fn start(&self) -> ClockGuard {
        if self.calls.fetch_add(1, Ordering::SeqCst) == 0 {
            self.thread.unpark();
        }
        ClockGuard(self.calls.clone())
    }
}

impl Drop for ClockGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
