//! Logic that must be identical in the host and the built-in guest. It may change in any release.

pub mod key;
mod marked;
mod projection;
pub mod raw;
mod text_date;
mod trace;

pub use marked::{has_effect, is_marked};
pub use projection::{Inputs, mixes_modes, references};
pub use text_date::TextDate;
pub use trace::Trace;

/// Whether one path is the other or lies within it.
pub fn overlaps(a: &str, b: &str) -> bool {
    a.split('.').zip(b.split('.')).all(|(a, b)| a == b)
}
