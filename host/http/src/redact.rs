//! Removes from a response what the caller's scope or role may not see.

use eclusa::{
    ApplicationStatus, Checkpoints, ConnectionSummary, Definition, Item, Result, Revision,
    TokenRole, Verification, hide_webhook,
};
use eclusa_core::Code;
use serde_json::{Map, Value};

use crate::access::Caller;

/// A scoped caller sees only the connections of applications that its scope fully covers.
pub(crate) async fn connections(caller: &Caller) -> Result<Vec<ConnectionSummary>> {
    let mut all = caller.runtime.connections().await?;
    all.retain_mut(|connection| {
        connection.applications.retain(|name| caller.scope.covers(name));
        !caller.is_scoped() || !connection.applications.is_empty()
    });
    Ok(all)
}

pub(crate) async fn check_connection(caller: &Caller, name: &str) -> Result<()> {
    let is_visible =
        !caller.is_scoped() || connections(caller).await?.iter().any(|found| found.name == name);
    if is_visible { Ok(()) } else { Err(caller.out_of_scope()) }
}

pub(crate) async fn exported(caller: &Caller) -> Result<Value> {
    let mut whole = caller.runtime.export().await?.to_json();
    retain(&mut whole["applications"], |_, keys| {
        webhooks(caller, keys);
        true
    });
    if caller.is_scoped() {
        let visible = connections(caller).await?;
        retain(&mut whole["connections"], |name, _| visible.iter().any(|found| found.name == name));
        retain(&mut whole["applications"], |name, keys| {
            jobs(caller, name, keys);
            caller.scope.touches(name)
        });
        if let Some(mirrors) = whole.get_mut("mirrors") {
            retain(mirrors, |name, _| caller.scope.covers(name));
        }
    }
    Ok(whole)
}

pub(crate) async fn application(caller: &Caller, name: &str) -> Result<Value> {
    let mut keys = item(caller, &Item::Application(name.into())).await?.value;
    jobs(caller, name, &mut keys);
    Ok(keys)
}

pub(crate) async fn item(caller: &Caller, item: &Item) -> Result<Definition> {
    if let Item::Connection(name) = item {
        check_connection(caller, name).await?;
    }
    let mut found = caller.runtime.get(item).await?;
    match item {
        Item::Application(_) => webhooks(caller, &mut found.value),
        Item::Webhook(_) if !caller.may(TokenRole::Admin) => hide_webhook(&mut found.value),
        _ => {}
    }
    Ok(found)
}

/// Only an admin sees the path of a URL.
fn webhooks(caller: &Caller, application: &mut Value) {
    let all = application.get_mut("webhooks").and_then(Value::as_object_mut);
    let all = all.filter(|_| !caller.may(TokenRole::Admin));
    all.into_iter().flat_map(Map::values_mut).for_each(hide_webhook);
}

/// Authors and former values belong to the record of changes, which takes the role `operate`.
/// A revision holds no secret, not even the path of a URL.
pub(crate) fn revision(caller: &Caller, revision: &mut Revision) {
    if !caller.may(TokenRole::Operate) {
        revision.who.clear();
        for change in &mut revision.changes {
            change.before.clear();
            change.after.clear();
        }
    }
}

/// If the scope covers only some jobs of the application, removes everything but those jobs.
fn jobs(caller: &Caller, application: &str, keys: &mut Value) {
    if !caller.scope.covers(application) {
        retain(keys, |section, jobs| {
            retain(jobs, |job, _| caller.scope.covers(&format!("{application}/{job}")));
            matches!(section, "collectors" | "deliveries" | "webhooks")
        });
    }
}

fn retain(table: &mut Value, mut keeps: impl FnMut(&str, &mut Value) -> bool) {
    if let Some(table) = table.as_object_mut() {
        table.retain(|key, value| keeps(key, value));
    }
}

pub(crate) fn status(caller: &Caller, status: ApplicationStatus) -> ApplicationStatus {
    let mut status = status.within(&caller.scope);
    for job in &mut status.collectors {
        checkpoints(caller, &mut job.state);
        if let Some(run) = job.last_run.as_mut().filter(|_| !caller.may(TokenRole::Operate)) {
            run.warnings.retain(|warning| !warning.is(Code::DocumentSetAside));
        }
        if let Some(last) = &mut job.verification {
            verification(caller, last);
        }
    }
    if let Some(last) = status.mirror.as_mut().and_then(|mirror| mirror.verification.as_mut()) {
        verification(caller, last);
    }
    status
}

/// Hides document keys and watermarks below the role `operate`, since both are payload data.
pub(crate) fn checkpoints(caller: &Caller, state: &mut Checkpoints) {
    if !caller.may(TokenRole::Operate) {
        state.parked_documents.clear();
        state.set_aside_documents.clear();
        for checkpoint in &mut state.checkpoints {
            checkpoint.state = Value::Null;
            checkpoint.start_value = Value::Null;
            checkpoint.start = None;
        }
    }
}

pub(crate) fn verification(caller: &Caller, verification: &mut Verification) {
    let may_read = caller.may(TokenRole::Operate);
    verification.examples.retain(|example| may_read && caller.scope.covers(&example.delivery));
}

/// Keeps the comments, and each series whose labels are in scope. Names need no escaping.
pub(crate) fn metrics(caller: &Caller, text: String) -> String {
    let is_visible = |line: &&str| {
        let label = |start: &str| line.split_once(start)?.1.split('"').next();
        match (label("{application=\""), label(",name=\"")) {
            (Some(application), Some(job)) => caller.scope.covers(&format!("{application}/{job}")),
            (Some(application), None) => caller.scope.covers(application),
            (None, _) => line.starts_with('#'),
        }
    };
    if caller.is_scoped() { text.split_inclusive('\n').filter(is_visible).collect() } else { text }
}
