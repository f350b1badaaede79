//! Timing, and the rows of the tables.

use std::collections::HashMap;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use eclusa_tests::Eclusa;

pub(crate) const RATIOS: &str =
    "| Work | Per second | Beside | Per second | Ratio | Goal |\n|---|--:|---|--:|--:|--:|";
pub(crate) const FIGURES: &str = "| What | Measured | Goal |\n|---|--:|--:|";

/// The contenders take turns, so that a slow spell of the machine falls on all alike.
pub(crate) const ROUNDS: usize = 3;

/// The seconds that each contender took, in each round.
#[derive(Default)]
pub(crate) struct Times(HashMap<&'static str, Vec<f64>>);

impl Times {
    pub(crate) fn add(&mut self, name: &'static str, seconds: f64) {
        self.0.entry(name).or_default().push(seconds);
    }

    pub(crate) async fn time(
        &mut self,
        name: &'static str,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let started = Instant::now();
        work.await?;
        self.add(name, started.elapsed().as_secs_f64());
        Ok(())
    }

    /// Times a whole process.
    pub(crate) fn run(&mut self, name: &'static str, command: &mut Command) -> Result<()> {
        let started = Instant::now();
        ensure!(command.status()?.success(), "{name} failed");
        self.add(name, started.elapsed().as_secs_f64());
        Ok(())
    }

    /// Prints the median speeds of two contenders that each did `count` things a round.
    pub(crate) fn compare(&self, count: usize, ours: &str, peer: &str, goal: Option<f64>) {
        let [speed, beside] =
            [ours, peer].map(|name| count as f64 / quantile(self.0[name].clone(), 0.5));
        let goal =
            goal.map(|goal| verdict(&goal.to_string(), speed / beside >= goal)).unwrap_or_default();
        println!(
            "| {ours} | {} | {peer} | {} | {:.2} | {goal} |",
            rounded(speed),
            rounded(beside),
            speed / beside
        );
    }
}

pub(crate) fn figure(what: &str, measured: String, goal: &str, is_met: bool) {
    println!("| {what} | {measured} | {} |", verdict(goal, is_met));
}

fn verdict(goal: &str, is_met: bool) -> String {
    if is_met { goal.to_owned() } else { format!("{goal}, **missed**") }
}

pub(crate) fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

/// To three digits.
fn rounded(value: f64) -> String {
    let unit = 10_f64.powi((value.log10() as i32 - 2).max(0));
    let whole = ((value / unit).round() * unit) as u64;
    let groups: Vec<_> = whole
        .to_string()
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(|group| String::from_utf8_lossy(group).into_owned())
        .collect();
    groups.join(",")
}

/// A shell command in the working folder. Eclusa and its peers all start this way.
pub(crate) fn shell(eclusa: &Eclusa, line: &str) -> Command {
    let model = eclusa.command(&[]);
    let mut shell = Command::new("sh");
    shell
        .envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(eclusa.path(""));
    shell.arg("-c").arg(line.replace("eclusa ", "exec \"$0\" ")).arg(model.get_program());
    shell
}

/// A figure of a running process, in megabytes: `VmRSS` now, or `VmHWM` at its peak.
pub(crate) fn megabytes(process: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes: f64 = status
        .lines()
        .find(|line| line.starts_with(field))?
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}
