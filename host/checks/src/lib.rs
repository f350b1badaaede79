//! Checks that an operator asks for: [`doctor`] compares jobs with their server, [`trial`] compares
//! two versions of a plugin, and [`verify`] compares a source with its destinations.
//!
//! No check moves a checkpoint. Only a verification with repair changes a destination, and it does
//! so through the outbox.
//!
//! This crate builds on the engine. It may not use the scheduler, the runtime or a front end.

pub mod doctor;
pub mod key;
pub mod trial;
pub mod verify;
