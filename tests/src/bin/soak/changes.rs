//! An operator who changes the configuration with the command `eclusa`, while the hosts work.
//!
//! No change alters what must arrive, so the oracle excuses nothing for them. Each starts from what is
//! saved, since a command that a fault has cut off may or may not have taken effect.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use eclusa_tests::{Printed, Receiver};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::faults::FAULT_TIMEOUT;
use crate::flows::OF_EVENTS;
use crate::names;
use crate::site::Host;

/// The problems that a fault can give a command. Any other ends the campaign.
const OF_FAULTS: [&str; 3] = ["store_failed", "io_failed", "job_busy"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Settings,
    Pause,
    Rename,
    RenameInFile,
    Rollback,
}

impl Change {
    pub(crate) const ALL: [Self; 5] =
        [Self::Settings, Self::Pause, Self::Rename, Self::RenameInFile, Self::Rollback];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Settings => "changes of settings",
            Self::Pause => "pauses of a job, an application or a mirror",
            Self::Rename => "renames by command",
            Self::RenameInFile => "renames in a file",
            Self::Rollback => "rollbacks",
        }
    }

    /// Says whether the change is known to be saved.
    pub(crate) async fn make(self, host: &Host, random: &mut Rng) -> Result<bool> {
        let Some(mut saved) = run(host, &["export"]).await? else { return Ok(false) };
        let mut applications = saved["applications"].take();
        let application =
            random.choice(names::of_applications(&applications)).context("no application")?;
        let (section, job) = random.choice(names::of_jobs(&applications)).context("no job")?;
        let mirror =
            random.choice(names::of_applications(&saved["mirrors"])).context("no mirror")?;
        let item = [&application, &job, &mirror][random.usize(..3)];
        match self {
            Self::Settings => {
                edit(&mut applications, section, &job, random);
                Ok(has(&apply(host, applications).await?, "changed"))
            }
            Self::Pause => pause(host, item, Duration::from_millis(random.u64(..800))).await,
            Self::Rename => renamed(run(host, &["rename", item, &names::next(item)]).await?),
            Self::RenameInFile => {
                renamed(apply(host, rename(&applications, section, &job)?).await?)
            }
            Self::Rollback => roll_back(host, &application).await,
        }
    }
}

/// Changes a setting of this job, or else a variable of its application.
fn edit(applications: &mut Value, section: &str, job: &str, random: &mut Rng) {
    let (application, job) = split(job);
    let application = &mut applications[application];
    let keys = &mut application[section][job];
    let edition = random.u32(..).to_string();
    match (section, names::first(job).as_str()) {
        // A window needs its high limit, and the probe has none.
        ("collectors", "by_window" | "by_probe") => {
            keys["every"] = format!("{}ms", random.u32(400..1000)).into();
        }
        ("collectors", _) => keys["limit"] = random.u32(50..1000).into(),
        ("webhooks", _) => keys["headers"] = json!({ "X-Edition": edition }),
        (_, "latest") => keys["template"]["edition"] = edition.into(),
        (_, name) if OF_EVENTS.contains(&name) => {
            keys["template"] = json!({ "n": "{{payload.n}}", "edition": edition });
        }
        _ => application["variables"] = json!({ "edition": edition }),
    }
}

/// The applications with a new name for one job, also in each `deliver_to`.
fn rename(applications: &Value, section: &str, job: &str) -> Result<Value> {
    let next = names::next(job);
    let text = applications.to_string().replace(&format!("{job:?}"), &format!("{next:?}"));
    let mut applications: Value = serde_json::from_str(&text)?;
    let (application, job) = split(job);
    let jobs = &mut applications[application][section];
    let keys = jobs.as_object_mut().and_then(|jobs| jobs.remove(job)).context("no such job")?;
    jobs[names::next(job)] = keys;
    Ok(applications)
}

/// Fails if a change was saved, and was not taken for a rename.
fn renamed(plan: Option<Value>) -> Result<bool> {
    ensure!(plan.is_none() || has(&plan, "renamed"), "no rename is in the plan {plan:?}");
    Ok(plan.is_some())
}

async fn pause(host: &Host, item: &str, time: Duration) -> Result<bool> {
    let plan = run(host, &["pause", item]).await?;
    sleep(time).await;
    let deadline = Instant::now() + FAULT_TIMEOUT;
    while run(host, &["resume", item]).await?.is_none() {
        ensure!(Instant::now() < deadline, "{item} cannot be resumed");
        sleep(Duration::from_millis(100)).await;
    }
    Ok(has(&plan, "changed"))
}

/// Undoes the last revision, whichever kind of change has made it.
async fn roll_back(host: &Host, application: &str) -> Result<bool> {
    let printed = eclusa(host, &["rollback", application]).await;
    let is_first_revision = printed.code != Some(0) && printed.err.contains("not_found");
    Ok(!is_first_revision && outcome(&printed)?.is_some())
}

/// The file has the webhook's secret, which an export lacks. It names no version, so it undoes no swap.
async fn apply(host: &Host, mut applications: Value) -> Result<Option<Value>> {
    for application in applications.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
        application["versions"] = Value::Null;
        let webhooks = application.get_mut("webhooks").and_then(Value::as_object_mut);
        for (_, keys) in webhooks.into_iter().flatten() {
            keys["secret"] = Receiver::SECRET.into();
        }
    }
    host.eclusa.write("change.json", json!({ "applications": applications }).to_string());
    run(host, &["apply", "change.json"]).await
}

fn has(plan: &Option<Value>, change: &str) -> bool {
    let mut changes = plan.iter().filter_map(|plan| plan["changes"].as_array()).flatten();
    changes.any(|item| item["change"] == change)
}

fn split(job: &str) -> (&str, &str) {
    job.split_once('/').expect("a job's name has that of its application")
}

/// What a command has printed, or `None` if a fault has made it fail.
async fn run(host: &Host, arguments: &[&str]) -> Result<Option<Value>> {
    outcome(&eclusa(host, arguments).await).with_context(|| format!("{arguments:?} failed"))
}

async fn eclusa(host: &Host, arguments: &[&str]) -> Printed {
    let _running = host.commands.lock().await;
    let mut command = host.eclusa.command(&[arguments, &["--json"]].concat());
    let printed = tokio::task::spawn_blocking(move || Printed::of(&mut command, b""));
    printed.await.expect("the command starts")
}

fn outcome(printed: &Printed) -> Result<Option<Value>> {
    match printed.code {
        Some(0) => Ok(Some(printed.json())),
        _ if OF_FAULTS.iter().any(|code| printed.err.contains(code)) => Ok(None),
        _ => bail!("a change was refused: {}", printed.err),
    }
}
