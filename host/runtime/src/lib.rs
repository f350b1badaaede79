//! A WebAssembly plugin runtime for MongoDB connectors.
//!
//! The [`Runtime`] owns the driver, the pools and the secrets. What to read and what
//! to write is decided by sandboxed plugins, of which one is built in.
//!
//! ```no_run
//! use eclusa::{Configuration, Runtime};
//!
//! # async fn example() -> eclusa::Result<()> {
//! let runtime = Runtime::open("data").await?;
//! let configuration = Configuration::parse(r#"
//!     [connections.db]
//!     uri = "mongodb://127.0.0.1:27017"
//!     database = "plant"
//!
//!     [applications.plant]
//!     connection = "db"
//!     collectors.events.collection = "events"
//!     collectors.events.filter = '{"at": {"$gt": {"$date": "{{last_run}}"}}}'
//! "#)?;
//! runtime.apply(&configuration).await?;
//!
//! let run = runtime.collect("plant/events").fetch().await?;
//! for message in &run.messages {
//!     println!("{}", message.payload);
//!     runtime.acknowledge("plant/events", &[message.id]).await?;
//! }
//! # Ok(())
//! # }
//! ```

mod access;
mod application;
mod backoff;
mod budget;
mod calendar;
mod collect;
mod config;
mod cores;
mod database;
mod deliver;
mod doctor;
mod extended_json;
mod fingerprint;
#[doc(hidden)]
pub mod front_end;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod key;
mod keyed_state;
mod message;
mod metrics;
mod plugin;
mod problem;
mod runtime;
mod sandbox;
mod schedule;
mod secret;
mod server;
mod store;
mod stride;
mod trial;
mod turns;
mod verify;
mod webhook;

pub use access::{Scope, TokenRole};
pub use collect::Run;
pub use config::{Configuration, Role};
pub use database::{ConnectionTest, Stage};
pub use deliver::{Delivered, Replayed, Report, Retried};
pub use doctor::Finding;
pub use message::{Message, MessageId, MessageRecord, MessageState, Receipt, Rejection, Totals};
pub use plugin::{Compiler, SigningKey, compile};
pub use problem::{Language, Problem, Result};
pub use runtime::{
    ApplicationStatus, Applied, Builder, Candidate, Checkpoint, Checkpoints, Collect,
    CollectorStatus, ConnectionSummary, Definition, Deliver, DeliveryStatus, Discard, Edit, Health,
    Item, ItemChange, NewToken, Payloads, PluginDetails, PluginSummary, Preview, Rehearsal,
    Rehearsed, Replay, Retry, Runtime, StoreKind, Verify,
};
pub use store::{
    Audit, AuditEntry, AuditFilter, Backlog, Cause, Check, Difference, Discarded, Found, KeepAlive,
    LastRun, MessageFilter, Parked, Rate, Restored, SetAside, Swap, SwapCause, Token, Verification,
};
pub use trial::{Cost, Divergence, FieldChange, Trial};

/// Has a property test try the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
