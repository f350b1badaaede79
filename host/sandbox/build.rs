//! Builds the built-in guests, which the library embeds.

use std::path::{Path, PathBuf};
use std::process::{Command, exit};
use std::{env, fs};

use sha2::{Digest, Sha256};

const TARGET: &str = "wasm32-wasip2";
const GUESTS: [&str; 5] = ["mongodb", "jq", "json-schema", "deadband", "webhook-request"];

fn main() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for input in ["guest", "host/bson", "host/guard", "wit", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    if !has_target() {
        println!("cargo::error=the {TARGET} target is missing; run: rustup target add {TARGET}");
        return;
    }

    // The outer cargo holds a lock on its own directory, so the guest gets one beside it.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("guest");
    for guest in GUESTS {
        let component = build(guest, &workspace, &target_dir);
        let digest = hex::encode(Sha256::digest(&component));
        fs::write(out.join(format!("{guest}.sha256")), digest).expect("OUT_DIR is writable");
        fs::write(out.join(format!("{guest}.wasm")), component).expect("OUT_DIR is writable");
    }
}

fn build(guest: &str, workspace: &Path, target_dir: &Path) -> Vec<u8> {
    let package = format!("eclusa-{guest}");
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args(["rustc", "--locked", "--package", &package, "--profile", "guest"]);
    cargo.args(["--crate-type", "cdylib"]);
    cargo.args(["--target", TARGET, "--target-dir"]).arg(target_dir).current_dir(workspace);
    for host_only in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(host_only);
    }
    if !cargo.status().expect("cargo starts").success() {
        exit(1);
    }
    let file = format!("guest/{}.wasm", package.replace('-', "_"));
    fs::read(target_dir.join(TARGET).join(file)).expect("cargo built the guest")
}

fn has_target() -> bool {
    let rustc = env::var_os("RUSTC").expect("cargo sets RUSTC");
    let found = Command::new(rustc).args(["--print", "target-libdir", "--target", TARGET]).output();
    found.is_ok_and(|found| Path::new(String::from_utf8_lossy(&found.stdout).trim()).is_dir())
}
