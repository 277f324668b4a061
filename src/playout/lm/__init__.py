"""Language models from Python. PyTorch is imported only once it is needed, and JAX never."""

import importlib
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from playout.errors import PlayoutError, require_extra, unknown
from playout.lm import settings as kinds
from playout.runs import settings_file, team
from playout.runs.config import Config
from playout.runs.folder import RunFolder
from playout.runs.plan import Plan
from playout.runs.progress import waiting
from playout.runs.settings import build, declared, split
from playout.runs.sitting import Folder, Run, Sitting, given_again
from playout.runs.tracking import Callback

if TYPE_CHECKING:
    from playout.lm.assistant import Assistant
    from playout.lm.comparison import Comparison

__all__ = ["evaluate", "label", "load", "train"]


def train(
    method: str,
    model: Folder,
    data: Any,
    *,
    reward: Any = None,
    eval_data: Any = None,
    out: Folder | None = None,
    config: Folder | None = None,
    quiet: bool = False,
    tensorboard: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Trains `model` by sft, reward, dpo, ppo or grpo, and compares it with its start.

    `model` is a hub name, a folder or an earlier run. `data` is a file, `hf:NAME`, a data set, a
    data frame or a list of rows. `reward` is a built-in name, a function, `file.py:name`, a
    reward model, or a list of those. `playout lm METHOD --help` lists the `settings`.
    """
    if method not in kinds.METHODS:
        raise unknown("method", method, kinds.METHODS)
    settings = settings_file.with_file(config, kinds.PREFIX + method, settings)
    limits, own = split(settings, declared(Plan), declared(kinds.METHODS[method][0]))
    plan, chosen = build(Plan, limits), kinds.chosen(method, own)
    if isinstance(chosen, kinds.Online) and not reward:
        raise PlayoutError(
            f"{method} needs --reward: exact, maths, format, tests, file.py:name or a reward model."
        )
    if out is not None:
        RunFolder(out).require_no_run()
    given = {"data": data, "eval_data": eval_data, "reward": reward}
    with team.working(joined(quiet)):
        sitting = Sitting(quiet, load, given, tensorboard, callback)
        return _module("training").begin(sitting, method, model, chosen, plan, out)


def evaluate(
    run: Folder,
    data: Any = None,
    *,
    reward: Any = None,
    model: Folder | None = None,
    trust: bool = False,
    quiet: bool = True,
    **settings: Any,
) -> "Comparison":
    """A run's model beside its start, on the rows that it held out or else on `data`.

    `reward` replaces the run's own, as an independent judge. `model` is its start, if that has
    moved. `settings` are `rows`, `sample`, `seed`, `max_new_tokens` and `columns`.
    """
    how, folder = build(kinds.Judging, settings), _folder(run)
    given = given_again(run, data=None, eval_data=None, reward=None) | {"model": model}
    with waiting("Comparing", quiet):
        return _module("training").evaluate(folder, given, data, reward, how, trust)


def load(run: Folder, *, start: bool = False, trust: bool = False) -> "Assistant":
    """A run's model, to `reply` or, if it is a reward model, to `score`; or that of its `start`."""
    folder = _folder(run)
    return _module("assistant").of_run(folder, start, trust)


def label(
    model: Folder,
    data: Any,
    out: Folder,
    *,
    choose: Callable[[Any, Sequence[str]], int | None] | None = None,
    **settings: Any,
) -> int:
    """Samples two answers to each prompt, and appends the judged pairs to the JSONL file `out`.

    The person at the terminal judges, unless `choose(prompt, answers)` does: it returns the better
    one's index, or None to skip. Returns how many pairs were added.
    """
    how = build(kinds.Labelling, settings)
    return _module("labelling", quiet=False).label(model, data, out, how, choose)


def made(config: Config) -> bool:
    return config.algorithm.startswith(kinds.PREFIX)


def joined(quiet: bool) -> team.Team:
    """The processes that torchrun or accelerate started."""
    _module("training", quiet)
    return _module("parallel").join()


def resume(sitting: Sitting, folder: RunFolder, config: Config, trust: bool) -> Run:
    """The language models' part of `playout.resume`."""
    return _module("training").resume(sitting, folder, config, trust)


def _folder(run: Folder) -> RunFolder:
    folder = RunFolder(run)
    if not made(folder.read_config()):
        raise PlayoutError(f"{folder.path} is not a language model's run. See `playout eval`.")
    return folder


def _module(name: str, quiet: bool = True) -> Any:
    require_extra("A language model", "lm", "torch", "transformers", "peft")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # which would ask a server to
    with waiting("Importing PyTorch", quiet):
        return importlib.import_module(f"{__name__}.{name}")
