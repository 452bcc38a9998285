"""The phone page's code under Node."""

import json
import subprocess

from support.paths import ROOT
from support.processes import program

PHONE = ROOT / "edge_client/phone"


def run_under_node(source, folder, argument):
    """What the TypeScript file `source` prints, as JSON. It is given `argument` and the engine's path."""
    esbuild, script = PHONE / "node_modules/.bin/esbuild", folder / "under_node.mjs"
    if not esbuild.exists():
        subprocess.run([program("npm"), "ci"], cwd=PHONE, check=True)
    storage = ROOT / "tests/edge_client/phone/empty_storage.ts"
    options = ["--bundle", "--format=esm", "--external:node:*", f"--alias:idb-keyval={storage}"]
    options += ['--define:WASM_URL="/ort.wasm"', f"--outfile={script}"]
    subprocess.run([esbuild, source, *options], cwd=PHONE, check=True)
    wasm = PHONE / "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm"
    return json.loads(subprocess.check_output([program("node"), script, argument, wasm]))
