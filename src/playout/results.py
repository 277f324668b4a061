"""What users make of a finished run: a report, a film, or a file to deploy."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playout import api, games, lm
from playout.errors import PlayoutError
from playout.reporting.settings import Watching
from playout.runs.config import POLICY_CODE
from playout.runs.files import new_file, write_file
from playout.runs.folder import RunFolder
from playout.runs.progress import waiting
from playout.runs.settings import build, declared, split
from playout.runs.sitting import Folder

if TYPE_CHECKING:
    from playout.reporting.film import Film
    from playout.reporting.page import Report

MOST_SIGHTS = 6  # groups whose policies are run for a report


def report(
    *runs: Folder,
    out: Folder | None = None,
    replay: bool = True,
    trust: bool = False,
    quiet: bool = True,
) -> "Report":
    """Writes one HTML page about some runs, or about all those within a folder.

    Runs that differ only in their seeds count as one. Without `trust`, someone else's run gets a
    page with none of what needs its code.
    """
    found = [run for given in runs for run in _runs_in(given)]
    if not found:
        raise PlayoutError("Give at least one run to report on.")
    home = RunFolder(runs[0]).path if len(runs) == 1 else Path()
    file = new_file(out, home / "report.html", ".htm")

    def sights(group: Any) -> dict[str, Any]:
        saved = group.runs[0]
        if lm.made(group.config) or not saved.folder.checkpoint_file.exists():
            return {}
        if groups.index(group) >= MOST_SIGHTS:
            return {"missing": "Report on fewer runs to see this one's policy."}
        from playout.reporting.sights import of_run

        try:
            policy = api.load(saved.run, trust=trust)
        except PlayoutError as error:
            return {"missing": str(error)}
        return of_run(
            policy, lambda: api.environment_of(saved.run, group.config, None, trust), replay
        )

    with waiting("Writing the report", quiet):
        from playout.reporting import page
        from playout.reporting.groups import grouped

        groups = grouped(found)
        text, result = page.render(groups, sights, file)
    write_file(file, text.encode(errors="replace"))
    return result


def watch(
    run: Folder,
    out: Folder | None = None,
    *,
    env: Any = None,
    trust: bool = False,
    quiet: bool = True,
    **settings: Any,
) -> "Film":
    """Writes a GIF or an MP4 of a run's policy, or of its player against itself.

    `settings` are `episodes`, `seed`, `sample`, `max_steps`, `fps` and `simulations`, and code as
    for `load`.
    """
    asked, code = split(settings, declared(Watching), POLICY_CODE)
    how, config = build(Watching, asked), (folder := RunFolder(run)).read_config()
    if "spaces" not in config.details and not games.made(config):
        raise PlayoutError(f"{folder.path} has no episodes to film. See `playout report`.")
    file = new_file(out, folder.path / "replay.gif", ".mp4")
    with waiting("Filming", quiet), contextlib.ExitStack() as stack:
        from playout.reporting import film, replays

        film.require_encoder(file)
        scene: replays.Episodes | replays.Games
        if "spaces" in config.details:
            policy = api.load(run, trust=trust, **code)
            source = stack.enter_context(
                replays.drawable(api.environment_of(run, config, env, trust))
            )
            scene = replays.Episodes(policy, source, how)
        else:
            scene = replays.Games(api.load(run, env=env, trust=trust, **code), how)
        return film.Film(file, film.save(scene.frames(), scene.fps, file), scene.summary)


def export(
    run: Folder, out: Folder | None = None, *, quiet: bool = True, **loading: Any
) -> dict[str, Any]:
    """Writes a network as ONNX, a table or a bandit as CSV, or a language model as a folder.

    `loading` is as for `load`. Gives the `file` and, for ONNX, its `inputs` and `outputs`.
    """
    from playout import exporting

    folder = RunFolder(run)
    with waiting("Exporting", quiet):
        if lm.made(folder.read_config()):
            return exporting.export_model(folder, out)
        return exporting.export(api.load(run, **loading), folder, out)


def _runs_in(given: Folder) -> list[Folder]:
    folder = RunFolder(given)
    inside = [] if folder.config_file.exists() else sorted(folder.path.glob("[!.]*/config.json"))
    return [file.parent for file in inside] or [given]
