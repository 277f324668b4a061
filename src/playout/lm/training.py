"""Beginning, resuming and judging a run."""

import dataclasses
import datetime
import importlib
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

from playout.errors import PlayoutError
from playout.lm import allocator, data, saving, storage, tasks
from playout.lm.comparison import Comparison, compare
from playout.lm.job import TuningJob
from playout.lm.optimiser import masters
from playout.lm.recorded import Recorded
from playout.lm.settings import PREFIX, Judging, Training
from playout.lm.storage import Source
from playout.lm.tasks import Task
from playout.runs import team
from playout.runs.config import Config, Environment, Setup
from playout.runs.folder import EVALUATION, RunFolder
from playout.runs.plan import Plan
from playout.runs.progress import waiting
from playout.runs.settings import to_json
from playout.runs.sitting import Folder, Run, Sitting


@allocator.keeping_memory()
def begin(
    sitting: Sitting, method: str, model: Folder, settings: Training, plan: Plan, out: Folder | None
) -> Run:
    for name in (storage.MODEL, storage.ADAPTER) if out is not None else ():
        if (RunFolder(str(out)).path / name).exists():
            raise PlayoutError(f"{out} already has a {name}/, which is never overwritten.")
    today = team.current().agreed(str(datetime.date.today()))
    settings = dataclasses.replace(settings, date=settings.date or today)
    with waiting("Reading the data and the model", sitting.quiet):
        task, details = tasks.prepare(method, model, settings, sitting.given, sitting.quiet)
        plan = tasks.planned(task, plan)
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
        if team.current().leads and needed > (free := shutil.disk_usage(folder.path).free):
            raise PlayoutError(
                f"This run needs {needed / 2**30:,.1f} GB in {folder.path}, where "
                f"{free / 2**30:,.1f} GB is free. Choose another --out, or train with --lora 16."
            )
        return _sit(sitting, folder, config, task, jobs)


@allocator.keeping_memory()
def resume(sitting: Sitting, folder: RunFolder, config: Config, trust: bool) -> Run:
    recorded = Recorded(folder, config, trust)
    given = recorded.inputs(sitting.given, "data", "eval_data", "reward")
    start = recorded.start(sitting.given["model"])
    with waiting("Reading the data and the model", sitting.quiet):
        task, details = tasks.prepare(
            recorded.method, start, recorded.settings, given, sitting.quiet
        )
        recorded.require_same(details, sitting.given)
        tasks.require_reward(task, config.plan)
        jobs = [_job(task)]
    config.details |= details
    return _sit(sitting, folder, config, task, jobs)


@allocator.keeping_memory()
def evaluate(
    folder: RunFolder, again: dict[str, Any], rows: Any, reward: Any, how: Judging, trust: bool
) -> Comparison:
    """`again` has the run's own inputs, if they are objects. `rows` and `reward` replace them."""
    recorded = Recorded(folder, folder.read_config(), trust)
    trained, start, settings = recorded.trained(), recorded.start(again["model"]), recorded.settings
    if reward:
        again = again | {"reward": reward}
        settings = dataclasses.replace(settings, reward_weights=())
    if rows is None:
        given = recorded.inputs(
            again, "eval_data" if recorded.has("eval_data") else "data", "reward"
        )
    else:
        given = recorded.inputs(again, "reward") | {"eval_data": rows}
        columns = settings.columns if how.columns is None else how.columns
        settings = dataclasses.replace(settings, columns=columns, holdout=None)
    task, details = tasks.prepare(recorded.method, start, settings, given, True)
    if given["data"] is not None:
        recorded.require_same(details, again)
    task.seen = recorded.details.get("seen") if rows is None else None
    its_own = details["fingerprint"] == recorded.details.get("fingerprint")
    if rows is not None and its_own and not recorded.has("eval_data"):  # given again
        task.held_out, task.seen = data.split(task.held_out, recorded.settings.holdout)[1], 0
    if not task.held_out:
        raise PlayoutError(f"{folder.path} held no rows out. Give some with --data.")
    task.settings = dataclasses.replace(
        settings, max_new_tokens=how.max_new_tokens or settings.max_new_tokens
    )
    return compare(task, trained, how, every_answer=True)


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
        "processes": team.current().size,
        "sharded": bool(job.model.sharded),
    }
    _, caught = sitting.train(job, folder, config, job.checkpoint_bytes)
    weights = job.optimiser.save(("weights/", "rests/"))
    del job
    if not team.current().leads:
        if caught:  # torchrun would take this exit for a failure, and end the lead as it writes
            team.current().each(None)
        return sitting.end(folder, config, None, caught)
    allocator.release_memory()
    with waiting(f"Writing {folder.path / storage.MODEL}", sitting.quiet):
        (folder.path / EVALUATION).unlink(missing_ok=True)
        dtype = torch.float32 if settings.save_precision == "fp32" else torch.bfloat16
        options = {"classifier": task.classifier, "lora": settings.lora, "dtype": dtype}
        saving.export(folder.path, task.source, task.source.encoder(), masters(weights), **options)
    del weights
    allocator.release_memory()
    if caught:
        team.current().each(None)
    comparison = None
    if task.held_out and not caught:
        with waiting("Comparing with the starting model", sitting.quiet):
            trained = Source.of_run(folder.path, task.source.remote_code)
            comparison = compare(task, trained, Judging())
    return sitting.end(folder, config, comparison, caught)
