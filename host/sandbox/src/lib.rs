//! Compiles and loads plugins, and runs them as WebAssembly guests.
//!
//! Each call gets a fresh instance, within its application's limits. The guard checks every query
//! and write. Only the host decides who is at fault for a failure.
//!
//! This crate may not use the store or send writes: it passes a guest's output up to `engine`.

mod call;
mod change_stream;
mod clock;
mod crash_report;
mod cursor;
mod date;
mod extended_json;
mod failure_cause;
mod log;
mod lookup;
mod meter;
pub mod plugin;
mod post_collect;
mod reader;
mod run;
mod state;
mod validation;
mod writer;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

pub use call::{Caller, Usage};
use eclusa_core::keyed_state::StateChange;
use eclusa_core::message::{Items, Lines};
use eclusa_core::{Result, Role, budget, excerpt, problem};
pub use failure_cause::{CallError, FailureCause};
use futures_util::FutureExt;
pub use lookup::Lookups;
pub use reader::{Marking, MockData, Queries, Reader, Source};
pub use run::{Checkpoint, Commit, Emitted, Event, Forms, Rereading, Run, Sources};
pub use state::StateReader;
pub use validation::{Capability, ParameterType, Search, Severity, Validation, is_intended};
use wasmtime::component::{Component, HasSelf, Instance, InstancePre, Linker};
use wasmtime::{Config, Engine, Store};
pub use writer::{Origin, Writer, Writes};

use self::bindings::exports::eclusa::connector::{
    collector, delivery, plugin as manifest, transformer,
};
use self::call::Call;
use self::clock::Clock;
use self::state::StepState;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "connector-plugin",
        imports: { default: async | trappable },
        exports: { default: async },
        with: {
            "eclusa:connector/mongodb.reader": super::reader::Reader,
            "eclusa:connector/mongodb.cursor": super::cursor::Cursor,
            "eclusa:connector/mongodb.change-stream": super::change_stream::ChangeStream,
            "eclusa:connector/mongodb.writer": super::writer::Writer,
            "eclusa:connector/runtime.run": super::run::Run,
        },
    });
}
use bindings::eclusa::connector as wit;

/// The host's approximate overhead in bytes for each payload of a transformer.
const PAYLOAD_COST: usize = 256;

/// The delays between attempts to instantiate when memory is short. Other calls end meanwhile.
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(250), Duration::from_secs(1)];

pub(crate) struct Sandbox {
    linker: Linker<Call>,
    clock: Clock,
}

/// A component that is linked and ready to be instantiated.
pub struct Guest {
    prepared: InstancePre<Call>,
    clock: Clock,
    plugin: manifest::GuestIndices,
    collector: Option<collector::GuestIndices>,
    delivery: Option<delivery::GuestIndices>,
    transformer: Option<transformer::GuestIndices>,
}

/// What a transformer's call may use besides its messages.
pub struct TransformerAccess {
    pub lookups: Lookups,
    pub now: i64,
    /// Only a transformer with the trait `stateful` gets one.
    pub state: Option<StateReader>,
}

pub struct Transformed {
    /// The payloads or the problem of each message.
    pub outcomes: Vec<Result<Lines>>,
    pub change: StateChange,
}

impl Sandbox {
    pub(crate) fn new() -> Result<Self> {
        let build = || {
            let engine = engine()?;
            let mut linker = Linker::new(&engine);
            wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
            bindings::ConnectorPlugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |call| call)?;
            wasmtime::Result::<_>::Ok(Self { linker, clock: Clock::new(&engine)? })
        };
        build().map_err(|error| problem!("internal", cause = format!("{error:#}")))
    }

    pub(crate) fn engine(&self) -> &Engine {
        self.linker.engine()
    }

    /// Differs between engines that cannot run each other's compiled code.
    pub(crate) fn compatibility(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.engine().precompile_compatibility_hash().hash(&mut hasher);
        hasher.finish()
    }

    pub(crate) fn link(&self, component: &Component) -> Result<Guest> {
        let kind = component.component_type();
        let exports: Vec<_> = kind.exports(self.engine()).map(|(name, _)| name).collect();
        let exports_a = |name: &str| {
            exports.iter().any(|export| export.starts_with(&format!("eclusa:connector/{name}@1.")))
        };
        if !exports_a("plugin") {
            let entry = match exports.iter().any(|export| export.starts_with("eclusa:connector/")) {
                // The plugin has another major version of the interface.
                true => "plugin_incompatible-version",
                false => "plugin_invalid-exports",
            };
            return Err(problem!(entry, found = excerpt(&exports.join(", "))));
        }
        let link = || {
            let prepared = self.linker.instantiate_pre(component)?;
            let collector = exports_a("collector").then(|| collector::GuestIndices::new(&prepared));
            let delivery = exports_a("delivery").then(|| delivery::GuestIndices::new(&prepared));
            let transformer =
                exports_a("transformer").then(|| transformer::GuestIndices::new(&prepared));
            wasmtime::Result::<_>::Ok(Guest {
                plugin: manifest::GuestIndices::new(&prepared)?,
                collector: collector.transpose()?,
                delivery: delivery.transpose()?,
                transformer: transformer.transpose()?,
                prepared,
                clock: self.clock.clone(),
            })
        };
        link().map_err(|error| {
            problem!("plugin_incompatible-interface", cause = excerpt(&format!("{error:#}")))
        })
    }
}

impl Guest {
    pub fn has(&self, role: Role) -> bool {
        match role {
            Role::Collector => self.collector.is_some(),
            Role::Delivery => self.delivery.is_some(),
            _ => self.transformer.is_some(),
        }
    }

    async fn start(&self, caller: &Arc<Caller>) -> Result<(Store<Call>, Instance), CallError> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let mut store = Call::store(self, caller);
            let timer = store.data().timer();
            let start = async { self.prepared.instantiate_async(&mut store).await.map(Ok) };
            let started = match caller.watch(timer, start.boxed()).await {
                Ok(Ok(instance)) => Ok(instance),
                result => store.data().finish(result),
            };
            match (started, delays.next()) {
                (Err(failed), Some(delay)) if failed.failure_cause == FailureCause::Starved => {
                    drop(store);
                    tokio::time::sleep(delay).await;
                }
                (started, _) => return started.map(|instance| (store, instance)),
            }
        }
    }

    pub(crate) async fn describe(&self, caller: &Arc<Caller>) -> Result<String> {
        let (mut store, instance) = budget::outside(self.start(caller)).await?;
        let timer = store.data().timer();
        let call = async {
            self.plugin.load(&mut store, &instance)?.call_describe(&mut store).await.map(Ok)
        };
        let result = caller.watch(timer, call.boxed()).await;
        Ok(store.data().finish(result)?)
    }

    pub async fn validate(
        &self,
        caller: &Arc<Caller>,
        role: Role,
        job: &String,
    ) -> Result<Validation> {
        // Skip the budget: the call is short, and its caller may hold a lease that others await.
        let (mut store, instance) = budget::outside(self.start(caller)).await?;
        let timer = store.data().timer();
        let call = async {
            match role {
                Role::Collector => {
                    let guest = exported(&self.collector)?.load(&mut store, &instance)?;
                    guest.call_validate(&mut store, job).await
                }
                Role::Delivery => {
                    let guest = exported(&self.delivery)?.load(&mut store, &instance)?;
                    guest.call_validate(&mut store, job).await
                }
                _ => {
                    let guest = exported(&self.transformer)?.load(&mut store, &instance)?;
                    guest.call_validate(&mut store, job).await
                }
            }
        };
        let result = caller.watch(timer, call.boxed()).await;
        Validation::lift(store.data(), store.data().finish(result)?)
    }

    /// Runs a collector. All that it emits and commits goes to the events of `run`.
    pub async fn collect(
        &self,
        caller: &Arc<Caller>,
        job: &String,
        reader: Reader,
        mut run: Run,
    ) -> Result<(), CallError> {
        let (mut store, instance) = self.start(caller).await?;
        let timer = store.data().timer();
        let call = async {
            let guest = exported(&self.collector)?.load(&mut store, &instance)?;
            let reader = store.data_mut().table.push(reader)?;
            run.waits = store.data().meter.waits.clone();
            let run = store.data_mut().table.push(run)?;
            store.data_mut().run = Some(run.rep());
            let answer =
                guest.call_collect(&mut store, job, call::lend(&reader), call::lend(&run)).await?;
            if answer.is_ok() {
                store.data_mut().table.get_mut(&run)?.finish().await?;
            }
            Ok(answer)
        };
        let result = caller.watch(timer, call.boxed()).await;
        store.data().finish(result)
    }

    /// Runs a delivery on a batch of messages, and returns the writes that it queued.
    pub async fn deliver(
        &self,
        caller: &Arc<Caller>,
        job: &String,
        lines: String,
        now: i64,
        writer: Writer,
        lookups: &Lookups,
    ) -> Result<Writes, CallError> {
        let (mut store, instance) = self.start(caller).await?;
        store.data_mut().lookups = Some(lookups.clone());
        store.data_mut().now = now;
        let timer = store.data().timer();
        let call = async {
            let guest = exported(&self.delivery)?.load(&mut store, &instance)?;
            let writer = store.data_mut().table.push(writer)?;
            let answer =
                guest.call_deliver(&mut store, job, &lines, now, call::lend(&writer)).await?;
            let writes = store.data_mut().table.delete(writer)?.queued;
            let held = std::mem::take(&mut store.data_mut().meter.host);
            Ok(answer.map(|()| Writes { held, ..writes }))
        };
        let result = caller.watch(timer, call.boxed()).await;
        store.data().finish(result)
    }

    /// Runs a transformer on `count` messages.
    pub async fn transform(
        &self,
        caller: &Arc<Caller>,
        job: &String,
        lines: &str,
        count: usize,
        TransformerAccess { lookups, now, state }: TransformerAccess,
    ) -> Result<Transformed, CallError> {
        let most = (caller.limits.memory / PAYLOAD_COST).min(Items::PAYLOADS);
        let count_lines = |text: &String| memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let (mut store, instance) = self.start(caller).await?;
        let data = store.data_mut();
        (data.lookups, data.now) = (Some(lookups), now);
        data.step_state = state.map(|before| StepState { before, change: StateChange::default() });
        let timer = store.data().timer();
        let call = async {
            let guest = exported(&self.transformer)?.load(&mut store, &instance)?;
            let problem = match guest.call_transform(&mut store, job, &lines.to_owned()).await? {
                Ok(outcomes) if outcomes.len() != count => {
                    problem!("plugin_denied-outcomes", found = outcomes.len(), count = count)
                }
                Ok(all) if all.iter().flatten().map(count_lines).sum::<usize>() > most => {
                    problem!("limit_exceeded-payloads", count = most)
                }
                answer => return Ok(answer),
            };
            Err(problem.into())
        };
        let result = caller.watch(timer, call.boxed()).await;
        let outcomes = store.data().finish(result)?.into_iter().map(|outcome| {
            let text = outcome.map_err(|problem| store.data().lift(problem))?;
            run::Emitted { text, limit: caller.limits.message }.check()
        });
        let outcomes = outcomes.collect();
        Ok(Transformed {
            outcomes,
            change: store.into_data().step_state.map(|state| state.change).unwrap_or_default(),
        })
    }
}

pub(crate) fn engine() -> wasmtime::Result<Engine> {
    Engine::new(Config::new().epoch_interruption(true))
}

fn exported<T>(role: &Option<T>) -> wasmtime::Result<&T> {
    role.as_ref().ok_or_else(|| wasmtime::format_err!("the plugin lacks this role"))
}
