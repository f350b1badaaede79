//! Engine.

#![allow(
    missing_docs,
    reason = "the crate is private to the host, and documents what is not plain"
)]

pub mod application;
pub mod collect;
pub mod deliver;
pub mod destination;
pub mod metrics;
pub mod plugin_files;
mod ruling;
