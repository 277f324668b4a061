"""Where saved policies are played: an environment, its ranges, and copies of it to play in."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from playout.control import rigging
from playout.control.demonstrations import Recorder
from playout.control.evaluation import Episodes, episode_limit, play_episodes
from playout.control.host_player import HostPlayer
from playout.control.policy import Policy
from playout.control.safety import Overruled
from playout.control.trajectory import JUDGING
from playout.envs import applications, sources
from playout.envs.ranges import Ranges, parsed
from playout.envs.sources import CompiledSource
from playout.errors import PlayoutError
from playout.runs import code
from playout.runs.config import Evaluation

COMPILED_COPIES, HOST_COPIES = 128, 16


@dataclasses.dataclass(frozen=True)
class Ground:
    env: Any
    ranges: Ranges = dataclasses.field(default_factory=dict)
    twins: bool = True  # whether the ranges name a compiled twin's parameters
    workers: int | None = None

    def varied(self, texts: tuple[str, ...] | None) -> "Ground":
        """With these ranges in place of its own of the same names or, given (), with none."""
        if texts is None:
            return self
        return dataclasses.replace(self, ranges={**self.ranges, **parsed(texts)} if texts else {})

    @contextlib.contextmanager
    def opened(
        self,
        policy: Policy,
        how: Evaluation,
        plays: int = 1,
        recording: bool = False,
        controller: Any = None,
        on_host: bool = False,
    ) -> Iterator["Court"]:
        """The original where it can be, behind the policy's filters or else `controller`."""
        twins = self.twins and self.ranges and not applications.is_named(self.env)
        source: Any = sources.resolve(self.env, bool(twins))
        with contextlib.closing(source):
            policy.spaces.require_match(source.spaces)
            if controller:
                make = functools.partial(Overruled, controller, source.spaces)
                source = rigging.FilteredSource(rigging.randomised(source, self.ranges), make)
            else:
                source = rigging.rigged(source, policy.settings, self.ranges)
            yield Court(source, policy, how, plays, self.workers, recording, on_host)


class Court:
    def __init__(
        self,
        source: Any,
        first: Any,
        how: Evaluation,
        plays: int,
        workers: int | None,
        recording: bool,
        on_host: bool,
    ) -> None:
        self.source, self.how, self.recording = source, how, recording
        self.limit = how.max_steps or episode_limit(source.max_steps, first.longest_episode)
        self.player: Any
        in_jax = isinstance(source, CompiledSource) and hasattr(first, "agent")
        self.compiled = in_jax and not (recording or on_host)
        if self.compiled:
            from playout.control.backend import Grid
            from playout.control.compiled_collector import CompiledCollector

            count = min(how.episodes, COMPILED_COPIES)
            self.player = CompiledCollector(source.env, first.agent, (how.seed,), count, Grid())
            return
        # No more copies than training bore. An instance plays alone: it may be drawing.
        count = min(how.episodes, HOST_COPIES, first.settings.num_envs or HOST_COPIES)
        steps = plays * how.episodes * (first.longest_episode or self.limit)
        envs = source.open(1 if source.is_instance else count, workers, steps)
        self.player = HostPlayer(envs, (how.seed,), first.noise_size, first.blank)
        if recording:
            self.player = Recorder(self.player)

    def play(self, policy: Any, number: int = 0, sample: bool = False) -> Episodes:
        """The same `number` gives the same starts."""
        if not self.compiled:
            return self._played(policy.respond, number, sample)
        from playout.control import trees

        return self._played(trees.stack([policy.weights]), number, sample)

    def play_all(self, policies: list[Policy]) -> Episodes:
        """As `eval` does. One that predicts is followed as it was given, chances and all."""
        each = [self.play(p, i, self.how.sample or p.predicts) for i, p in enumerate(policies)]
        return functools.reduce(functools.partial(Episodes.joined, axis=0), each)

    def play_at_random(self) -> Episodes:
        """On the host."""
        actions, rng = self.source.spaces.actions, np.random.default_rng(self.how.seed)

        def respond(records: np.ndarray, memory: Any, noise: np.ndarray) -> Any:
            mask = records["mask"] if records["mask"].size else None
            return actions.at_random(rng, len(records), mask), memory

        return self._played(respond, 0, False)

    def _played(self, actor: Any, number: int, sample: bool) -> Episodes:
        keep, entropy = self.player.keep if self.recording else None, (JUDGING, number)
        return play_episodes(
            self.player, actor, self.how.episodes, self.limit, entropy, bool, sample, keep
        )


def baseline_of(source: Any, policy: Policy, against: Any) -> Any:
    """The controller that `against` names: the environment's own, the run's, or a user's."""
    if not (isinstance(against, str) and against == "baseline"):
        return code.given("baseline", against).thing
    env = (
        source.env.env
        if isinstance(getattr(source, "source", source), CompiledSource)
        else source.env
    )
    if callable(own := getattr(getattr(env, "unwrapped", env), "baseline", None)):
        return own
    if policy.settings.controller is None:
        raise PlayoutError(f"{source.label} has no `baseline`. Give yours: --against file.py:Name.")
    return policy.settings.controller.thing
