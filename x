#!/usr/bin/env bash
# Installs what a task needs, then calls cargo.
set -euo pipefail
cd "$(dirname "$0")"

usage() {
    cat >&2 <<'END'
Usage:
  ./x demo             watch readings flow from one collection to another
  ./x demo --serve     then open the console on live data
  ./x test [FILTER]    run the tests against a real mongod
  ./x test --quick     only the unit tests and the quick end-to-end tests, in under two minutes
  ./x test --all       also those that need Python, Node.js, Chromium, promtool, buildah, tinyproxy and a registry
  ./x lint             check formatting and lints, and that the Rust API only grows
  ./x bench [FILTER]   measure against mongoexport, mongoimport and jq
  ./x soak [OPTIONS]   inject faults into every flow at once; --help lists the options
  ./x fuzz [SECONDS]   fuzz each parser for this long, by default 600
  ./x dist             make and check an archive, a Debian package, a wheel and an OCI image
  ./x snapshot         record this release in tests/fixtures, for later ones to be held to

ECLUSA_MONGOD names the mongod to use. Without it, one is taken from PATH or installed
from conda-forge; ECLUSA_MONGODB_VERSION then chooses its version.
END
    exit 2
}

fail() {
    printf 'x: %s\n' "$@" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

tools="${XDG_CACHE_HOME:-$HOME/.cache}/eclusa"
target="${CARGO_TARGET_DIR:-target}"
guests=(-p eclusa-mongodb -p eclusa-jq -p eclusa-json-schema -p eclusa-deadband -p eclusa-webhook-request
    -p eclusa-probe -p eclusa-rogue -p eclusa-stopwatch -p products)
# The suite's modules that share their servers and wait for no long timeout.
quick=(catalogue changes collection command configuration delivery edits files health http init keyed_state keys leaks
    meaning modes placeholders post_collect precedence readers recipes repairs sandbox text_dates trial)
libraries=(eclusa eclusa_bson eclusa_guard eclusa_lenient eclusa_sdk)

need_rust() {
    has cargo || fail "cargo is missing; install Rust 1.95 or later with rustup"
    [[ -d "$(rustc --print target-libdir --target wasm32-wasip2)" ]] && return
    has rustup || fail "Rust's target wasm32-wasip2 is missing, and so is rustup, which would add it"
    rustup target add wasm32-wasip2
}

# Installs a conda-forge package into a folder of its own, and sets `found` to its program.
conda_package() {
    local package=$1 program=$2 folder="$tools/${1//=/-}" installer
    if [[ ! -x "$folder/bin/$program" ]]; then
        installer=$(command -v micromamba mamba conda | head -n 1) || true
        [[ -n "$installer" ]] || fail "$program is missing. Put it on PATH (it comes with $3)," \
            "or install micromamba, mamba or conda, and this script fetches it from conda-forge."
        echo "x: installing $package from conda-forge into $folder" >&2
        "$installer" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$package" >&2
    fi
    found="$folder/bin/$program"
}

need_mongod() {
    if [[ -n "${ECLUSA_MONGOD:-}" ]]; then
        has "$ECLUSA_MONGOD" || fail "ECLUSA_MONGOD names $ECLUSA_MONGOD, which is not a program"
    elif [[ -z "${ECLUSA_MONGODB_VERSION:-}" ]] && has mongod; then
        export ECLUSA_MONGOD=mongod
    else
        conda_package "mongodb=${ECLUSA_MONGODB_VERSION:-8.0.23}" mongod "MongoDB Community Server"
        export ECLUSA_MONGOD=$found
    fi
}

need_database_tools() {
    has mongoexport && has mongoimport && return
    conda_package mongo-tools mongoexport "the MongoDB Database Tools"
    PATH="$PATH:$(dirname "$found")"
}

need_jq() {
    has jq && return
    conda_package jq jq "the package jq"
    PATH="$PATH:$(dirname "$found")"
}

lint_python() {
    local bin="$target/python/bin" bindings="$target/python/bindings"
    [[ -x "$bin/pip" ]] || python3 -m venv "$target/python"
    "$bin/pip" install --quiet ruff mypy --requirement examples/plugins/python/requirements.txt
    "$bin/ruff" check --no-cache --config examples/ruff.toml examples dist tests/projects
    "$bin/ruff" format --no-cache --config examples/ruff.toml --check examples dist tests/projects
    rm -rf "$bindings"
    "$bin/componentize-py" --wit-path wit --world connector-plugin bindings "$bindings"
    MYPYPATH=$bindings "$bin/mypy" --strict --follow-imports silent --cache-dir "$target/python/cache" \
        dist/notices.py examples/client.py examples/plugins/python/*.py examples/plugins/python/eclusa
}

# Has rustdoc describe the libraries' public items, and builds the program that reads that.
describe_api() {
    RUSTDOC="$PWD/tests/api/rustdoc" cargo doc --locked --workspace --lib --no-deps
    cargo build --locked --workspace --bin eclusa-api
}

lint_api() {
    describe_api
    for library in "${libraries[@]}"; do
        for released in tests/fixtures/*/"$library.txt"; do
            [[ -f $released ]] || continue
            "$target/debug/eclusa-api" "$target/doc/$library.json" "$released" tests/fixtures/removals.txt
        done
    done
}

snapshot() {
    local folder remap=()
    # The guests are recorded too, and their panics would name the folders of whoever built them.
    for folder in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do
        remap+=("--remap-path-prefix=$folder=crates")
    done
    export CARGO_TARGET_WASM32_WASIP2_RUSTFLAGS="${remap[*]}"
    touch Cargo.toml
    cargo build --locked --workspace --bins
    folder="tests/fixtures/$("$target/debug/eclusa" --version | cut -d ' ' -f 2)"
    [[ ! -e "$folder" ]] || fail "$folder is there already; a release is recorded once"
    unshare --map-root-user --net sh -ec 'ip link set lo up; exec "$@"' - "$target/debug/snapshot" "$folder"
    describe_api
    for library in "${libraries[@]}"; do
        "$target/debug/eclusa-api" "$target/doc/$library.json" >"$folder/$library.txt"
    done
}

run_tests() {
    local cargo_test=(cargo test --locked --workspace --no-fail-fast)
    # Most tests wait for a server, so one thread for each core would leave cores idle.
    export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 2))}
    cargo build --locked --workspace --bins
    if [[ ${1:-} == --quick ]]; then
        "${cargo_test[@]}" --lib --bins --test conversions --test documents --test forms --test rules --test usage
        exec "${cargo_test[@]}" --test suite -- "${quick[@]/%/::}"
    fi
    exec "${cargo_test[@]}" -- "${@/#--all/--include-ignored}"
}

# With --break, the hosts are built with a patch that the oracle must catch.
soak() {
    if [[ ${1:-} == --break ]]; then
        local patch="tests/broken/${2:-}.patch" status=0
        [[ -f $patch ]] || fail "--break takes fence or commit"
        shift 2
        git apply "$patch"
        cargo build --locked --workspace --bins && cp "$target/debug/eclusa" "$target/debug/eclusa-broken" || status=$?
        git apply --reverse "$patch"
        ((status == 0)) || exit "$status"
        ECLUSA_BINARY=$(realpath "$target/debug/eclusa-broken")
        export ECLUSA_BINARY
    fi
    cargo build --locked --workspace --bins
    exec "$target/debug/soak" "$@"
}

fuzz() {
    local name
    has cargo-fuzz || cargo install --locked cargo-fuzz
    cd fuzz
    for name in $(cargo fuzz list --fuzz-dir .); do
        mkdir -p "corpus/$name"
        cargo fuzz run --fuzz-dir . --features run --sanitizer none --codegen-units 16 "$name" "corpus/$name" seeds \
            -- -dict=words.dict -timeout=10 -max_total_time="${1:-600}"
    done
}

dist() {
    local port
    cargo build --locked --workspace --bin eclusa --release
    rm -rf "$target/dist"
    dist/make "$target/release/eclusa" "$target/dist"
    port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    data=$(mktemp -d)
    "$ECLUSA_MONGOD" --dbpath "$data" --bind_ip 127.0.0.1 --port "$port" >/dev/null &
    server=$!
    trap 'kill $server; wait; rm -rf "$data"' EXIT
    dist/check "$target/dist" "mongodb://127.0.0.1:$port"
}

task=${1:-}
shift || usage
case $task in
demo)
    need_rust
    need_mongod
    cargo build --locked --profile demo --no-default-features --package eclusa-cli --bin eclusa \
        --package eclusa-tests --bin demo
    exec "$target/demo/demo" "$@"
    ;;
test)
    need_rust
    need_mongod
    run_tests "$@"
    ;;
lint)
    need_rust
    cargo fmt --all --check
    cargo clippy --locked --workspace --all-targets -- -D warnings
    cargo clippy --locked --workspace --bins --features eclusa-fuzz/run -- -D warnings
    cargo clippy --locked "${guests[@]}" --target wasm32-wasip2 -- -D warnings
    cargo clippy --locked -p eclusa-templates --examples --target wasm32-wasip2 -- -D warnings
    lint_api
    lint_python
    # The types of the HTTP API come from the command.
    cargo build --locked --workspace --bins
    PATH="$(realpath "$target/debug"):$PATH"
    for folder in examples/plugins/js examples/cms-typescript tests/console; do
        (cd "$folder" && npm install --silent --no-package-lock && npm run --silent check)
    done
    ;;
bench)
    need_rust
    need_mongod
    need_database_tools
    need_jq
    cargo build --locked --workspace --bin eclusa --bin bench --release
    exec "$target/release/bench" "$@"
    ;;
soak)
    need_rust
    need_mongod
    soak "$@"
    ;;
fuzz)
    need_rust
    fuzz "$@"
    ;;
dist)
    need_rust
    need_mongod
    dist
    ;;
snapshot)
    need_rust
    need_mongod
    snapshot
    ;;
*) usage ;;
esac
