# Builds example.wasm. `eclusa plugin dev` runs this too.
set -e
if ! cmp -s package.json node_modules/.installed.json; then
    npm install --loglevel error --no-audit --no-fund
    cp package.json node_modules/.installed.json
fi
node_modules/.bin/jco componentize eclusa/exports.js --bundle --bundle-config eclusa/bundle.js \
    --wit wit --world-name collector-plugin --disable http --disable fetch-event --out example.wasm
