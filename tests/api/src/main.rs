//! Holds a crate's public items to those of a release.
//!
//! `eclusa-api CRATE.json` lists the items that rustdoc found, one a line. With a release's list as
//! a second argument, it fails if a program that was written against that release could break.

use std::collections::BTreeSet;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let json = arguments.next().context("usage: eclusa-api CRATE.json [RELEASED.txt]")?;
    let api = public_api::Builder::from_rustdoc_json(&json).omit_blanket_impls(true).build()?;
    let present: String = api.items().map(|item| format!("{item}\n")).collect();
    let Some(path) = arguments.next() else {
        print!("{present}");
        return Ok(());
    };
    let released = fs::read_to_string(&path).with_context(|| path.clone())?;
    let provided = provided_methods(&serde_json::from_slice(&fs::read(json)?)?);
    let breaks = breaks(&released, &present, &provided);
    ensure!(breaks.is_empty(), "this breaks {path}:\n{}", breaks.join("\n"));
    Ok(())
}

/// As `::Trait::method`, those with a default body, which no implementation has to write.
fn provided_methods(rustdoc: &Value) -> Vec<String> {
    let index = &rustdoc["index"];
    let mut provided = Vec::new();
    for item in index.as_object().into_iter().flat_map(|all| all.values()) {
        for id in item["inner"]["trait"]["items"].as_array().into_iter().flatten() {
            let member = &index[id.to_string()];
            if member["inner"]["function"]["has_body"] == true
                && let (Some(owner), Some(name)) = (item["name"].as_str(), member["name"].as_str())
            {
                provided.push(format!("::{owner}::{name}"));
            }
        }
    }
    provided
}

fn breaks(released: &str, present: &str, provided: &[String]) -> Vec<String> {
    let released: BTreeSet<_> = released.lines().collect();
    let present: BTreeSet<_> = present.lines().collect();
    let closed: Vec<_> = released.iter().filter_map(|item| members_of_closed(item)).collect();
    let widens = |item: &&&str| {
        let path = item.split(['<', '(']).next().unwrap_or(item);
        closed.iter().any(|prefix| item.starts_with(prefix))
            && !provided.iter().any(|method| path.ends_with(method))
    };
    let gone = released.difference(&present).map(|item| format!("gone or changed: {item}"));
    let widened = present.difference(&released).filter(widens);
    gone.chain(widened.map(|item| format!("new in an exhaustive item: {item}"))).collect()
}

/// How the members of an item begin, if programs may rely on knowing them all: the fields and the
/// variants of a type that is not `#[non_exhaustive]`, and the methods of a trait.
fn members_of_closed(item: &str) -> Option<String> {
    let (kind, rest) = item.strip_prefix("pub ")?.split_once(' ')?;
    let path = rest.split(['<', '(', ' ']).next()?.trim_end_matches(':');
    match kind {
        "struct" | "enum" => Some(format!("pub {path}::")),
        "trait" => Some(format!("pub fn {path}::")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::breaks;

    const RELEASED: &str = "pub enum a::Closed
#[non_exhaustive] pub struct a::Open
pub trait a::Role: core::marker::Sized
pub fn a::open(&str)
";

    #[test]
    fn only_what_no_program_can_notice_may_be_added() {
        for (item, count) in [
            ("pub fn a::Closed::name(self)", 0),
            ("pub a::Open::size: u64", 0),
            ("pub a::Closed::Third", 1),
            ("pub fn a::Role::stop(self)", 1),
            ("pub fn a::Role::provided<'a>(self)", 0),
        ] {
            let present = format!("{RELEASED}{item}");
            let provided = ["::Role::provided".into()];
            assert_eq!(breaks(RELEASED, &present, &provided).len(), count, "{item}");
        }
    }

    #[test]
    fn a_changed_signature_is_a_break() {
        let present = RELEASED.replace("&str", "u32");
        assert_eq!(breaks(RELEASED, &present, &[]), ["gone or changed: pub fn a::open(&str)"]);
    }
}
