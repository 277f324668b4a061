"""What the commands share: flags made from settings, and the form of a result."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from playout.errors import PlayoutError, unknown
from playout.runs.config import POLICY_CODE
from playout.runs.settings import declared, item_kind, kind_of


class Result(NamedTuple):
    text: str
    data: Callable[[], dict[str, Any]]  # for --json; built only if asked for
    status: int = 0


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "allow_abbrev": False})
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e3 is one too
        self.settings: list[str] = []

    def error(self, message: str) -> NoReturn:
        raise PlayoutError(f"{message}. See `{self.prog} --help`.")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """The result's `settings` holds those that were given."""
        for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
            if flag not in self._option_string_actions:
                hint = f"See `{self.prog} --help`."
                raise unknown("setting", flag, self._option_string_actions, hint)
        args = self.parse_args(words)
        args.settings = {k: v for k in self.settings if (v := getattr(args, k)) is not None}
        return args

    def add_settings(self, cls: Any, title: str, without: Sequence[str] = ()) -> None:
        group = self.add_argument_group(title)
        for name, field in declared(cls).items():
            if name in without:
                continue
            kind, flag, default = kind_of(field), name.replace("_", "-"), field.default
            shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
            shown = str(shown).lower() if kind is bool else shown
            text = field.metadata["help"] + ("" if default in (None, ()) else f" ({shown})")
            options: dict[str, Any] = {"type": number, "metavar": "N"}
            if kind is tuple:
                options = {"nargs": "*"} | ({} if item_kind(field) is str else options)
            elif kind is str:
                options = {"metavar": "|".join(field.metadata["choices"]) or "TEXT"}
            elif kind is Any:
                options = {"metavar": "OPPONENT" if name == "against" else "FILE"}
            elif kind is bool:
                options = {"type": truth, "nargs": "?", "const": True, "metavar": "true|false"}
                group.add_argument(
                    f"--no-{flag}",
                    dest=name,
                    action="store_const",
                    const=False,
                    help=argparse.SUPPRESS,
                )
            group.add_argument(f"--{flag}", help=text.replace("%", "%%"), **options)
            self.settings.append(name)

    def add_run(self, code: Sequence[str] = POLICY_CODE) -> None:
        self.add_argument("run", metavar="RUN", help="a run folder")
        self.add_argument("--env", help="an id or file.py:Name, instead of the run's own")
        group = self.add_argument_group("the run's own code, if its file has moved")
        for name in code:
            group.add_argument(f"--{name}", metavar="FILE")
            self.settings.append(name)
        self.add_trust()

    def add_config(self) -> None:
        self.add_argument("--config", metavar="FILE", help="settings in TOML, which flags override")
        self.settings.append("config")

    def add_tracking(self) -> None:
        self.add_argument("--quiet", action="store_true", help="show no progress")
        self.add_argument("--tensorboard", action="store_true", help="log to RUN/tensorboard too")
        self.settings += ["quiet", "tensorboard"]

    def add_trust(self) -> None:
        self.add_argument(
            "--trust", action="store_true", help="let someone else's run load its code"
        )


def number(text: str) -> float:
    """Also 1e6 and 100_000; a setting's own check decides whether it must be whole."""
    return int(text) if re.fullmatch(r"-?[\d_]+", text) else float(text)


def truth(text: str) -> bool:
    if text.lower() not in ("true", "false", "yes", "no", "1", "0"):
        raise ValueError(text)
    return text.lower() in ("true", "yes", "1")
