"""What config.json holds: all that is needed to rebuild a run, other than its checkpoint."""

import platform
from dataclasses import dataclass, replace
from typing import Any

from playout import __version__
from playout.errors import PlayoutError
from playout.runs import code
from playout.runs.plan import Plan
from playout.runs.settings import UNNAMED, Given, build, setting

LIVE = "live use"  # the environment of a bandit
# The settings that are a user's code: those that a policy needs, and all.
POLICY_CODE = ("network", "controller", "veto", "barrier", "dynamics")
CODE = (*POLICY_CODE, "expert")


@dataclass(frozen=True)
class Setup:
    """The choices that are neither a run's limits nor its algorithm's settings."""

    seed: int = setting(0, "the first seed", low=0, high=2**32 - 2**16)
    seeds: int = setting(1, "how many seeds to train together", low=1, high=2**16)
    engine: str = setting(
        "auto", "gymnasium passes over a compiled twin", choices=("auto", "gymnasium")
    )
    workers: int | None = setting(
        None, "processes for environments; else measured", low=0, high=256
    )
    preset: bool = setting(True, "use the tuned settings for a well-known task")

    @property
    def all_seeds(self) -> tuple[int, ...]:
        return tuple(range(self.seed, self.seed + self.seeds))


@dataclass(frozen=True)
class Environment:
    label: str
    name: str | None  # None for an object that existed only in the process that trained
    signature: str | None  # of a name that is code

    @classmethod
    def trusted(cls, label: str, name: str | None) -> "Environment":
        return cls(label, name, code.signature(name) if name and code.is_code(name) else None)

    def loadable(self, trust: bool) -> str:
        if self.label == LIVE:
            raise PlayoutError("This is a bandit. Judge it with `playout bandit evaluate`.")
        if self.name is None:
            raise PlayoutError(
                f"This run was trained on a Python object ({self.label}) that cannot be loaded by "
                "name. Give it again: --env ID or --env file.py:Name (env=... in Python)."
            )
        code.require_trust(self.name, self.signature, trust)
        return self.name


@dataclass
class Config:
    algorithm: str
    environment: Environment
    setup: Setup
    plan: Plan
    settings: dict[str, Any]
    details: dict[str, Any]  # the Job's own, such as the spaces
    versions: dict[str, str]

    def __post_init__(self) -> None:
        self.versions = {
            "playout": __version__,
            "python": platform.python_version(),
            **self.versions,
        }

    def code(self, setting: str, again: Any, trust: bool | None) -> Given:
        """The user's code in a setting: as given `again`, or else by its recorded name.

        `trust` is None where the user has no way to say it.
        """
        if again is not None:
            return code.given(setting, again)
        name = str(self.settings[setting])
        how = f"Give it again: --{setting} file.py:Name ({setting}=... in Python)."
        if name == UNNAMED:
            raise PlayoutError(f"This run's {setting} cannot be loaded by name. {how}")
        try:
            code.require_trust(name, self.details.get("signatures", {}).get(setting), trust)
            return code.given(setting, name)
        except PlayoutError as error:
            raise PlayoutError(f"{error}\n{how}") from error

    def with_code(self, settings: Any, again: dict[str, Any], trust: bool) -> Any:
        """`again` has each setting whose code is needed: None, or that code given once more."""
        for name in again:
            if self.settings.get(name) is not None:
                settings = replace(settings, **{name: self.code(name, again[name], trust)})
            elif again[name] is not None:
                raise PlayoutError(f"This run has no {name} of your own. Leave that out.")
        return settings

    def sign(self, settings: Any) -> None:
        """Records the code among `settings` as chosen by this user."""
        for name in CODE:
            if isinstance(given := getattr(settings, name, None), Given):
                self.settings[name] = given.name or UNNAMED
                signature = given.name and code.signature(given.name)
                self.details.setdefault("signatures", {})[name] = signature

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Config":
        step, seconds, progress = saved["plan"].pop("anchor")
        limits = build(Plan, saved["plan"])
        env = saved["environment"]
        return cls(
            str(saved["algorithm"]),
            Environment(str(env["label"]), env["name"] and str(env["name"]), env["signature"]),
            build(Setup, saved["setup"]),
            Plan(
                limits.steps,
                limits.minutes,
                limits.until,
                (int(step), float(seconds), float(progress)),
            ),
            dict(saved["settings"]),
            dict(saved["details"]),
            dict(saved["versions"]),
        )


@dataclass(frozen=True)
class Evaluation:
    """How a saved policy is scored."""

    episodes: int = setting(100, "episodes for each seed", low=1, high=10**7)
    seed: int = setting(0, "chooses the episodes, which training never saw", low=0, high=2**32 - 1)
    sample: bool = setting(False, "draw actions from the policy instead of taking its best")
    max_steps: int | None = setting(None, "give up on an episode after this many steps", low=1)
    randomise: tuple[str, ...] | None = setting(
        None, "NAME=LOW:HIGH, in place of that range in training; alone, it turns them all off"
    )
    sweep: tuple[str, ...] | None = setting(
        None, "NAME or NAME=LOW:HIGH to vary, and see where it breaks; alone, all that training did"
    )
