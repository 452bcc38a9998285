"""A run's model, taken out of its folder."""

import logging
from importlib.util import find_spec
from pathlib import Path

from ...aggregator.store.database import read_run
from ...aggregator.store.history import History
from ...core.bundle import TOKENIZER
from ...core.errors import UserError, install_hint
from ...core.files import PathLike, write_file
from ...core.outputs import check_output, contains
from ...edge_client.predict import Predictor

log = logging.getLogger(__name__)

MAX_PTE_ROWS = 1024


def trained_model(run: PathLike, round: int | str = "last") -> Predictor:
    """The model at the "last" committed round, the "best" evaluated one, or a recent one. The run may be going on."""
    wanted = str(round).strip().lower()
    if wanted not in ("last", "best") and not (wanted.isdecimal() and len(wanted) < 16):
        raise UserError(f"--round is {round!r}. Give last, best, or a round's number.")
    with read_run(run) as store:
        history = History(store)
        if wanted != "last":
            if (target := store.facts.best_round if wanted == "best" else int(wanted)) is None:
                raise UserError(f"{run} has no best round, since no evaluation has been kept. Give --round last.")
            history.rewind(target)
            log.info("Taking round %d of %d.", target, store.round)
        return Predictor(history.bundle, history.weights, history.round)


def finish(
    run: PathLike, out: PathLike, *, model: object = None, round: int | str = "last", pte_rows: int = 1
) -> list[Path]:
    """Write the trained model in the format that `out`'s suffix names, or in each into the folder `out`.

    `model` is what was exported: a module, a built-in name or `file.py:function`. A .pte file is made from it, so
    without it a folder gets one only for a built-in task. That file takes batches of exactly `pte_rows`.
    A model of text comes with its tokenizer.
    """
    try:
        return _finish(run, Path(out), model, round, pte_rows)
    except ModuleNotFoundError as error:
        raise UserError(f"Finishing needs {error.name}. {install_hint('export')}") from None


def _finish(run: PathLike, out: Path, model: object, round: int | str, pte_rows: int) -> list[Path]:
    from .files import SUFFIXES, write_files

    if out.is_dir() or not (out.suffix or out.exists()):
        paths = {suffix: out / f"model{suffix}" for suffix in SUFFIXES}
    elif out.suffix.lower() in SUFFIXES:
        paths = {out.suffix.lower(): out}
    else:
        raise UserError(f"{out} names no format. End it in {', '.join(SUFFIXES)}, or give a folder for all three.")
    if not 1 <= pte_rows <= MAX_PTE_ROWS:
        raise UserError(f"pte_rows is {pte_rows}. It must be from 1 to {MAX_PTE_ROWS}.")
    trained = trained_model(run, round)
    if ".pte" in paths and model is None:
        from ...models import TASKS

        if trained.bundle.manifest.name in TASKS:
            model = trained.bundle.manifest.name
    if ".pte" in paths and (advice := _why_no_pte(model)):
        if len(paths) == 1:
            raise UserError(advice)
        if (stale := paths.pop(".pte")).exists():
            raise UserError(f"{stale} would be left holding an older model. {advice}")
        log.warning("Leaving out %s. %s", stale, advice)
    for path in paths.values():
        check_output(path, "a finished model", lambda file: contains(file, b"edgemapo", b"model_digest"))
    if not trained.round:
        log.warning("These are the initial weights of %s, before any round.", run)
    tokenizer = {_tokenizer_path(out, paths): trained.bundle.tokenizer()} if trained.rows.text else {}
    for path in tokenizer:
        check_output(path, "a finished model's tokenizer", lambda file: contains(file, b'"strategy":{"Fixed"'))
    write_files(trained, paths, model, pte_rows)
    for path, content in tokenizer.items():
        write_file(path, content)
    return [*paths.values(), *tokenizer]


def _tokenizer_path(out: Path, paths: dict[str, Path]) -> Path:
    return out.with_suffix(f".{TOKENIZER}") if out in paths.values() else out / TOKENIZER


def _why_no_pte(model: object) -> str | None:
    if not find_spec("executorch"):
        return f"A .pte file needs ExecuTorch. {install_hint('executorch')}"
    if model is None:
        return "A .pte file is made from your module. Name it with --model file.py:function."
    return None
