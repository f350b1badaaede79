//! The messages of an input that failed.

use eclusa::Problem;
use eclusa_core::Code;
use serde_json::json;

use super::Terminal;

/// The reasons that say that the input is not JSON at all, and so hold for many messages alike.
const OF_THE_INPUT: [&str; 3] = ["shell", "number", "table"];

/// Where in the input an item is.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    pub(crate) line: u64,
    /// Its message's, in an array of messages.
    pub(crate) item: Option<u64>,
    /// Within its message.
    pub(crate) index: u32,
}

/// Reports each as it comes, but those that share such a reason only once, at the end.
pub(crate) struct Rejections<'a> {
    terminal: &'a Terminal,
    groups: Vec<Group>,
}

struct Group {
    problem: Problem,
    first: Spot,
    count: u64,
    last_line: u64,
}

impl<'a> Rejections<'a> {
    pub(crate) fn new(terminal: &'a Terminal) -> Self {
        Self { terminal, groups: Vec::new() }
    }

    pub(crate) fn add(&mut self, problem: &Problem, spot: Spot) {
        let reason =
            |problem: &Problem| problem.details().get("reason").cloned().unwrap_or_default();
        let own = reason(problem);
        if !problem.is(Code::PayloadInvalid) || !OF_THE_INPUT.iter().any(|shared| own == *shared) {
            return self.tell(problem, spot, None);
        }
        match self.groups.iter_mut().find(|group| reason(&group.problem) == own) {
            Some(group) => (group.count, group.last_line) = (group.count + 1, spot.line),
            None => self.groups.push(Group {
                problem: problem.clone(),
                first: spot,
                count: 1,
                last_line: spot.line,
            }),
        }
    }

    pub(crate) fn finish(self) {
        for Group { problem, first, count, last_line } in &self.groups {
            self.tell(problem, *first, (*count > 1).then_some((count - 1, *last_line)));
        }
    }

    /// `others` is how many more there are like it, and the line of the last.
    fn tell(
        &self,
        problem: &Problem,
        Spot { line, item, index }: Spot,
        others: Option<(u64, u64)>,
    ) {
        let say = |word| self.terminal.say(word);
        let mut subject = format!("{} {line}", say(["line", "linha"]));
        let mut details = json!({ "line": line, "index": index });
        if let Some(item) = item {
            subject += &format!(", item {item}");
            details["item"] = item.into();
        }
        if index > 0 {
            subject += &format!(", {} {index}", say(["index", "índice"]));
        }
        if let Some((count, last_line)) = others {
            let more = say(["and another", "e mais"]);
            let up_to = say(["up to line", "até a linha"]);
            subject += &format!(", {more} {count} {up_to} {last_line}");
            details["others"] = count.into();
            details["last_line"] = last_line.into();
        }
        self.terminal.tell(["error", "erro"], problem, Some((subject, details)));
    }
}
