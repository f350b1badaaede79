//! What is recorded of a release, in the same way when it is recorded and when it is checked.

use std::collections::BTreeSet;

use bson::doc;
use mongodb::Database;
use serde_json::{Map, Value};

use crate::{Eclusa, Server};

/// The password that a recorded store holds, for the user `cms` of a throwaway server.
pub const PASSWORD: &str = "a password for tests";

/// The server that a recorded store points at. Its checkpoints and its password are tied to the
/// port, so this is for a network namespace of the caller's own.
pub async fn source() -> (Server, Database) {
    let server = Server::start_on(27017, &["--replSet", "rs0"]);
    Server::initiate(&[&server]).await;
    let user = doc! { "createUser": "cms", "pwd": PASSWORD, "roles": ["root"] };
    server.administer(user).await.unwrap();
    let database = server.client().await.database("plant");
    (server, database)
}

/// All that a user can see of a store, by the command that shows it. The jobs' rates are left
/// out, since they move with the clock while the store stays as it is.
pub fn contents(eclusa: &Eclusa) -> Map<String, Value> {
    let commands = ["export", "status", "connection list", "plugin list", "message list"];
    let shown = |command: &str| eclusa.line(&format!("{command} --json")).json();
    let mut contents: Map<_, _> =
        commands.into_iter().map(|command| (command.to_owned(), shown(command))).collect();
    for application in contents["status"].as_array_mut().into_iter().flatten() {
        for kind in ["collectors", "deliveries", "webhooks"] {
            let jobs = application[kind].as_array_mut().into_iter().flatten();
            for job in jobs.filter_map(Value::as_object_mut) {
                job.remove("rate");
            }
        }
    }
    contents
}

/// Every command, and each of its flags, variables and choices, as `--help` lists them.
pub fn commands(eclusa: &Eclusa) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let mut unread = vec![String::new()];
    while let Some(command) = unread.pop() {
        let help = eclusa.line(format!("{command} --help").trim()).ok().to_owned();
        let mut section = "";
        let mut argument = "";
        for line in help.lines() {
            let text = line.trim();
            let indent = line.len() - line.trim_start().len();
            let mut words = text.split([' ', ',']).filter(|word| !word.is_empty());
            match (section, indent) {
                (_, 0) if !text.is_empty() => section = text,
                ("Commands:", 2) => {
                    let name = words.next().filter(|name| *name != "help");
                    unread.extend(name.map(|name| format!("{command} {name}")));
                }
                ("Arguments:", 2) => argument = "ARGUMENT",
                ("Options:" | "Global options:", 2 | 6) => {
                    for flag in words.take_while(|word| word.starts_with('-')) {
                        found.insert(format!("eclusa{command} {flag}"));
                        argument = flag;
                    }
                }
                _ => {}
            }
            let listed =
                |label| text.split_once(label).and_then(|(_, rest)| rest.split(']').next());
            let variable = listed("[env: ").and_then(|setting| setting.split('=').next());
            let choices = listed("[possible values: ").into_iter().flat_map(|all| all.split(", "));
            found.extend(variable.map(|name| format!("{name}= eclusa{command}")));
            found.extend(choices.map(|choice| format!("eclusa{command} {argument} {choice}")));
        }
        found.insert(format!("eclusa{command}"));
    }
    found
}

/// The code of every problem that the manual lists.
pub fn problem_codes() -> BTreeSet<String> {
    let page = std::fs::read_to_string(crate::root().join("docs/problems.md")).unwrap();
    let cells = page.lines().filter_map(|row| row.strip_prefix("| ")?.split('|').next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(Into::into).collect()
}
