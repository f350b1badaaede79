//! Reads BSON documents as bytes, and works out what a query does to their fields.
//!
//! The host and the built-in plugin must agree on these answers, for example on where a document's
//! key is in a query's results. Any other guest can link this crate to agree with them too.
//!
//! All of it is pure functions. It does no I/O, and it refuses nothing: the rules on what a guest
//! may ask are in `eclusa-guard`.

#![warn(missing_docs)]

mod projection;
pub mod raw;
mod text_date;
mod trace;

pub use projection::{Inputs, mixes_modes, references};
pub use text_date::TextDate;
pub use trace::Trace;

/// Whether one path is the other or lies within it.
pub fn overlaps(a: &str, b: &str) -> bool {
    a.split('.').zip(b.split('.')).all(|(a, b)| a == b)
}

/// Whether a query or an update takes this for the path of a field: names with dots between them,
/// none of which is empty or starts with `$`.
pub fn is_path(path: &str) -> bool {
    path.split('.').all(|name| !name.is_empty() && !name.starts_with('$'))
}
