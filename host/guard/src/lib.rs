//! The rules on what a guest may ask of MongoDB, as pure functions.
//!
//! The host passes every operation through these functions, and sends only the checked types that
//! they return. A guest links them too, so that a job which would be refused when it runs is
//! refused when it is saved.
//!
//! Invariant: stages, update operators and options are allowed by list, so an unknown one is
//! refused. The crate may not do I/O or keep state, and must also build for WebAssembly.
//!
//! ```
//! use eclusa_guard::{Grants, Query};
//!
//! let query = bson::rawdoc! { "filter": { "$where": "sleep(1000)" } };
//! let refused = Query::find("events", query.as_bytes(), &Grants::default()).unwrap_err();
//! assert_eq!(refused.code(), "operator_forbidden");
//! ```

#![warn(missing_docs)]

#[doc(hidden)]
pub mod alteration;
mod document;
mod exact;
mod grants;
mod identity;
pub mod key;
mod marked;
mod pipeline;
mod query;
#[doc(hidden)]
pub mod range;
mod selection;
mod statement;
mod update;
mod violation;
mod watch;

pub use document::{MAX_DEPTH, data, split};
pub use grants::Grants;
pub use marked::{has_effect, is_marked};
pub use query::{Operation, Query};
pub use selection::Selection;
pub use statement::{Action, Statement};
pub use update::Update;
pub use violation::{CATALOGUE_EN, CATALOGUE_PT_BR, Violation};
pub use watch::Watch;
