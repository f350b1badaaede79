//! Checks.

#![allow(
    missing_docs,
    reason = "the crate is private to the host, and documents what is not plain"
)]

pub mod doctor;
pub mod trial;
pub mod verify;
