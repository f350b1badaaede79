//! Every problem that the code can give is worded, with a hint, in both languages, and documented.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use eclusa_tests::root;

const CRATES: [&str; 8] = [
    "host/guard",
    "host/core",
    "guest/sdk",
    "guest/mongodb",
    "guest/jq",
    "guest/json-schema",
    "guest/deadband",
    "guest/webhook-request",
];

/// Each entry's text, by name.
fn entries(language: &str) -> BTreeMap<String, String> {
    let mut entries = BTreeMap::<_, String>::new();
    for folder in CRATES {
        let text = fs::read_to_string(root().join(folder).join(format!("locales/{language}.ftl")))
            .unwrap();
        let mut name = String::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            if line.starts_with(char::is_alphabetic) {
                name = line.split(' ').next().unwrap().to_owned();
            }
            entries.entry(name.clone()).or_default().push_str(line);
        }
    }
    entries.remove("");
    // A word that other entries quote.
    entries.remove("kind");
    entries
}

pub(crate) fn source(folder: &Path) -> String {
    let read = |entry: fs::DirEntry| {
        if entry.path().is_dir() {
            source(&entry.path())
        } else {
            fs::read_to_string(entry.path()).unwrap()
        }
    };
    fs::read_dir(folder).unwrap().flatten().map(read).collect()
}

#[test]
fn both_languages_have_the_same_entries_and_variables() {
    let variables = |text: &str| -> BTreeSet<_> {
        let names =
            text.split("{ $").skip(1).map(|rest| rest.split(' ').next().unwrap().to_owned());
        names.filter(|name| name != "kind").collect()
    };
    let english = entries("en");
    let portuguese = entries("pt-BR");
    assert!(english.keys().eq(portuguese.keys()));
    for ((name, english), portuguese) in english.iter().zip(portuguese.values()) {
        assert_eq!(variables(english), variables(portuguese), "{name}");
        assert!(english.contains(".hint =") && portuguese.contains(".hint ="), "{name}");
    }
}

#[test]
fn the_code_and_the_catalogues_name_the_same_entries() {
    let crates = ["host", "guest"]
        .iter()
        .flat_map(|side| fs::read_dir(root().join(side)).unwrap().flatten());
    let code: String = crates.map(|folder| source(&folder.path().join("src"))).collect();
    let entries = entries("en");
    let codes: BTreeSet<_> = entries.keys().map(|name| name.split('-').next().unwrap()).collect();
    let named = code
        .split("problem!(")
        .skip(1)
        .filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next());
    let with_reason = code.split('"').filter(|text| {
        !text.contains(' ') && text.split_once('-').is_some_and(|(code, _)| codes.contains(code))
    });
    // The SDK's documentation has an example of its own.
    for name in named.chain(with_reason).filter(|name| *name != "key_invalid-array") {
        assert!(entries.contains_key(name), "{name} has no entry");
    }
    // These take the reason of a `value_invalid` under another code.
    let is_recoded =
        |name: &str| ["-wrapper", "-number", "-date_unit"].iter().any(|end| name.ends_with(end));
    for name in entries.keys().filter(|name| !is_recoded(name)) {
        assert!(code.contains(&format!("\"{name}\"")), "{name} is never given");
    }
}

#[test]
fn every_code_is_documented() {
    let page = fs::read_to_string(root().join("docs/problems.md")).unwrap();
    for name in entries("en").keys() {
        assert!(page.contains(&format!("`{}`", name.split('-').next().unwrap())), "{name}");
    }
}
