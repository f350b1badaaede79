//! Write Eclusa plugins in Rust.
//!
//! The SDK converts between Rust types and the host's interface, and enforces no rule: the host
//! checks every operation. Each call runs in a fresh instance, so a plugin may not rely on memory
//! between calls, and it reaches MongoDB only through the host. A collector's messages become
//! durable only when its run commits.
//!
//! Implement any of [`Collector`], [`Delivery`] and [`Transformer`], name them in [`plugin!`], and
//! build a `cdylib` for `wasm32-wasip2`. This delivery keeps each tag's highest value, with an
//! operator that is safe to repeat, since a message may be delivered again:
//!
//! ```
//! use eclusa_sdk::bson::doc;
//! use eclusa_sdk::{Delivery, Job, Manifest, Message, Problem, Verdict, Writes};
//!
//! struct Peaks;
//!
//! impl Delivery for Peaks {
//!     fn new(_: &Job, _: &mut Verdict) -> Result<Self, Problem> {
//!         Ok(Self)
//!     }
//!
//!     fn deliver(&mut self, message: Message, writes: &mut Writes) -> Result<(), Problem> {
//!         let reading = message.document()?;
//!         let (Some(tag), Some(value)) = (reading.get("tag"), reading.get("value")) else {
//!             return Err(Problem::new("reading_invalid", "A reading needs tag and value"));
//!         };
//!         writes.upsert(doc! { "_id": tag }, doc! { "$max": { "peak": value } })
//!     }
//! }
//!
//! eclusa_sdk::plugin!(Manifest::new("peaks", "1.0.0"), delivery = Peaks);
//! ```

#[doc(hidden)]
pub mod bindings;
mod bytes;
mod change_stream;
mod collector;
pub mod date;
mod decimal;
mod delivery;
mod job;
pub mod json;
mod lookup;
mod manifest;
mod problem;
mod reader;
mod settings;
pub mod state;
mod transformer;
mod verdict;

pub use bindings::eclusa::connector::runtime::{Checkpoint, Level, log};
pub use change_stream::{ChangeStream, Events};
pub use collector::{Collector, Forms, Recalled, Rereading, Run};
pub use delivery::{Delivery, Message, Writes};
pub use job::{Job, Mirror, Order};
pub use lookup::look_up;
pub use manifest::Manifest;
pub use problem::Problem;
pub use reader::{Batch, Cursor, Description, Missed, Reader, RecentWrites, ServerInfo, Source};
pub use settings::Settings;
pub use transformer::{TextTransformer, Transformer};
pub use verdict::{Lookup, Trait, Verdict};
pub use {bson, eclusa_lenient as lenient, serde_json};
