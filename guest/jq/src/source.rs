//! A program's text, and the problems that point to a place in it.

use eclusa_sdk::json::excerpt;
use eclusa_sdk::{Problem, problem};
use jaq_core::compile::{self, Undefined};
use jaq_core::load::{self, Lexer, Parser, lex};

use crate::library;
use crate::syntax::Term;

#[derive(Clone, Copy)]
pub(crate) struct Source<'s>(pub(crate) &'s str);

impl<'s> Source<'s> {
    /// Reads the program as one term, so it can import nothing.
    pub(crate) fn parse(self) -> Result<Term<'s>, Problem> {
        let tokens = Lexer::new(self.0).lex().map_err(|errors| match &errors[0] {
            (lex::Expect::Delim(opening), _) => {
                self.locate(problem!("config_invalid-jq_unclosed", name = *opening), opening)
            }
            (lex::Expect::Token, rest) => {
                let found = String::from_iter(rest.chars().take(1));
                self.locate(problem!("config_invalid-jq_character", found = found), rest)
            }
            (expected, rest) => self.unexpected(expected.as_str(), rest),
        })?;
        if let Some(lex::Token(name @ ("import" | "include" | "module"), _)) = tokens.first() {
            return Err(self.locate(problem!("config_invalid-jq_withheld", name = *name), name));
        }
        Parser::new(&tokens).parse(Parser::term).map_err(|errors| {
            let (expected, found) = &errors[0];
            self.unexpected(expected.as_str(), found.map_or(self.end(), |token| token.0))
        })
    }

    pub(crate) fn undefined(self, (name, kind): &compile::Error<&str>) -> Problem {
        let problem = match kind {
            _ if library::is_withheld(name) => problem!("config_invalid-jq_withheld"),
            Undefined::Filter(count) => problem!("config_invalid-jq_function", count = *count),
            Undefined::Var | Undefined::Label => problem!("config_invalid-jq_variable"),
            _ => problem!("config_invalid-jq_withheld"),
        };
        self.locate(problem.with("name", *name), name)
    }

    /// Adds the line and the column at which `part`, a slice of the text, starts.
    pub(crate) fn locate(self, problem: Problem, part: &str) -> Problem {
        let before = &self.0[..load::span(self.0, part).start];
        let line = before.split('\n').count();
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        problem.with("line", line).with("column", column)
    }

    fn unexpected(self, expected: &str, found: &str) -> Problem {
        let problem = match found.lines().next() {
            Some(found) => problem!("config_invalid-jq_syntax", found = excerpt(found)),
            None => problem!("config_invalid-jq_end"),
        };
        self.locate(problem.with("expected", expected), found)
    }

    fn end(self) -> &'s str {
        let end = self.0.trim_end().len();
        &self.0[end..end]
    }
}
