"""From a method, a model and data to a finished run, and from a run folder back to its task."""

import dataclasses
import datetime
import importlib
import math
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

from playout.errors import PlayoutError
from playout.lm import data, forms, hardware, records, storage
from playout.lm.comparison import Comparison, compare
from playout.lm.job import Task, TuningJob
from playout.lm.model import context_of
from playout.lm.recorded import Recorded
from playout.lm.rewards import Rewards
from playout.lm.settings import PREFIX, Judging, Online, Training
from playout.lm.storage import Source
from playout.runs import code
from playout.runs.config import Config, Environment, Setup
from playout.runs.files import replace_file
from playout.runs.folder import RunFolder
from playout.runs.plan import Plan
from playout.runs.progress import waiting
from playout.runs.settings import to_json
from playout.runs.sitting import Folder, Run, Sitting
from playout.runs.text import json_text

FEWEST_STEPS, MOST_WARMUP = 30, 20
LORA_RATE = 10  # adapters start at zero, and need a higher rate than whole weights
EVALUATION = "evaluation.json"


@hardware.keeping_memory()
def begin(
    sitting: Sitting, method: str, model: Folder, settings: Training, plan: Plan, out: Folder | None
) -> Run:
    for name in (storage.MODEL, storage.ADAPTER) if out is not None else ():
        if (RunFolder(str(out)).path / name).exists():
            raise PlayoutError(f"{out} already has a {name}/, which is never overwritten.")
    settings = dataclasses.replace(settings, date=settings.date or str(datetime.date.today()))
    with waiting("Reading the data and the model", sitting.quiet):
        task, details = _task(method, model, settings, sitting.given, sitting.quiet)
        plan = _planned(task, plan)
        jobs = [_job(task)]
    config = Config(
        PREFIX + method,
        Environment(Path(details["data"] or "data").name, None, None),
        Setup(seed=settings.seed),
        plan,
        to_json(task.settings),
        details,
        {"torch": torch.__version__, "transformers": transformers.__version__},
    )
    folder = RunFolder.numbered(f"{method}-{Path(model).name}") if out is None else RunFolder(out)
    with folder.created(config):
        # A checkpoint is written beside the last one, and so is the model beside both.
        needed = jobs[0].checkpoint_bytes + max(jobs[0].checkpoint_bytes, jobs[0].model_bytes)
        if needed > (free := shutil.disk_usage(folder.path).free):
            raise PlayoutError(
                f"This run needs {needed / 2**30:,.1f} GB in {folder.path}, where "
                f"{free / 2**30:,.1f} GB is free. Choose another --out, or train with --lora 16."
            )
        return _sit(sitting, folder, config, task, jobs)


@hardware.keeping_memory()
def resume(sitting: Sitting, folder: RunFolder, config: Config, trust: bool) -> Run:
    recorded = Recorded(folder, config, trust)
    given = recorded.inputs(sitting.given, "data", "eval_data", "reward")
    start = recorded.start(sitting.given["model"])
    with waiting("Reading the data and the model", sitting.quiet):
        task, details = _task(recorded.method, start, recorded.settings, given, sitting.quiet)
        recorded.require_same(details, sitting.given)
        _require_reward(task, config.plan)
        jobs = [_job(task)]
    config.details |= details
    return _sit(sitting, folder, config, task, jobs)


@hardware.keeping_memory()
def evaluate(
    folder: RunFolder, again: dict[str, Any], rows: Any, reward: Any, how: Judging, trust: bool
) -> Comparison:
    """`again` has the run's own inputs, if they are objects. `rows` and `reward` replace them."""
    recorded = Recorded(folder, folder.read_config(), trust)
    trained, start, settings = recorded.trained(), recorded.start(again["model"]), recorded.settings
    if reward:
        again, settings = (
            again | {"reward": reward},
            dataclasses.replace(settings, reward_weights=()),
        )
    if rows is None:
        given = recorded.inputs(
            again, "eval_data" if recorded.has("eval_data") else "data", "reward"
        )
    else:
        given = recorded.inputs(again, "reward") | {"eval_data": rows}
        columns = settings.columns if how.columns is None else how.columns
        settings = dataclasses.replace(settings, columns=columns, holdout=None)
    task, details = _task(recorded.method, start, settings, given, True)
    if given["data"] is not None:
        recorded.require_same(details, again)
    task.seen = recorded.details.get("seen") if rows is None else None
    if not task.held_out:
        raise PlayoutError(f"{folder.path} held no rows out. Give some with --data.")
    task.settings = dataclasses.replace(
        settings, max_new_tokens=how.max_new_tokens or settings.max_new_tokens
    )
    return compare(task, trained, how, every_answer=True)


def _task(
    method: str, model: Any, settings: Training, given: dict[str, Any], quiet: bool
) -> tuple[Task, dict[str, Any]]:
    """And what a run must record to build it again."""
    sources = {name: given[name] for name in ("data", "eval_data") if given[name] is not None}
    examples = {name: data.examples(source, settings) for name, source in sources.items()}
    rewards = None
    if given["reward"]:
        rewards = Rewards(given["reward"], settings, settings.reward_weights)
        rewards.require([example for rows in examples.values() for example in rows])
    source = model if isinstance(model, Source) else Source.find(model, settings.trust_remote_code)
    encoder, context = source.encoder(settings), context_of(source.config())
    if not encoder.ends:
        raise PlayoutError(
            f"{source.name} has no token that ends a text, so it is not a causal model."
        )
    sets = {
        name: data.encode(records.label_of(sources[name]), rows, encoder, settings, context)
        for name, rows in examples.items()
    }
    items = sets["data"].items if "data" in sets else []
    if "eval_data" in sets:
        held_out = sets["eval_data"].items[: settings.holdout]
    else:
        items, held_out = data.split(items, settings.holdout)
    first, seen = (items or sets["eval_data"].items)[0].example.prompt, data.seen(items, held_out)
    if not quiet:
        form = "plain text (see --chat)" if isinstance(first, str) else "conversations"
        note = f"Training on {len(items):,}, holding out {len(held_out):,}, as {form}."
        print(*sets.values(), note, sep="\n", file=sys.stderr)
    names = rewards.names if rewards else None
    details = {
        "model": source.name,
        "revision": source.revision,
        **{name: records.name_of(one) or "" for name, one in sources.items()},
        "reward": names,
        "reward_revisions": rewards.revisions if rewards else {},
        "signatures": {name: code.signature(name) for name in Recorded.code_in(source, names)},
        "fingerprint": next(iter(sets.values())).fingerprint,
        "rows": {"trained": len(items), "held_out": len(held_out)},
        "seen": seen,
        "counts": {name: dict(one.counts) for name, one in sets.items()},
        "chat": not isinstance(first, str) or forms.is_transcript(first),
    }
    return Task(method, settings, source, encoder, items, held_out, rewards, seen), details


def _planned(task: Task, plan: Plan) -> Plan:
    """Also settles the defaults that follow from the plan and the model."""
    settings: Training = task.settings
    _require_reward(task, plan)
    steps = math.ceil((settings.epochs or 1) * len(task.items) / settings.batch_size)
    if settings.epochs:
        plan = dataclasses.replace(plan, steps=min(steps, plan.steps or steps))
    plan = plan.or_steps(max(steps, FEWEST_STEPS))
    width = task.source.config().get_text_config().hidden_size
    defaults: dict[str, Any] = {
        "learning_rate": float(
            f"{settings.rate / width * (LORA_RATE if settings.lora else 1):.2g}"
        ),
        "warmup_steps": min(MOST_WARMUP, (plan.steps or FEWEST_STEPS) // 10),
    }
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    task.settings = dataclasses.replace(settings, **unset)
    return plan


def _require_reward(task: Task, plan: Plan) -> None:
    if plan.until is not None and not (isinstance(task.settings, Online) and task.held_out):
        raise PlayoutError(
            "until is a reward on held-out rows, so it needs those, and ppo or grpo."
        )


def _job(task: Task) -> TuningJob:
    return importlib.import_module(f"playout.lm.{task.method}").Job(task)


def _sit(
    sitting: Sitting, folder: RunFolder, config: Config, task: Task, jobs: list[TuningJob]
) -> Run:
    """The Job comes in a list, so that taking it out frees its memory for the comparison."""
    job, settings = jobs.pop(), task.settings
    config.details["hardware"] = {
        "device": job.model.device.type,
        "precision": job.model.precision,
        "micro_tokens": job.model.micro_tokens,
        "kept_tokens": job.model.kept_tokens,
        "shared_prefixes": job.model.shares,
    }
    _, caught = sitting.train(job, folder, config, job.follow, job.checkpoint_bytes)
    weights = job.optimiser.masters()
    del job
    hardware.release_memory()
    with waiting(f"Writing {folder.path / storage.MODEL}", sitting.quiet):
        (folder.path / EVALUATION).unlink(missing_ok=True)
        dtype = torch.float32 if settings.save_precision == "fp32" else torch.bfloat16
        options = {"classifier": task.classifier, "lora": settings.lora, "dtype": dtype}
        storage.export(folder.path, task.source, task.source.encoder(), weights, **options)
    del weights
    hardware.release_memory()
    comparison = None
    if task.held_out and not caught:
        with waiting("Comparing with the starting model", sitting.quiet):
            comparison = compare(
                task, Source.of_run(folder.path, task.source.remote_code), Judging()
            )
        with folder.writing():
            text = json_text(dataclasses.asdict(comparison), indent=2)
            replace_file(folder.path / EVALUATION, f"{text}\n".encode())
    return sitting.end(folder, config, comparison, caught)
