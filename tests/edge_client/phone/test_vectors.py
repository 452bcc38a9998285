"""Both clients against the published vectors, bit for bit."""

import json
import subprocess

import numpy as np
import pytest

from edgemapo.core.method import codec
from edgemapo.core.method.layout import Layout
from edgemapo.core.method.replay import Entry, digest, replay
from edgemapo.core.protocol.schema import parse
from support.paths import ROOT
from support.processes import program

VECTORS_FILE, PHONE = ROOT / "docs/reference/test-vectors.json", ROOT / "edge_client/phone"
VECTORS = json.loads(VECTORS_FILE.read_text())

UNDER_NODE = """
import { readFileSync } from "node:fs";
import { decode, digest, expand, partsOf, replay } from "./src/arithmetic.ts";

const bytes = (hex) => Uint8Array.from(Buffer.from(hex, "hex"));
const hex = (floats) => Buffer.from(floats.buffer, floats.byteOffset, floats.byteLength).toString("hex");
const { expansions, codings, replays } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const digests = replays.map((each) => {
  const weights = Float32Array.from(each.weights);
  replay(weights, partsOf(each.layout), each.seed, each.entries.map((entry) => [entry.draw, bytes(entry.hex)]));
  return digest(weights);
});
Promise.all(digests).then((digests) => console.log(JSON.stringify({
  a: expansions.map((each) => hex(expand(partsOf(each.layout), each.seed, each.draw))),
  b: codings.map((each) => hex(decode(bytes(each.hex), partsOf(each.layout)))),
  digests,
})));
"""


def bits(numbers):
    return np.asarray(numbers, "<f4").tobytes().hex()


@pytest.mark.parametrize("case", VECTORS["expansions"])
def test_python_expands_a_seed(case):
    assert bits(parse(Layout, case["layout"]).expand(case["seed"], case["draw"])) == bits(case["a"])


@pytest.mark.parametrize("case", VECTORS["codings"])
def test_python_decodes(case):
    assert bits(codec.decode(bytes.fromhex(case["hex"]), parse(Layout, case["layout"]))) == bits(case["b"])


@pytest.mark.parametrize("case", VECTORS["replays"])
def test_python_replays(case):
    weights = np.array(case["weights"], np.float32)
    entries = [Entry(entry["draw"], bytes.fromhex(entry["hex"])) for entry in case["entries"]]
    replay(weights, parse(Layout, case["layout"]), case["seed"], entries)
    assert digest(weights).hex() == case["digest"]


def test_the_vectors_cover_every_coding():
    first_bytes = {int(case["hex"][:2], 16) for case in VECTORS["codings"]}
    assert first_bytes >= {*codec.BITS, 0x80 | 8, 0x80 | 32}


@pytest.mark.slow
def test_the_browser_client_passes_them(tmp_path):
    esbuild, script = PHONE / "node_modules/.bin/esbuild", tmp_path / "vectors.cjs"
    if not esbuild.exists():
        subprocess.run([program("npm"), "ci"], cwd=PHONE, check=True)
    build = [esbuild, "--bundle", "--platform=node", f"--outfile={script}"]
    subprocess.run(build, input=UNDER_NODE, text=True, cwd=PHONE, check=True)
    assert json.loads(subprocess.check_output([program("node"), script, VECTORS_FILE])) == {
        "a": [bits(case["a"]) for case in VECTORS["expansions"]],
        "b": [bits(case["b"]) for case in VECTORS["codings"]],
        "digests": [case["digest"] for case in VECTORS["replays"]],
    }
