//! A short campaign of faults. `./x soak` runs long ones.

use std::process::Command;

use eclusa_tests::{Printed, profile_folder, root};

use crate::fixture::alone;

async fn soak(hosts: &str, servers: &str) -> String {
    let _alone = alone().await;
    let mut soak = Command::new(profile_folder().join("soak"));
    soak.args(["--faults", "100", "--seed", "1", "--hosts", hosts, "--servers", servers]);
    Printed::of(&mut soak, b"").ok().to_owned()
}

#[tokio::test]
async fn one_host_keeps_its_promises_on_a_sharded_cluster() {
    let report = soak("1", "sharded").await;
    assert!(report.contains("2 power losses") && report.contains("2 full disks"), "{report}");
}

#[tokio::test]
async fn three_hosts_keep_theirs_on_replica_sets() {
    let report = soak("3", "replica-sets").await;
    assert!(report.contains("2 store elections") && report.contains("10 swaps"), "{report}");
    assert!(
        report.contains("10 retries") && report.contains("4 requests that outlived"),
        "{report}"
    );
    for change in
        ["changes of settings", "pauses of a job", "renames by", "renames in", "rollbacks"]
    {
        assert!(report.contains(&format!(" 2 {change}")), "{report}");
    }
}

#[test]
fn the_patches_that_break_a_promise_on_purpose_still_apply() {
    for name in ["fence", "commit"] {
        let mut git = Command::new("git");
        git.args(["apply", "--check", &format!("tests/broken/{name}.patch")]).current_dir(root());
        assert_eq!(Printed::of(&mut git, b"").ok(), "");
    }
}
