//! `docs/tutorial.md`, followed to its end. Only its first step is replaced, by the test's own server.

use std::fs;

use eclusa_tests::root;

use crate::examples::shell;
use crate::fixture::{Plant, alone};

/// Whether the text is as expected, where `…` stands for anything.
fn fits(expected: &str, text: &str) -> bool {
    match expected.split_once('…') {
        None => expected == text,
        Some((head, tail)) => text.strip_prefix(head).is_some_and(|rest| {
            (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|end| fits(tail, end))
        }),
    }
}

#[tokio::test]
#[ignore = "needs Python and PyPI"]
async fn every_command_prints_what_the_page_says() {
    let _alone = alone().await;
    let plant = Plant::new().await;
    let page = fs::read_to_string(root().join("docs/tutorial.md")).unwrap();
    let page = page
        .replace("mongodb://127.0.0.1:27017", &plant.uri)
        .replace("database = \"plant\"", &format!("database = \"{}\"", plant.database.name()));
    shell(&plant, "python3 -m venv .venv");

    let mut commands = 0;
    let parts = Vec::from_iter(page.split("```"));
    for [prose, block] in parts.as_chunks().0 {
        let (language, block) = block.split_once('\n').unwrap();
        if let Some(prose) = prose.trim_end().strip_suffix("`:") {
            plant.eclusa.write(prose.rsplit('`').next().unwrap(), block);
        }
        for step in format!("\n{block}").split("\n$ ").skip(1).filter(|_| language == "console") {
            let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
            let script =
                format!(". .venv/bin/activate; export ECLUSA_DATA=$PWD/own; ({command}) 2>&1 || :");
            let printed = shell(&plant, &script);
            assert!(fits(expected.trim_end(), printed.trim_end()), "$ {command}\n{printed}");
            commands += 1;
        }
    }
    assert_eq!(commands, page.matches("\n$ ").count());
}
