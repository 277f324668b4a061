"""What a report can show only by running a policy: its maps and a replay."""

import base64
import time
from collections.abc import Callable
from typing import Any

from playout.errors import PlayoutError, describe
from playout.reporting import film, maps, replays
from playout.reporting.settings import Watching

REPLAY = Watching(max_steps=300, simulations=16)
SECONDS = 6.0  # for a replay


def of_run(policy: Any, env: Callable[[], Any], replay: bool) -> dict[str, Any]:
    """Whatever cannot be had is explained in `missing`, since the rest of the page still serves."""
    if hasattr(policy, "arms"):
        return _of_bandit(policy)
    found: dict[str, Any] = {}
    try:
        if hasattr(policy, "best_move"):
            return _filmed(replays.Games(policy, REPLAY)) if replay else {}
        found = maps.of_policy(policy, None, None)
        with replays.drawable(env()) as source:
            if source.model:
                policy.spaces.require_match(source.spaces)
                found = maps.of_policy(policy, source.env, source.model)
            return found | (_filmed(replays.Episodes(policy, source, REPLAY)) if replay else {})
    except Exception as error:
        return found | {
            "missing": str(error) if isinstance(error, PlayoutError) else describe(error)
        }


def _filmed(scene: replays.Episodes | replays.Games) -> dict[str, Any]:
    scene.deadline = time.monotonic() + SECONDS
    content, _ = film.gif(scene.frames(), scene.fps)
    return {"replay": base64.b64encode(content).decode(), "happened": scene.summary}


def _of_bandit(bandit: Any) -> dict[str, Any]:
    """Regret is against the arm that looks best now, which means nothing with a context."""
    counts, means = bandit.counts, bandit.means
    best = max((means[arm] for arm in means if counts[arm]), default=0)
    rows = [
        (
            arm,
            counts[arm],
            means[arm],
            None if bandit.features else counts[arm] * (best - means[arm]),
        )
        for arm in sorted(means, key=lambda arm: -counts[arm])
    ]
    return {"arms": rows[: maps.MOST_STATES], "more_states": max(len(rows) - maps.MOST_STATES, 0)}
