//! What must hold of the host's parsers for any input. Each function panics if it does not.

pub use crate::deliver::fuzz as splitter;
pub use crate::plugin::fuzz as signature;
