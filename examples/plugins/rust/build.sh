# Builds example.wasm. `eclusa plugin dev` runs this too.
set -e
cargo build --release --target wasm32-wasip2 --target-dir target
cp target/wasm32-wasip2/release/example.wasm example.wasm
