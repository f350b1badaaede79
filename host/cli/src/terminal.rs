//! Prints results to standard output and everything else to standard error, as text or JSON.

mod compiling;
mod rejections;
mod text;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use eclusa::{Language, Party, Problem, Result};
use eclusa_core::problem;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;

use self::compiling::ShowCompiling;
pub(crate) use self::rejections::{Location, Rejections};
use self::text::escape;
pub(crate) use self::text::{becomes, counted, counts, listed, or_say, table, totals};

/// In English and in Portuguese.
type Phrase = [&'static str; 2];

#[derive(Clone)]
pub(crate) struct Terminal {
    pub(crate) json: bool,
    pub(crate) language: Language,
}

impl Terminal {
    /// `ECLUSA_LOG` overrides `level`.
    pub(crate) fn start_logs(&self, level: &str) {
        let default = || EnvFilter::new(format!("warn,eclusa={level},eclusa::guest=info"));
        let filter = EnvFilter::try_from_env("ECLUSA_LOG").unwrap_or_else(|_| default());
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(io::stderr)
            .log_internal_errors(false);
        match self.json {
            true => logs.json().flatten_event(true).init(),
            false => {
                let logs = logs.with_target(false).with_ansi(io::stderr().is_terminal());
                logs.finish().with(ShowCompiling(self.clone())).init()
            }
        }
    }

    pub(crate) fn print(&self, text: impl Display) -> Result<ExitCode> {
        let mut out = io::stdout().lock();
        write!(out, "{text}").and_then(|()| out.flush()).map_err(output_failed)?;
        Ok(ExitCode::SUCCESS)
    }

    /// Prints a result as JSON, or else as the lines that `to_lines` makes of it.
    pub(crate) fn show<T: Serialize>(
        &self,
        result: &T,
        to_lines: impl FnOnce(&T) -> Vec<String>,
    ) -> Result<ExitCode> {
        self.print(match self.json {
            true => self.to_json(result) + "\n",
            false => to_lines(result).iter().map(|line| escape(line) + "\n").collect(),
        })
    }

    /// Prints a result as JSON, or else as one line.
    pub(crate) fn show_line(&self, result: &impl Serialize, line: String) -> Result<ExitCode> {
        self.show(result, |_| vec![line])
    }

    /// Prints a list as JSON, or else as a table with a row for each item.
    pub(crate) fn show_table<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        heading: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<ExitCode> {
        self.show(&items, |items| table(heading, items.iter().map(row)))
    }

    pub(crate) fn to_json(&self, value: &impl Serialize) -> String {
        serde_json::to_string(&self.language.localize(value))
            .expect("every result has text for its keys")
    }

    /// A problem on one line, with its code.
    pub(crate) fn brief(&self, problem: &Problem) -> String {
        format!("{} [{}]", problem.message(self.language), problem.code())
    }

    /// A problem on one line, and its hint on the next, both after `indent`.
    pub(crate) fn with_hint(&self, problem: &Problem, indent: &str) -> Vec<String> {
        let hint = problem.hint(self.language).map(|hint| format!("{indent}  {hint}"));
        [format!("{indent}{}", self.brief(problem))].into_iter().chain(hint).collect()
    }

    /// Says on standard error what the command is doing, unless that is for programs to read.
    pub(crate) fn note(&self, doing: Phrase) {
        if !self.json {
            writeln!(io::stderr(), "{}", self.translate(doing)).ok();
        }
    }

    pub(crate) fn warn(&self, warnings: &[Problem]) {
        warnings.iter().for_each(|warning| self.emit(["warning", "aviso"], warning, None));
    }

    /// Reports a problem and the others attached to it.
    pub(crate) fn report(&self, problem: Option<&Problem>) {
        for problem in problem.into_iter().flat_map(Problem::all) {
            self.emit(["error", "erro"], problem, None);
        }
    }

    /// Reports a problem, and gives the exit code for it.
    pub(crate) fn fail(&self, problem: &Problem) -> ExitCode {
        self.report(Some(problem));
        if problem.party() == Party::Configuration { ExitCode::from(2) } else { ExitCode::FAILURE }
    }

    /// `about` replaces the problem's field as the subject: a label for text, and details for JSON.
    fn emit(&self, kind: Phrase, problem: &Problem, about: Option<(String, Value)>) {
        let (subject, details) = about.unzip();
        let text = if self.json {
            let mut shape = serde_json::json!(self.language.localize(problem));
            for (name, value) in details.iter().filter_map(Value::as_object).flatten() {
                shape["details"][name] = value.clone();
            }
            shape.to_string()
        } else {
            self.describe(kind, problem, subject.as_deref().or(problem.field()))
        };
        // If standard error fails, there is nowhere to report that.
        io::stderr().write_all((text + "\n").as_bytes()).ok();
    }

    pub(crate) fn translate(&self, phrase: Phrase) -> &'static str {
        phrase[usize::from(self.language == Language::Portuguese)]
    }

    fn describe(&self, kind: Phrase, problem: &Problem, subject: Option<&str>) -> String {
        let subject = subject.map(|subject| format!("{subject}: ")).unwrap_or_default();
        let message = escape(&(subject + problem.message(self.language)));
        let mut text = format!("{}[{}]: {message}", self.translate(kind), problem.code());
        if let Some(hint) = problem.hint(self.language) {
            text += &format!("\n  {}: {}", self.translate(["hint", "dica"]), escape(hint));
        }
        text
    }

    /// A bar over `bytes` of input, or a count of messages. It shows only on a terminal.
    pub(crate) fn progress(&self, bytes: Option<u64>) -> ProgressBar {
        let template = match bytes {
            Some(_) => "{wide_bar} {percent:>3}% {binary_bytes_per_sec} {eta}",
            None => "{spinner} {human_pos} messages, {per_sec:0} {elapsed}",
        };
        self.bar(template, bytes)
    }

    /// As [`progress`](Self::progress), over a number of documents that is set later.
    pub(crate) fn progress_in_documents(&self) -> ProgressBar {
        self.bar("{wide_bar} {human_pos} of about {human_len} documents {eta}", None)
    }

    /// A spinner with the elapsed time, for work whose progress is unknown.
    pub(crate) fn spinner(&self, doing: Phrase) -> ProgressBar {
        let spinner =
            self.bar("{spinner} {msg} {elapsed}", None).with_message(self.translate(doing));
        spinner.enable_steady_tick(Duration::from_millis(100));
        spinner
    }

    fn bar(&self, template: &str, length: Option<u64>) -> ProgressBar {
        let target =
            if self.json { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        ProgressBar::with_draw_target(length, target)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear)
    }
}

pub(crate) fn output_failed(error: io::Error) -> Problem {
    problem!("io_failed-output", cause = error)
}
