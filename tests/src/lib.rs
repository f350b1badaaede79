//! What the tests, the demo and the benchmark share: throwaway servers, compiled
//! guests and the `eclusa` command. A failure here is the rig's, so it panics.

mod cluster;
mod command;
mod comparison;
mod guest;
mod http;
mod outage;
mod receiver;
pub mod release;
mod server;
mod workload;

use std::path::{Path, PathBuf};

pub use cluster::Cluster;
pub use command::{Eclusa, Printed, Service};
pub use comparison::Comparison;
pub use guest::{guest, probe};
pub use http::{Client, Reply};
pub use outage::{Outage, preload};
pub use receiver::{Arrival, Receiver};
pub use server::{Authority, Server, free_port};
pub use workload::Workload;

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is within the workspace")
}

/// Cargo's folder for the running profile, such as `target/debug`.
pub fn profile_folder() -> PathBuf {
    let program = std::env::current_exe().expect("the program has a path");
    program
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps"))
        .expect("it is in a folder")
        .to_owned()
}

/// One compile cache for every data folder, so that each guest is compiled once.
pub fn cache() -> PathBuf {
    profile_folder().join("plugin-cache")
}

/// The seconds of processor time that a process has used, as Linux counts them.
pub fn processor_seconds(process: u32) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let status = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let (_, figures) = status.rsplit_once(") ").unwrap();
    let user_and_system = figures.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}
