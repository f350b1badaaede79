# Builds example.wasm. `eclusa plugin dev` runs this too.
set -e
[ -x .venv/bin/pip ] || python3 -m venv .venv
if ! cmp -s requirements.txt .venv/installed.txt; then
    .venv/bin/pip install --quiet --disable-pip-version-check --requirement requirements.txt
    cp requirements.txt .venv/installed.txt
fi
# componentize-py takes the packages of the environment that this variable names.
VIRTUAL_ENV="$PWD/.venv" .venv/bin/componentize-py --quiet --wit-path wit --world collector-plugin \
    componentize eclusa.exports --output example.wasm
