//! The console, in a browser. The scenarios are in `tests/console`.

use std::process::Command;

use eclusa_tests::{Eclusa, Printed, cache, probe, profile_folder, root};

use crate::connections::{PASSWORD, with_users};
use crate::fixture::{alone, replica_set};

#[tokio::test]
#[ignore = "needs Node.js and Chromium"]
async fn every_scenario_passes() {
    let _alone = alone().await;
    let plugins = Eclusa::default();
    for version in ["1.0.0", "1.1.0", "2.0.0"] {
        plugins.write(&format!("probe-{version}.wasm"), probe(version));
    }
    let secured = with_users().await;
    let mut node = Command::new("sh");
    node.args([
        "-ec",
        "npm install --silent --no-package-lock; node --test-reporter=spec all.js >&2",
    ]);
    node.current_dir(root().join("tests/console"));
    node.env("ECLUSA", profile_folder().join("eclusa")).env("ECLUSA_CACHE", cache());
    node.env("MONGODB", format!("{}/?directConnection=true", replica_set().await.uri()));
    node.env("SECURED", secured.uri()).env("PASSWORD", PASSWORD).env("PLUGINS", plugins.path(""));
    let printed = Printed::of(&mut node, b"");
    printed.ok();
    assert!(printed.err.contains("fail 0") && printed.err.contains("skipped 0"), "{}", printed.err);
}
