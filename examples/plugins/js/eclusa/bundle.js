// Configures the bundler that jco runs. It adds a table from each line of the bundle to the
// author's own file and line, by which a crash is reported.

import { eachMapping, TraceMap } from "@jridgewell/trace-mapping";

/** @import { RolldownOptions } from "rolldown" */

/** @type {RolldownOptions} */
export default {
  external: [/^eclusa:/],
  // By default jco rewrites the code for ES2016, which has no BigInt and no top-level await.
  transform: { target: "es2022" },
  // The map's paths are then relative to the project.
  output: { dir: "..", sourcemap: "hidden" },
  plugins: [
    {
      name: "source-lines",
      generateBundle(_, files) {
        for (const [name, file] of Object.entries(files)) {
          if (file.type === "asset") {
            // jco refuses a bundle of more than one file.
            delete files[name];
          } else {
            const table = JSON.stringify(ownLines(String(file.map)));
            file.code += `\nglobalThis.eclusaSourceLines = ${table};\n`;
          }
        }
      },
    },
  ],
};

/** @type {(map: string) => Record<number, string>} */
function ownLines(map) {
  /** @type {Record<number, string>} */
  const lines = {};
  eachMapping(new TraceMap(map), ({ generatedLine, source, originalLine }) => {
    if (source !== null && !/^eclusa\/|node_modules\//.test(source)) {
      lines[generatedLine] ??= `${source}:${originalLine}`;
    }
  });
  return lines;
}
