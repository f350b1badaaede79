//! What the command does before it needs a data folder.

use std::process::{Command, Output};

fn eclusa(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_eclusa")).args(arguments).output().unwrap()
}

#[test]
fn help_has_examples() {
    for command in
        "apply export history rollback rename delete collect deliver serve status".split(' ')
    {
        let help = String::from_utf8(eclusa(&[command, "--help"]).stdout).unwrap();
        assert!(help.contains(&format!("  eclusa {command}")), "{help}");
    }
}

#[test]
fn wrong_usage_exits_with_2_and_is_a_problem_under_json() {
    assert_eq!(eclusa(&["collect"]).status.code(), Some(2));
    let output = eclusa(&["--json", "collect", "a/b", "--param", "tag"]);
    let problem: serde_json::Value = serde_json::from_slice(&output.stderr).unwrap();
    assert_eq!((output.status.code(), problem["code"].as_str()), (Some(2), Some("usage_invalid")));
}
