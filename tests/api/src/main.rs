//! Holds a crate's public items to those of a release.
//!
//! `eclusa-api CRATE.json` lists the items that rustdoc found, one a line. With a release's list and
//! the list of removals as further arguments, it fails if a program that was written against that
//! release could break in a way that no removal names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::Value;

/// A private crate of the host, and any modules in it.
static PRIVATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("eclusa_(checks|config|core|engine|mongo|sandbox|store)::([a-z_]+::)*")
        .expect("the pattern is valid")
});

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let json =
        arguments.next().context("usage: eclusa-api CRATE.json [RELEASED.txt REMOVALS.txt]")?;
    let present: String = items(Path::new(&json))?.iter().map(|item| format!("{item}\n")).collect();
    let Some(path) = arguments.next() else {
        print!("{present}");
        return Ok(());
    };
    let released = fs::read_to_string(&path).with_context(|| path.clone())?;
    let removals = fs::read_to_string(arguments.next().context("the removals are missing")?)?;
    let is_kept = |item: &&str| {
        !removals.lines().any(|name| {
            item.starts_with(&format!("pub async fn {name}("))
                || item.starts_with(&format!("pub fn {name}("))
        })
    };
    let released = Vec::from_iter(released.lines().filter(is_kept)).join("\n");
    let provided = provided_methods(&serde_json::from_slice(&fs::read(json)?)?);
    let breaks = breaks(&released, &present, &provided);
    ensure!(breaks.is_empty(), "this breaks {path}:\n{}", breaks.join("\n"));
    Ok(())
}

/// A crate's public items. Rustdoc leaves out what it re-exports from the host's private crates, so
/// that is taken from their own descriptions, and shown under this crate's name.
fn items(json: &Path) -> Result<BTreeSet<String>> {
    let describe = |json: &Path| {
        let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
        anyhow::Ok(Vec::from_iter(api.items().map(ToString::to_string)))
    };
    let mut items = describe(json)?;
    let rustdoc: Value = serde_json::from_slice(&fs::read(json)?)?;
    let mut reexports = BTreeMap::<_, BTreeSet<_>>::new();
    for item in rustdoc["index"].as_object().into_iter().flat_map(|all| all.values()) {
        let source = item["inner"]["use"]["source"].as_str().unwrap_or_default();
        if let Some(((krate, _), (_, name))) = source.split_once("::").zip(source.rsplit_once("::"))
            && PRIVATE.is_match(source)
        {
            reexports.entry(krate).or_default().insert(name);
        }
    }
    for (krate, names) in reexports {
        items.retain(|item| !names.iter().any(|name| *item == format!("pub use eclusa::{name}")));
        let inner = describe(&json.with_file_name(format!("{krate}.json")))?;
        items.extend(
            inner.into_iter().filter(|item| subject(item).is_some_and(|name| names.contains(name))),
        );
    }
    Ok(items.iter().map(|item| PRIVATE.replace_all(item, "eclusa::").into()).collect())
}

/// The name of the type or the function that an item is, or belongs to.
fn subject(item: &str) -> Option<&str> {
    let item = item
        .rsplit_once(" for ")
        .filter(|_| item.starts_with("impl"))
        .map_or(item, |(_, subject)| subject);
    item[PRIVATE.find(item)?.end()..].split(|c: char| !c.is_alphanumeric() && c != '_').next()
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
