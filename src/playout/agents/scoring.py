"""Scores saved policies of any kind: on episodes, and exactly where the model is known."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from playout.agents.imitation import files
from playout.control.demonstrations import Recorder
from playout.control.evaluation import Episodes, episode_limit, play_episodes
from playout.control.host_player import HostPlayer
from playout.control.policy import Policy
from playout.control.trajectory import JUDGING
from playout.envs import sources
from playout.envs.sources import CompiledSource, HostSource, Source
from playout.runs.config import Evaluation
from playout.runs.job import Exact, Score

COMPILED_COPIES, HOST_COPIES = 128, 16


def score(
    policies: list[Policy],
    env: Any,
    how: Evaluation,
    workers: int | None = None,
    record: Any = None,
) -> Score:
    """On the real Gymnasium environment where one exists."""
    first, file = policies[0], None if record is None else files.require_free(record)
    with contextlib.closing(sources.resolve(env, twins=False)) as source:
        first.spaces.require_match(source.spaces)
        limit = how.max_steps or episode_limit(source.max_steps, first.longest_episode)
        steps = len(policies) * how.episodes * (first.longest_episode or limit)
        player, actors = _player(policies, source, how, workers, steps, on_host=file is not None)
        sample, keep = how.sample or first.predicts, None
        if file is not None:
            player = Recorder(player)
            keep = player.keep
        played = [
            play_episodes(
                player, actor, how.episodes, limit, (JUDGING, i), sample=sample, counted=keep
            )
            for i, actor in enumerate(actors)
        ]
        if file is not None:
            files.write(file, player.demonstrations(0), source.spaces)
        returns, unfinished = (
            np.vstack([p.returns for p in played]),
            sum(p.unfinished for p in played),
        )
        exact = (
            _exact(policies, source.model, sample) if source.model and _has_table(first) else None
        )
    return dataclasses.replace(Episodes(returns, 0, unfinished).score(), exact=exact)


def _player(
    policies: list[Policy],
    source: Source,
    how: Evaluation,
    workers: int | None,
    steps: int,
    on_host: bool,
) -> tuple[Any, list[Any]]:
    first: Any = policies[0]
    if isinstance(source, CompiledSource) and hasattr(first, "agent") and not on_host:
        from playout.control import trees
        from playout.control.backend import Grid
        from playout.control.compiled_collector import CompiledCollector

        count = min(how.episodes, COMPILED_COPIES)
        weights = [trees.stack([vars(policy)["weights"]]) for policy in policies]
        return CompiledCollector(source.env, first.agent, (how.seed,), count, Grid()), weights

    # No more copies than training bore. An instance plays alone: it may be recording or drawing.
    alone = isinstance(source, HostSource) and source.is_instance
    count = 1 if alone else min(how.episodes, HOST_COPIES, first.settings.num_envs or HOST_COPIES)
    envs = source.open(count, workers, steps)
    player = HostPlayer(envs, (how.seed,), first.noise_size, first.blank)
    return player, [policy.respond for policy in policies]


def _has_table(policy: Policy) -> bool:
    """Whether its action depends on the state alone, and it has a discount to be valued at."""
    return not policy.blank and hasattr(policy.settings, "gamma")


def _exact(policies: list[Policy], mdp: Any, sample: bool) -> Exact:
    from playout.exact.judging import judge

    states, legal = (np.arange(len(mdp.states), dtype=np.int32),), mdp.legal | mdp.terminal[:, None]
    if sample:
        chances = [policy.chances(states, legal).astype(float) for policy in policies]
    else:
        chances = [
            p.raw_actions(states, legal, None) == np.arange(len(mdp.actions)) for p in policies
        ]
    predictions = [policy.values(states) for policy in policies if policy.predicts]
    return judge(mdp, policies[0].settings.gamma, chances, predictions)
