// Writes dist/ (or the folder given). Every file is gzipped, and all but index.html are named by their content.
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";
import { gzipSync } from "fflate";

const FIRST_VISIT_BYTES = 5_000_000;
const files = new Map();

function asset(stem, suffix, content) {
  const name = `${stem}-${createHash("sha256").update(content).digest("hex").slice(0, 12)}.${suffix}`;
  files.set(name, content);
  return `/${name}`;
}

async function bundled(stem, suffix, source, constants = {}) {
  const { outputFiles } = await build({
    entryPoints: [source],
    bundle: true,
    minify: true,
    write: false,
    format: "esm",
    target: ["es2022", "safari16.4"],
    define: Object.fromEntries(Object.entries(constants).map(([name, url]) => [name, JSON.stringify(url)])),
  });
  return asset(stem, suffix, outputFiles[0].contents);
}

function licences() {
  const { packages } = JSON.parse(readFileSync("package-lock.json", "utf8"));
  const shipped = Object.entries(packages).filter(([folder, entry]) => folder && !entry.dev);
  const notices = shipped.map(([folder, entry]) => {
    const names = readdirSync(folder).filter((name) => /^(licen[cs]e|notice)/i.test(name));
    const texts = names.sort().map((name) => readFileSync(`${folder}/${name}`, "utf8"));
    return [`== ${folder.split("node_modules/").pop()} ${entry.version} (${entry.license})`, ...texts].join("\n\n");
  });
  // The onnxruntime packages carry no licence file, nor the notices of the code that is compiled into the WASM.
  // onnxruntime-notices.txt is ThirdPartyNotices.txt from the Python wheel of the same version.
  const [licence, compiledIn] = ["licence", "notices"].map((name) => readFileSync(`onnxruntime-${name}.txt`, "utf8"));
  return Buffer.from([licence, ...notices, "== Third-party code in onnxruntime", compiledIn].join("\n\n"));
}

const WASM_URL = asset("ort", "wasm", readFileSync("node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm"));
const WORKER_URL = await bundled("worker", "js", "src/worker.ts", { WASM_URL });
const links = {
  "page.ts": await bundled("page", "js", "src/page.ts", { WORKER_URL }),
  "page.css": await bundled("page", "css", "src/page.css"),
  "licences.txt": asset("licences", "txt", licences()),
};
const page = readFileSync("src/index.html", "utf8").replace(/"\.\/([\w.]+)"/g, (_, name) => `"${links[name]}"`);
files.set("index.html", Buffer.from(page));

// fflate gives the same bytes under every version of Node, which zlib does not.
const packed = [...files].map(([name, content]) => [name, gzipSync(content, { level: 9, mem: 12, mtime: 0 })]);
const total = packed.reduce((sum, [, content]) => sum + content.length, 0);
if (total > FIRST_VISIT_BYTES) throw new Error(`A first visit would take ${total} bytes, over ${FIRST_VISIT_BYTES}.`);

const out = process.argv[2] ?? "dist";
mkdirSync(out, { recursive: true });
for (const name of readdirSync(out)) if (name.endsWith(".gz")) rmSync(`${out}/${name}`);
for (const [name, content] of packed) writeFileSync(`${out}/${name}.gz`, content);
console.log(`${out}: ${total} bytes`);
