//! The types and pure rules that all host crates share: problems, messages, keys, secrets, the
//! memory budget and the differences between servers.
//!
//! Every failure is a [`Problem`], which has a stable code and never holds a password.
//!
//! This is the bottom layer. It may not use the network, the store or a plugin.

pub mod access;
pub mod backoff;
pub mod batch_size;
pub mod budget;
pub mod cores;
pub mod extended_json;
mod fence;
pub mod fingerprint;
pub mod folder;
pub mod isolation;
pub mod key;
pub mod keyed_mutex;
pub mod keyed_state;
pub mod lineage;
pub mod marks;
pub mod message;
mod name;
mod problem;
pub mod secret;
pub mod server;
pub mod time;

pub use self::fence::{Fence, Token as FencingToken};
pub use self::name::{JobId, JobName, Role, check_name, nearest, not_found, shell_word};
pub use self::problem::{
    Audience, Catalogue, Code, Language, Party, Problem, Remedy, Result, Text, excerpt,
};
