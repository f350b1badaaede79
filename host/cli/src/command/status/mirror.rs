//! The status of a database mirror: one line, with its problems under it.

use eclusa::{ApplicationStatus, MirrorStatus, Problem};
use jiff::SignedDuration;

use super::{verified, with_health};
use crate::terminal::{Terminal, counted, counts};

pub(super) fn lines(
    status: &ApplicationStatus,
    mirror: &MirrorStatus,
    terminal: &Terminal,
) -> Vec<String> {
    let MirrorStatus { from, to, origin, lag_seconds, verification, .. } = mirror;
    let origin = origin.as_ref().map(|origin| format!(", origin {origin}")).unwrap_or_default();
    let mut parts = vec![format!("{}: mirror from {from} to {to}{origin}", status.name)];
    parts.push(progress(mirror));
    parts.extend(lag_seconds.map(|seconds| format!("lag {}", span(seconds))));
    for job in &status.deliveries {
        parts.extend(counts([(job.backlog.pending, "pending"), (job.backlog.dead, "dead")]));
    }
    parts.push(verification.as_ref().map_or("never verified".into(), verified));
    let mut lines = vec![with_health(parts.join("; "), &status.health)];
    lines.extend(problems(status, mirror).iter().flat_map(|one| terminal.with_hint(one, "  ")));
    lines
}

fn progress(mirror: &MirrorStatus) -> String {
    let MirrorStatus { phase, copied, total, seconds_left, .. } = *mirror;
    let collections = counted(mirror.collections, "collection");
    match phase {
        "copying" | "recopying" => {
            let left = seconds_left.map(|seconds| format!(", about {} left", span(seconds)));
            let total = counted(total.max(copied), "document");
            format!("{phase} {collections}: {copied} of about {total}{}", left.unwrap_or_default())
        }
        "following" => format!("{phase} {collections}"),
        _ => phase.into(),
    }
}

/// Such as `1m 30s`.
fn span(seconds: u64) -> String {
    format!("{:#}", SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX)))
}

/// Each problem once, although the mirror and one of its jobs may both report it.
fn problems<'a>(status: &'a ApplicationStatus, mirror: &'a MirrorStatus) -> Vec<&'a Problem> {
    let runs = status.collectors.iter().flat_map(|job| &job.last_run);
    let all = (status.health.problem.iter())
        .chain(status.collectors.iter().flat_map(|job| &job.health.problem))
        .chain(status.deliveries.iter().flat_map(|job| &job.health.problem))
        .chain(&mirror.stopped)
        .chain(mirror.verification.iter().flat_map(|last| &last.problem))
        .chain(&mirror.uncovered)
        .chain(runs.flat_map(|run| &run.warnings))
        .chain(&status.warnings);
    let mut distinct = Vec::new();
    for problem in all {
        if !distinct.contains(&problem) {
            distinct.push(problem);
        }
    }
    distinct
}
