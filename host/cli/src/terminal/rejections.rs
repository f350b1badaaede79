//! Reports the input messages that were rejected.

use eclusa::Problem;
use eclusa_core::Code;
use serde_json::json;

use super::Terminal;

/// Reasons which mean that the input is not JSON at all, so many messages fail in the same way.
const GROUPED: [&str; 3] = ["shell", "number", "table"];

/// Where in the input an item is.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub(crate) line: u64,
    /// The message's index, if the input is an array of messages.
    pub(crate) item: Option<u64>,
    /// The index within the message.
    pub(crate) index: u32,
}

/// Reports each rejection at once, but each `GROUPED` reason only once, at the end.
pub(crate) struct Rejections<'a> {
    terminal: &'a Terminal,
    groups: Vec<Group>,
}

struct Group {
    problem: Problem,
    first: Location,
    count: u64,
    last_line: u64,
}

impl<'a> Rejections<'a> {
    pub(crate) fn new(terminal: &'a Terminal) -> Self {
        Self { terminal, groups: Vec::new() }
    }

    pub(crate) fn add(&mut self, problem: &Problem, location: Location) {
        let reason_of =
            |problem: &Problem| problem.details().get("reason").cloned().unwrap_or_default();
        let reason = reason_of(problem);
        if !problem.is(Code::PayloadInvalid) || !GROUPED.iter().any(|name| reason == *name) {
            return self.emit(problem, location, None);
        }
        match self.groups.iter_mut().find(|group| reason_of(&group.problem) == reason) {
            Some(group) => (group.count, group.last_line) = (group.count + 1, location.line),
            None => self.groups.push(Group {
                problem: problem.clone(),
                first: location,
                count: 1,
                last_line: location.line,
            }),
        }
    }

    pub(crate) fn finish(self) {
        for Group { problem, first, count, last_line } in &self.groups {
            self.emit(problem, *first, (*count > 1).then_some((count - 1, *last_line)));
        }
    }

    /// `others` is the number of similar rejections, and the line of the last one.
    fn emit(&self, problem: &Problem, location: Location, others: Option<(u64, u64)>) {
        let Location { line, item, index } = location;
        let translate = |phrase| self.terminal.translate(phrase);
        let mut subject = format!("{} {line}", translate(["line", "linha"]));
        let mut details = json!({ "line": line, "index": index });
        if let Some(item) = item {
            subject += &format!(", item {item}");
            details["item"] = item.into();
        }
        if index > 0 {
            subject += &format!(", {} {index}", translate(["index", "índice"]));
        }
        if let Some((count, last_line)) = others {
            let more = translate(["and another", "e mais"]);
            let up_to = translate(["up to line", "até a linha"]);
            subject += &format!(", {more} {count} {up_to} {last_line}");
            details["others"] = count.into();
            details["last_line"] = last_line.into();
        }
        self.terminal.emit(["error", "erro"], problem, Some((subject, details)));
    }
}
