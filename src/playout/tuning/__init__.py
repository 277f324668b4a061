"""Searching for settings. Optuna is imported only once a search begins."""

from typing import TYPE_CHECKING, Any

from playout.runs import settings_file
from playout.runs.settings import build, declared
from playout.runs.sitting import Folder
from playout.tuning.settings import Tuning

if TYPE_CHECKING:
    from playout.tuning.study import Tuned


def tune(
    algorithm: str, env: Any, *, out: Folder | None = None, quiet: bool = False, **settings: Any
) -> "Tuned":
    """Searches for settings, confirms the winner on fresh seeds, and saves it for `config`.

    `settings` are `trials`, `minutes`, `steps`, `seed`, `confirm_seeds` and `search`, and any of
    `train`'s, which are then held fixed. For `lm-sft` and its kin, `env` is the data, and `model`
    is needed. The same call goes on with a search that was interrupted; if it was given
    Python objects, only with `out`.
    """
    from playout.tuning.study import Study

    settings = settings_file.with_file(settings.pop("config", None), algorithm, settings)
    how = build(Tuning, {name: settings.pop(name, None) for name in declared(Tuning)})
    return Study(algorithm, env, how, settings, out, quiet).run()
