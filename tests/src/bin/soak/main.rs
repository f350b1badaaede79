//! Runs every flow at once while things break, and holds the result to `docs/guarantees.md`.
//!
//! It makes namespaces of its own, so its servers, relays and disks touch nothing else.

mod changes;
mod depot;
mod faults;
mod flows;
mod names;
mod oracle;
mod origins;
mod relay;
mod site;
mod traffic;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;

use crate::site::{Servers, Site};
use crate::traffic::Traffic;

const INSIDE: &str = "ECLUSA_SOAK_INSIDE";

/// Injects faults into every flow at once. It exits with 1 if a promise was broken.
#[derive(Parser)]
#[command(bin_name = "./x soak [--break fence|commit]")]
struct Arguments {
    /// In all sites together; a tenth as many plugin swaps, jumps of the clock, retries and replays come with them,
    /// and a fiftieth as many of each change to the configuration
    #[arg(long, default_value_t = 1000)]
    faults: usize,
    /// It fixes the choice of faults, but not their timing [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
    /// One host has its store in SQLite, and several in a replica set
    #[arg(long, value_delimiter = ',', default_value = "1,3")]
    hosts: Vec<u8>,
    /// What holds the source and the destination
    #[arg(long, value_delimiter = ',', default_value = "replica-sets,sharded")]
    servers: Vec<Servers>,
}

/// How often each thing happened.
type Counts = BTreeMap<&'static str, usize>;

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    if std::env::var_os(INSIDE).is_none() {
        eclusa_tests::preload();
        eclusa_tests::probe("1.0.0");
        let mut again = Command::new("unshare");
        again.args(["--map-root-user", "--mount", "--net", "sh", "-ec"]);
        again.args([r#"ip link set lo up; exec "$@""#, "-"]).arg(std::env::current_exe()?);
        return Err(again.args(std::env::args_os().skip(1)).env(INSIDE, "1").exec().into());
    }
    tokio::runtime::Runtime::new()?.block_on(campaign(arguments))
}

async fn campaign(Arguments { faults, seed, hosts, servers }: Arguments) -> Result<ExitCode> {
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let each = faults.div_ceil(hosts.len() * servers.len());
    let mut verdict = ExitCode::SUCCESS;
    for (servers, hosts) in
        servers.iter().flat_map(|own| hosts.iter().map(move |count| (*own, *count)))
    {
        println!("seed {seed}: {each} faults, {hosts} host(s), {servers:?}");
        let started = Instant::now();
        let mut random = fastrand::Rng::with_seed(seed);
        let site = Arc::new(Site::start(servers, hosts).await?);
        let traffic = Traffic::start(&site, &mut random).await?;
        let injected = match faults::inject(&site, each, &mut random).await {
            Ok(injected) => injected,
            Err(stuck) => {
                let logs = site.save_logs()?;
                return Err(stuck.context(format!("the hosts' logs are in {}", logs.display())));
            }
        };
        let judgement = oracle::judge(&site, traffic.stop().await?, &injected.escapes).await?;

        println!("  took {} s", started.elapsed().as_secs());
        show("injected", &injected.counts);
        show("checked", &judgement.checked);
        show("within the stated exceptions", &judgement.excused);
        for violation in &judgement.violations {
            println!("  BROKEN, with --seed {seed}: {violation}");
            verdict = ExitCode::FAILURE;
        }
        if !judgement.violations.is_empty() {
            println!("  the hosts' logs are in {}", site.save_logs()?.display());
        }
    }
    Ok(verdict)
}

fn show(heading: &str, counts: &Counts) {
    let parts = Vec::from_iter(counts.iter().map(|(what, count)| format!("{count} {what}")));
    println!("  {heading}: {}", if parts.is_empty() { "none".into() } else { parts.join(", ") });
}
