// Builds the files that the server ships. With --check it only says whether they are current.

import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { buildSync } from "esbuild";

const ASSETS = "../src/consortium/server/console/assets";

const { outputFiles } = buildSync({
  entryPoints: ["src/console.ts", "src/terminal.ts", "src/console.css", "src/icon.svg"],
  loader: { ".svg": "copy" },
  outdir: ASSETS,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox120", "safari17.5"],
  legalComments: "none",
  banner: { js: "/* Built from console/src. Licences: LICENSES.txt */" },
  write: false,
});
const built = new Map(outputFiles.map(({ path, text }) => [basename(path), text]));

const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));
const licences = Object.entries(dependencies).map(
  ([name, version]) =>
    `${name} ${version}\n\n${readFileSync(`node_modules/${name}/LICENSE`, "utf8").trim()}\n`,
);
built.set("LICENSES.txt", licences.join("\n\n"));

const shipped = new Map(
  readdirSync(ASSETS).map((name) => [name, readFileSync(join(ASSETS, name), "utf8")]),
);
const stale = [...new Set([...built.keys(), ...shipped.keys()])].filter(
  (name) => built.get(name) !== shipped.get(name),
);

if (!process.argv.includes("--check")) {
  for (const name of stale) {
    if (built.has(name)) writeFileSync(join(ASSETS, name), built.get(name));
    else rmSync(join(ASSETS, name));
  }
} else if (stale.length) {
  console.error(
    `Not as their source builds them: ${stale.join(", ")}. Run \`npm run build\` in console/.`,
  );
  process.exit(1);
}
