"""A search: Optuna proposes and prunes, and `study.json` records each trial as it ends."""

import dataclasses
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from playout.errors import PlayoutError
from playout.maths.comparisons import probability_of_improvement
from playout.maths.intervals import Interval, mean_interval
from playout.runs import code, curves, settings_file
from playout.runs.files import replace_file
from playout.runs.folder import RunFolder
from playout.runs.job import Row
from playout.runs.progress import say, waiting
from playout.runs.settings import declared, spelt, split
from playout.runs.sitting import Folder
from playout.tuning import spaces, trainer
from playout.tuning.settings import Tuning

FORMAT = 1
LOOKS = 10  # at a trial's curve, any of which but the first two may end it
AT_RANDOM = 6  # trials, before the search follows its results
FRESH = 10**6  # from the search's seed to those that confirm
STATES = {"done": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.PRUNED}


@dataclasses.dataclass(frozen=True)
class Tuned:
    path: Path
    config: Path  # for `train`
    settings: dict[str, Any]  # in it, beyond those that were fixed; none if the defaults won
    measure: str
    winner: Interval  # these three are from the fresh seeds
    defaults: Interval
    improvement: Interval  # the chance that a seed of the winner beats one of the defaults
    trials: list[dict[str, Any]]
    unwritten: list[str]  # settings that were Python objects, which the file lacks

    def __str__(self) -> str:
        pruned = sum(trial["state"] != "done" for trial in self.trials)
        lines = [f"{len(self.trials)} trials, {pruned} of them ended early. On fresh seeds:"]
        for name, (mean, low, high) in ("winner", self.winner), ("defaults", self.defaults):
            lines.append(f"  {name:<9} {self.measure} {mean:z,.4g} ({low:z,.4g} to {high:z,.4g})")
        verdict = "The winner did not beat the defaults, which are kept."
        if self.settings:
            sure = "" if self.improvement.low > 0.5 else ", which may be luck"
            verdict = f"The winner is ahead in {self.improvement.mean:.0%} of pairs of seeds{sure}:"
            verdict += f"\n  {_as_flags(self.settings)}"
        lacking = f", and give {', '.join(self.unwritten)} again" * bool(self.unwritten)
        return "\n".join([*lines, verdict, f"Train with --config {self.config}{lacking}"])


class Study:
    def __init__(
        self, algorithm: str, env: Any, how: Tuning, fixed: Any, out: Folder | None, quiet: bool
    ) -> None:
        self.algorithm, self.env, self.how, self.quiet = algorithm, env, how, quiet
        self.kind = trainer.settings_class(algorithm, env)
        self.fixed, self.steps = fixed, how.steps
        for name in {"until", "seeds", "callback", "tensorboard"} & self.fixed.keys():
            raise PlayoutError(f"{name} does not apply to tune. Leave it out.")
        asked: dict[str, Any] = spaces.asked(how.search)
        split(asked, declared(self.kind))
        spaces.Space(self.kind, {name: x for name, x in asked.items() if "*" not in x}, {})
        written = {name: _written(x) for name, x in (fixed | {"env": env}).items()}
        self.unwritten = [name for name, x in written.items() if x is None]
        where, inner = written.pop("env"), getattr(env, "unwrapped", env)
        label = Path(where).name if isinstance(where, str) else type(inner).__name__
        if out is None:  # there is no telling whether an object is the one of an earlier search
            home = RunFolder.numbered if self.unwritten else RunFolder.named
            out = home(f"tune-{algorithm}-{label}").path
        self.folder = RunFolder(out)
        self.file = self.folder.path / "study.json"
        asked = dict(algorithm=algorithm, env=where or label, steps=self.steps, seed=how.seed)
        asked |= dict(search=how.search, fixed=written)
        self.record: dict[str, Any] = {
            "format": FORMAT,
            "asked": json.loads(json.dumps(asked)),
            "trials": [],
        }

    def run(self) -> Tuned:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.folder.require_no_run("A search needs a folder of its own")
        with self.folder.locked():
            self._open()
            began, trials = time.monotonic(), self.record["trials"]
            while len(trials) < self.how.trials:
                if len(trials) > 1 and time.monotonic() - began > 60 * (self.how.minutes or np.inf):
                    break
                trials.append(json.loads(json.dumps(self._trial(len(trials)))))
                self._save()
            return self._confirmed()

    def _open(self) -> None:
        if not self.file.exists():
            if any(
                file != self.folder.lock_file and file.name != ".trial"
                for file in self.folder.path.iterdir()
            ):
                raise PlayoutError(
                    f"{self.folder.path} holds something else. Choose another --out."
                )
            return
        with self.folder.reading(self.file):
            saved = json.loads(self.file.read_bytes())
            for name in (k for k, x in self.record["asked"].items() if x != saved["asked"][k]):
                raise PlayoutError(
                    f"{self.folder.path} holds a search whose {name} is {saved['asked'][name]}. "
                    "Give the same to go on with it, or choose another --out."
                )
            self.record = saved

    def _save(self) -> None:
        with self.folder.writing():
            replace_file(self.file, json.dumps(self.record, indent=1).encode())

    def _space(self) -> spaces.Space:
        return spaces.Space(
            self.kind, self.record.get("space", {}), self.record.get("defaults", {})
        )

    def _optuna(self, space: spaces.Space) -> optuna.Study:
        """Made anew for each trial, so that a resumed search proposes what it would have."""
        trials = self.record["trials"]
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=AT_RANDOM, seed=self.how.seed + len(trials)
        )
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=3)
        study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        for one in trials:
            known = {name: space.distributions[name] for name in one["drawn"]}
            curve = {int(look): value for look, value in one["curve"].items()}
            study.add_trial(
                optuna.trial.create_trial(
                    state=STATES[one["state"]], value=one["value"], params=one["drawn"],
                    distributions=known, intermediate_values=curve,
                )
            )  # fmt: skip
        return study

    def _trial(self, number: int) -> dict[str, Any]:
        """The first is of the defaults. It shows a user's mistakes, and where the space lies."""
        record, home = self.record, self.folder.path / ".trial"
        space = self._space()
        trial = self._optuna(space).ask(space.distributions)
        settings, rows = space.settings(trial.params), list[Row]()
        found: dict[str, Any] = dict(
            state="done", value=None, settings=settings, drawn=trial.params, curve={}
        )

        def look(row: Row) -> None:
            rows.append(row)
            if number and _looked(found["curve"], rows, record["steps"]):
                trial.report(*reversed(max(found["curve"].items())))
                if trial.should_prune() and max(found["curve"]) < LOOKS - 1:
                    raise optuna.TrialPruned

        shutil.rmtree(home, ignore_errors=True)
        try:
            with waiting(f"Trial {number + 1} of {self.how.trials}", self.quiet):
                run = self._train(settings, home, seed=self.how.seed + number, callback=look)
                found["value"] = trainer.objective(run)
            if not number:
                self._survey(run, found)
        except optuna.TrialPruned:
            found["state"] = "pruned"
        except PlayoutError as error:
            if not number:
                raise
            found |= {"state": "failed", "error": str(error).partition("\n")[0]}
        finally:
            shutil.rmtree(home, ignore_errors=True)
        result = (
            f"{found['value']:z,.4g}" if found["state"] == "done" else found.get("error", "pruned")
        )
        self._say(f"Trial {number + 1}: {result} | {_as_flags(settings) or 'the defaults'}")
        return found

    def _survey(self, run: Any, found: dict[str, Any]) -> None:
        config, rows = RunFolder(run).read_config(), run.metrics
        written = spaces.asked(self.how.search) or spaces.usual(
            self.algorithm, self.kind, config, self.fixed
        )
        if not written:
            raise PlayoutError("Every setting of the usual space is fixed. Name some in --search.")
        defaults = {name: config.settings[name] for name in written}
        self.record |= {"space": written, "defaults": defaults, "steps": run.steps}
        for end in range(1, len(rows) + 1):
            if rows[end - 1]["step"] * LOOKS // run.steps > max(found["curve"], default=0):
                _looked(found["curve"], rows[:end], run.steps)

    def _train(self, settings: dict[str, Any], out: Path, **more: Any) -> Any:
        chosen = self.fixed | settings
        return trainer.train(self.algorithm, self.env, steps=self.steps, out=out, **chosen, **more)

    def _confirmed(self) -> Tuned:
        """The best of many trials was partly lucky, so it must beat the defaults once more."""
        trials = self.record["trials"]
        done = [i for i, one in enumerate(trials) if i and one["state"] == "done"]
        best = max(done, key=lambda i: trials[i]["value"], default=0)
        settings = self._space().settings(trials[best]["drawn"])
        measure, defaults = self._fresh("defaults", {})
        try:
            winner = self._fresh(f"trial-{best + 1}", settings)[1] if best else defaults
        except PlayoutError as error:
            self._say(f"The winner failed on a fresh seed: {error}")
            winner = defaults
        kept = settings if np.mean(winner) > np.mean(defaults) else {}
        fixed = {k: x for k, x in self.record["asked"]["fixed"].items() if x is not None}
        fixed = {
            k: x for k, x in fixed.items() if k in declared(self.kind) or k in ("engine", "preset")
        }
        whole = ({"steps": self.steps} if self.steps else {}) | fixed | kept
        score = max(np.mean(winner), np.mean(defaults))
        comment = f"Tuned in {len(trials)} trials. On fresh seeds its {measure} is {score:z.6g}."
        unwritten = [name for name in self.unwritten if name in declared(self.kind)]
        comment += f" It had {', '.join(unwritten)} too, which you must give." * bool(unwritten)
        with self.folder.writing():
            text = settings_file.text_of(self.algorithm, whole, comment)
            replace_file(file := self.folder.path / "best.toml", text.encode())
        chance = probability_of_improvement(winner, defaults)
        scores = mean_interval(winner), mean_interval(defaults), chance
        return Tuned(self.folder.path, file, kept, measure, *scores, trials, unwritten)

    def _fresh(self, name: str, settings: dict[str, Any]) -> tuple[str, list[float]]:
        """The runs are kept, for a report."""
        known = self.record.setdefault("confirmed", {}).setdefault(name, [])
        while len(known) < self.how.confirm_seeds:
            seed = self.how.seed + FRESH + len(known)
            shutil.rmtree(
                home := self.folder.path / f"{name}-seed-{len(known) + 1}", ignore_errors=True
            )
            with waiting(f"Confirming {name}", self.quiet):
                self.record["measure"], (score,) = trainer.scores(
                    self._train(settings, home, seed=seed)
                )
            known.append(score)
            self._save()
            self._say(f"Confirming {name}, seed {len(known)}: {score:z,.4g}")
        return self.record["measure"], known

    def _say(self, text: str) -> None:
        if not self.quiet:
            say(text)


def _looked(curve: dict[int, float], rows: list[Row], steps: int) -> bool:
    """Adds a point if the last row has reached another tenth. Losses under other settings do not
    compare, so they give none."""
    look = rows[-1]["step"] * LOOKS // steps
    if look <= max(curve, default=0):
        return False
    recent = [row for row in rows if row["step"] * LOOKS > (look - 1) * steps]
    if (name := curves.leading(recent)) in (None, "loss") or name != curves.leading(rows):
        return False
    curve[look] = curves.LEADING[name] * curves.series(recent, name)[0].mean()
    return True


def _written(value: Any) -> Any:
    """As a file can hold it, or None."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, dict) and all(np.size(x) <= 2 for x in value.values()):  # ranges
        return spelt(value)
    plain = isinstance(value, list | tuple) and all(isinstance(x, str | int | float) for x in value)
    return value if plain or isinstance(value, int | float) else code.name_of(value)


def _as_flags(settings: dict[str, Any]) -> str:
    return " ".join(
        f"--{name.replace('_', '-')} {' '.join(map(str, np.ravel(x)))}"
        for name, x in settings.items()
    )
