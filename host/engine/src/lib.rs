//! The engine: loads applications, swaps plugin versions, runs collectors and delivers messages.
//!
//! - A call holds one immutable snapshot of its application from start to end.
//! - Guests decide what to emit or write. The engine makes every commit and sends every write.
//! - Messages are safe with their consumer before the checkpoint advances.
//! - A message that is sent again undoes a later write only if the operator allows it.
//!
//! It builds on `store`, `mongo`, `webhook` and `sandbox`, and may not use `checks` or any higher
//! layer. It runs nothing on a schedule, and checks no user's role.

pub mod application;
pub mod collect;
mod decision;
pub mod deliver;
pub mod destination;
pub mod metrics;
pub mod plugin_files;
pub mod transform;
