//! The state of one call to a guest, and how its result is interpreted.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::ready;
use std::time::Instant;

use eclusa_config::Limits;
use eclusa_core::{Catalogue, Code, Problem, Result, Text, excerpt, problem};
use futures_util::future::BoxFuture;
use prometheus_client::metrics::counter::Counter;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;
use tokio_util::sync::PollSemaphore;
use wasmtime::component::{Resource, ResourceTable};
use wasmtime::{Store, Trap, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::clock::ClockGuard;
use crate::failure_cause::{CallError, FailureCause, Interruption, is_out_of_resources};
use crate::log::Log;
use crate::lookup::Lookups;
use crate::meter::{Meter, Waits};
use crate::state::StepState;
use crate::validation::INTENDED;
use crate::{Guest, wit};

/// The handle limit. A garbage-collected guest keeps the handle of every cursor that it has read.
const MAX_HANDLES: usize = 16 << 10;

/// The most random bytes in one request, which the host allocates before the guest does.
const RANDOM_BYTES: u64 = 1 << 20;

/// The most bytes of details in a guest's problem, which the store may keep for every message.
const MAX_DETAILS_BYTES: usize = 8 << 10;

/// The detail that tells clients that a call was aborted. The host never relies on it.
pub(crate) const TRAPPED: &str = "trapped";

/// How Python fails on a module that was not in memory when the plugin's build ended.
const NOT_IMPORTED: [&str; 3] =
    ["ModuleNotFoundError:", "ImportError:", "LookupError: unknown encoding"];

/// On whose behalf a guest is called.
#[derive(Clone)]
pub struct Caller {
    /// `application/job`.
    pub job: String,
    /// `name@version`.
    pub plugin: String,
    pub catalogue: Arc<Catalogue>,
    pub limits: Limits,
    /// A guest holds one permit while it runs, and none while it waits.
    pub cores: Arc<Semaphore>,
    pub usage: Usage,
}

#[derive(Clone, Default)]
pub struct Usage {
    pub calls: Counter,
    pub seconds: Counter<f64>,
    pub traps: Counter,
    /// The peak memory of any guest, in bytes.
    pub memory: Arc<AtomicUsize>,
}

pub(crate) struct Call {
    pub(crate) caller: Arc<Caller>,
    pub(crate) table: ResourceTable,
    pub(crate) meter: Meter,
    pub(crate) log: Log,
    pub(crate) lookups: Option<Lookups>,
    /// The index of a collector's `Run` in `table`.
    pub(crate) run: Option<u32>,
    /// The state of a transformer that has one.
    pub(crate) step_state: Option<StepState>,
    /// What `call-time` gives.
    pub(crate) now: i64,
    deadline: Instant,
    wasi: WasiCtx,
    /// The last problem that the host gave to the guest, which usually returns it unchanged.
    last_problem: Option<Problem>,
    /// Whether a server request failed. If so, a failure of the call is not the guest's fault.
    server_failed: bool,
    _clock: ClockGuard,
}

pub(crate) struct Timer {
    deadline: Instant,
    waits: Waits,
}

/// A trap, or else a value or a problem. Both the guest and the host answer in this form.
pub(crate) type Answer<T> = wasmtime::Result<Result<T, wit::types::Problem>>;

impl Caller {
    /// Bounds a call's wall time, and counts the time that it spends running rather than waiting.
    ///
    /// Wasmtime's futures are deeply nested. Unboxed, they would take most of the compiler's
    /// recursion limit in every program that awaits the host.
    pub(crate) async fn watch<T>(
        &self,
        Timer { deadline, waits }: Timer,
        mut call: BoxFuture<'_, Answer<T>>,
    ) -> Answer<T> {
        let mut cores = PollSemaphore::new(self.cores.clone());
        let mut queued = None;
        let timed = poll_fn(|context| {
            queued.get_or_insert_with(|| waits.begin());
            let _core = ready!(cores.poll_acquire(context));
            queued = None;
            let started = Instant::now();
            let polled = call.as_mut().poll(context);
            self.usage.seconds.inc_by(started.elapsed().as_secs_f64());
            polled
        });
        let timed = tokio::time::timeout_at(deadline.into(), timed).await;
        timed.unwrap_or_else(|_| Err(Interruption::WallTime.into()))
    }
}

impl Call {
    pub(crate) fn store(guest: &Guest, caller: &Arc<Caller>) -> Store<Self> {
        let limits = caller.limits;
        let log = Log::new(caller);
        caller.usage.calls.inc();
        let mut wasi = WasiCtx::builder();
        wasi.stdout(log.clone()).stderr(log.standard_error()).max_random_size(RANDOM_BYTES);
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES + limits.cursors);

        let call = Self {
            caller: caller.clone(),
            table,
            meter: Meter::new(limits, caller.usage.memory.clone()),
            lookups: None,
            run: None,
            step_state: None,
            now: bson::DateTime::now().timestamp_millis(),
            deadline: Instant::now() + limits.wall_time,
            log,
            wasi: wasi.build(),
            last_problem: None,
            server_failed: false,
            _clock: guest.clock.start(),
        };
        let mut store = Store::new(guest.prepared.engine(), call);
        store.limiter_async(|call| &mut call.meter);
        // Limits the bytes that the host copies from the guest for one import or return value.
        store.set_hostcall_fuel(limits.memory.min(2 * limits.message.max(64 << 20)));
        store.set_max_component_handles(MAX_HANDLES + limits.cursors);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().meter.tick()?;
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store
    }

    pub(crate) fn timer(&self) -> Timer {
        Timer { deadline: self.deadline, waits: self.meter.waits.clone() }
    }

    pub(crate) fn finish<T>(&self, result: Answer<T>) -> Result<T, CallError> {
        let output = self.log.finish();
        let CallError { failure_cause, mut problem } = match result {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(problem)) => self.answered(problem),
            Err(trap) => self.trapped(&trap, output),
        };
        if matches!(failure_cause, FailureCause::Trapped | FailureCause::OverLimit) {
            self.caller.usage.traps.inc();
            problem = problem.with("plugin", self.caller.plugin.as_str()).with(TRAPPED, true);
        }
        let failure_cause = if self.server_failed { FailureCause::Waiting } else { failure_cause };
        Err(CallError { failure_cause, problem })
    }

    /// A language that catches its own crashes reports one as `plugin_trapped`.
    fn answered(&self, problem: wit::types::Problem) -> CallError {
        match problem.code.as_str() {
            "plugin_trapped" => self.crashed(excerpt(&problem.message)),
            _ => CallError { failure_cause: FailureCause::Answered, problem: self.lift(problem) },
        }
    }

    /// Classifies a trap. `output` is the guest's own report of its crash.
    fn trapped(&self, trap: &wasmtime::Error, output: String) -> CallError {
        let cause = trap.root_cause().to_string();
        if let Some(interruption) = trap.downcast_ref() {
            return self.interrupted(interruption);
        }
        match (trap.downcast_ref::<Problem>(), trap.downcast_ref::<Trap>()) {
            (Some(problem), _) => CallError::refused(problem.clone()),
            (_, Some(Trap::StackOverflow)) => CallError::refused(problem!("limit_exceeded-stack")),
            _ if is_out_of_resources(trap) => {
                CallError::starved(problem!("host_starved", cause = cause))
            }
            _ if cause.contains("fuel") => CallError::refused(problem!("limit_exceeded-transfer")),
            _ if output.is_empty() => self.crashed(excerpt(&cause)),
            // A panic prints its message and its location just before it traps.
            _ => self.crashed(output),
        }
    }

    fn interrupted(&self, interruption: &Interruption) -> CallError {
        let wall_time = self.caller.limits.wall_time;
        let limit = format!("{wall_time:?}");
        match interruption {
            Interruption::Abandoned => problem!("internal", cause = interruption).into(),
            Interruption::LookupFailed(problem) => problem.clone().into(),
            Interruption::WallTime if self.meter.is_starved => {
                CallError::starved(problem!("host_starved-budget"))
            }
            Interruption::WallTime if self.meter.waits.total() > wall_time / 2 => {
                problem!("limit_exceeded-waiting", limit = limit).into()
            }
            Interruption::WallTime => {
                CallError::refused(problem!("limit_exceeded-wall_time", limit = limit))
            }
        }
    }

    fn crashed(&self, cause: String) -> CallError {
        let is_import = NOT_IMPORTED.iter().any(|start| cause.starts_with(start));
        let entry = if is_import { "plugin_trapped-import" } else { "plugin_trapped" };
        CallError::refused(problem!(entry, plugin = self.caller.plugin, cause = cause))
    }

    /// Converts a host failure to the guest's problem type, and remembers it.
    pub(crate) fn lower<T>(&mut self, result: Result<T>) -> Result<T, wit::types::Problem> {
        result.map_err(|problem| lowered(self.last_problem.insert(problem)))
    }

    /// Like [`lower`](Self::lower), for a problem in the data source, which is no plugin's fault.
    pub(crate) fn lower_source_problem(&mut self, problem: Problem) -> wit::types::Problem {
        lowered(self.last_problem.insert(problem.with(INTENDED, true)))
    }

    /// Like [`lower`](Self::lower), for the result of a server request.
    pub(crate) fn lower_reply<T>(&mut self, result: Result<T>) -> Result<T, wit::types::Problem> {
        let is_query_fault =
            |problem: &Problem| matches!(problem.kind(), Code::QueryRefused | Code::IndexNeeded);
        self.server_failed |= result.as_ref().is_err_and(|problem| !is_query_fault(problem));
        self.lower(result)
    }

    /// Converts a guest's problem to the host's type, with texts in every language.
    pub(crate) fn lift(&self, problem: wit::types::Problem) -> Problem {
        let wit::types::Problem { code, message, hint, field, details } = problem;
        let is_same = |last_problem: &&Problem| {
            last_problem.code() == code && last_problem.message(Default::default()) == message
        };
        let lifted = self.last_problem.as_ref().filter(is_same).cloned().unwrap_or_else(|| {
            let is_name = (1..=64).contains(&code.len())
                && code.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            let details = Some(details).filter(|details| details.len() <= MAX_DETAILS_BYTES);
            let mut details: Map<String, Value> =
                details.and_then(|details| serde_json::from_str(&details).ok()).unwrap_or_default();
            details.shift_remove(TRAPPED);
            let message = excerpt(if message.is_empty() { &code } else { &message });
            let fallback = Text { message, hint: hint.as_deref().map(excerpt) };
            let code = if is_name { &code } else { "plugin_failed" };
            Problem::from_catalogue(&self.caller.catalogue, code, details, &fallback)
        });
        lifted.under(&excerpt(&field.unwrap_or_default()))
    }
}

fn lowered(problem: &Problem) -> wit::types::Problem {
    let english = Default::default();
    wit::types::Problem {
        code: problem.code().to_owned(),
        message: problem.message(english).to_owned(),
        hint: problem.hint(english).map(Into::into),
        field: None,
        details: Value::from(problem.details().clone()).to_string(),
    }
}

pub(crate) fn lend<T: 'static>(owned: &Resource<T>) -> Resource<T> {
    Resource::new_borrow(owned.rep())
}

impl WasiView for Call {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl wit::types::Host for Call {}
impl wit::mongodb::Host for Call {}
