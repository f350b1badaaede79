//! Prints what a change of the configuration does, or would do.

use std::process::ExitCode;

use eclusa::{Applied, Configuration, ItemChange, Result};

use crate::terminal::{Terminal, or_say};

/// Prints the result of saving a file. `state` is what has happened to each item that it names.
pub(super) fn report(
    applied: &Applied,
    file: &Configuration,
    state: &str,
    terminal: &Terminal,
) -> Result<ExitCode> {
    terminal.warn(&applied.warnings);
    terminal.show(applied, |applied| lines(applied, file, state, terminal))
}

/// Prints the result of one edit, under a title.
pub(super) fn report_edit(
    applied: &Applied,
    title: String,
    terminal: &Terminal,
) -> Result<ExitCode> {
    terminal.warn(&applied.warnings);
    terminal.show(applied, |applied| [vec![title], changes(applied, terminal)].concat())
}

pub(super) fn lines(
    applied: &Applied,
    file: &Configuration,
    state: &str,
    terminal: &Terminal,
) -> Vec<String> {
    let connections = applied.connections.iter().map(|name| format!("connection {name}: {state}"));
    let file = file.to_json();
    let kind =
        |name: &String| if file["mirrors"][name].is_null() { "application" } else { "mirror" };
    let application =
        |name: &String| format!("{} {name}: {state}{}", kind(name), as_revision(applied, name));
    let chosen = |(name, plugins): (_, &Vec<_>)| {
        format!("{} {name}: uses {}", kind(name), plugins.join(", "))
    };
    let lines = connections
        .chain(applied.applications.iter().map(application))
        .chain(applied.plugins.iter().map(chosen))
        .chain(changes(applied, terminal));
    or_say("the file names no connection and no application", lines)
}

/// Names the revision that the save made of an application. It is empty if the save made none.
pub(super) fn as_revision(applied: &Applied, application: &str) -> String {
    let revision = applied.revisions.get(application);
    revision.map(|number| format!(" as revision {number}")).unwrap_or_default()
}

/// Leaves out consequences that are also warnings, since those were already printed.
pub(super) fn changes(applied: &Applied, terminal: &Terminal) -> Vec<String> {
    let mut lines = Vec::new();
    for change @ ItemChange { keys, consequences, .. } in &applied.changes {
        let keys = if keys.is_empty() { String::new() } else { format!(": {}", keys.join(", ")) };
        lines.push(format!("  {}{keys}", headline(change)));
        let unprinted = consequences.iter().filter(|problem| !applied.warnings.contains(problem));
        lines.extend(unprinted.map(|problem| format!("    {}", terminal.brief(problem))));
    }
    lines
}

pub(super) fn headline(ItemChange { kind, name, change, former_name, .. }: &ItemChange) -> String {
    match former_name {
        Some(former_name) => format!("{change} {kind} {former_name} to {name}"),
        None => format!("{change} {kind} {name}"),
    }
}
