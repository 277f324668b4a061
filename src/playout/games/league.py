"""PPO self-play for hidden information, in a league (Berner et al. 2019; Vinyals et al. 2019).

The main agent plays itself, a pool of past selves chosen by how well they do against it, and an
exploiter that learns only to beat it. Plain self-play would circle an equilibrium for ever, so
each step is pulled towards a reference that follows slowly (Sokota et al. 2023). That reference,
an average of recent selves, is the player that a run saves.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control import backend, trees
from playout.games import brain, exploitability, seats
from playout.games.arena import Arena, Spec
from playout.games.job import LEARNING, SEATING, STARTING
from playout.games.pool import Pool
from playout.games.replay import Rows
from playout.games.self_play import SelfPlay, within
from playout.games.tables import Cut
from playout.maths.surrogate import clipped_surrogate
from playout.runs.config import Config
from playout.runs.job import Arrays, Row, Stop, Stopped, Verdict

STEPS = 100_000_000
MAIN, PAST, EXPLOITER = range(3)
LEARNERS = {"main": MAIN, "exploiter": EXPLOITER}
SLOWING = 0.9  # the share of the reference's rate that is gone by the end
STINT = 3  # games at a table, about, before another member of the pool sits down
SEASON = 32  # stints, after which the exploiter retires to the pool with a copy of the main agent


class Brain(brain.Brain):
    SAMPLES, ROUNDS = True, 1000

    @staticmethod
    def objection(spec: Spec, arena: Arena) -> str | None:
        other = "Make it a Gymnasium environment, and use ppo." if arena.seats else "Use muzero."
        return f"needs two players or more. {other}" if spec.players < 2 else None

    def init(self, rng: np.random.Generator) -> Any:
        return {"actor": self.network.init(rng), "critic": self.network.init(rng)}

    def adopt(self, weights: Any) -> Any:
        return {"actor": weights, "critic": weights}

    def outputs(self, weights: Any, observation: Array) -> tuple[Array, Array]:
        logits = self.network(weights["actor"], observation)[0]
        return logits, self.network(weights["critic"], observation)[1] * self.spec.reward_scale

    def log_policy(self, weights: Any, observation: Array, legal: Array) -> tuple[Array, Array]:
        """With the value in units of the reward scale."""
        logits, value = self.outputs(weights, observation)
        return jax.nn.log_softmax(jnp.where(legal, logits, -1e9)), value / self.spec.reward_scale


class Job(SelfPlay):
    brain: Brain
    waiting: Rows  # moves whose sequel is not yet known
    threaded = divisible = False

    def __init__(self, brain: Brain, arena: Arena, config: Config, start: Any) -> None:
        super().__init__(brain, arena, config, start)
        settings, spec, weights = self.settings, self.spec, self.state["player"]
        self.tree = exploitability.tree_of(arena.rules, exploitability.QUICK_NODES)
        self.rivals = spec.players == 2 and spec.total is not None
        self.follow = "exploitability" if self.tree else "elo" if self.rivals else "against_random"
        learner = weights, self.state.pop("optimiser")
        self.state |= dict.fromkeys(LEARNERS, learner)
        self.state["pool"] = Pool.of(weights, settings.pool_size)

        # A guest, past or exploiting, has one seat at its tables. The main agent has all others.
        self.owner = np.full((settings.num_envs, spec.players), MAIN, np.int8)
        self.guests, first = dict[int, slice](), 0
        for who, share in (PAST, settings.pool_share), (EXPLOITER, settings.exploiter_share):
            count = min(math.ceil(share * settings.num_envs), (settings.num_envs - 1) // 2)
            if len(tables := first + np.arange(count)):
                self.owner[tables, tables % spec.players] = who
                self.guests[who], first = slice(first, first + len(tables)), first + len(tables)
        self.stint = math.ceil(STINT * spec.length / settings.rollout_steps)  # in rounds
        self._act = backend.jit(self._actions)

    def loss(self, weights: Any, batch: Any, *more: Any) -> tuple[Array, dict[str, Array]]:
        """Both pulls are cross-entropies. Unlike an entropy bonus, they do not fade as a move's
        probability does, so a move that was given up too soon comes back."""
        (reference, exploration, kl_weight), legal = more, batch["legal"]
        log_policy, value = self.brain.log_policy(weights, batch["observation"], legal)
        log_reference = self.brain.log_policy(reference, batch["observation"], legal)[0]
        log_ratio = _taken(log_policy, batch["action"]) - batch["log_prob"]
        each = {
            "policy_loss": clipped_surrogate(
                log_ratio, batch["advantage"], self.settings.clip_range
            ),
            "value_loss": jnp.square(value - batch["value"] - batch["advantage"]),
            "kl": (jnp.exp(log_reference) * (log_reference - log_policy)).sum(axis=1),
            "entropy": -(jnp.exp(log_policy) * log_policy).sum(axis=1),
            "narrowness": -log_policy.mean(axis=1, where=legal),
        }
        means = {name: (batch["weight"] * x).mean() for name, x in each.items()}
        pulls = kl_weight * means["kl"] + exploration * means["narrowness"]
        pulls -= self.settings.entropy_weight * means["entropy"]
        return means["policy_loss"] + 0.5 * means["value_loss"] + pulls, means

    def learn(self, step: int, progress: float) -> tuple[dict[str, Any], Row]:
        settings, state, row = self.settings, dict(self.state), Row()
        fall = settings.final_exploration / settings.exploration
        exploration, (steps, size) = np.float32(settings.exploration * fall**progress), self.batches
        for name, who in LEARNERS.items():
            if len(seen := self.lessons[name]["observation"]):
                shape = steps, math.ceil(size * (self.owner == who).mean())
                order = np.resize(self.rng(LEARNING, step, who).permutation(len(seen)), shape)
                lessons = self.lessons[name] | {"weight": seats.rarity(seen)}
                batches = {key: x.take(order, axis=0) for key, x in lessons.items()}
                free = who == EXPLOITER  # of the reference, and of the falling learning rate
                pulls = state["player"], exploration, np.float32(0 if free else settings.kl_weight)
                *learner, measures = self.learner.fit(
                    *state[name], batches, 0 if free else progress, *pulls
                )
                state[name], row = tuple(learner), row or measures
        # It forgets the untrained network quickly, and averages more and more noise away.
        slowed = settings.reference_rate * (1 - SLOWING * progress)
        rate = max(slowed, 3 / (3 + step / self.round_steps))
        return state | {"player": _towards(state["player"], state["main"][0], rate)}, row

    def play(self, share: int, rng: np.random.Generator, stop: Stop) -> Rows:
        tables, state, scale, steps = self.shares[0], self.state, self.spec.reward_scale, []
        everyone = jax.device_put((state["main"][0], state["pool"].playing, state["exploiter"][0]))
        rows = np.arange(len(self.owner))
        for _ in range(self.settings.rollout_steps):
            if stop():
                raise Stopped
            move = {k: getattr(tables.now, k).copy() for k in ("observation", "legal", "mover")}
            who, uniform = self.owner[rows, move["mover"]], rng.random(len(rows), np.float32)
            chosen = self._act(everyone, who, move["observation"], move["legal"], uniform)
            move |= zip(("action", "log_prob", "value"), map(np.asarray, chosen), strict=True)
            reward, ended, cut, dealt = tables.step(move["action"], rng)
            reward, rest = (reward - dealt) / scale, np.zeros_like(reward)
            if cut is not None:
                rest[cut.rows] = self._worth(everyone[MAIN], cut) / scale
            steps.append(move | {"reward": reward, "rest": rest, "ended": ended})
        return trees.stack(steps)

    def _worth(self, weights: Any, cut: Cut) -> np.ndarray:
        """[cut, players]. The critic knows only movers' views, so a rival takes the mover's."""
        last = cut.observation.reshape(-1, *self.spec.shape)
        worth = cut.playing * self.brain.predict(weights, last)[1].reshape(cut.playing.shape)
        if self.rivals and self.arena.rules:
            moving = cut.boards.mover[:, None] == np.arange(2)
            return np.where(moving, worth, -worth[:, ::-1])
        return worth

    def _actions(self, everyone: Any, who: Array, seen: Array, legal: Array, uniform: Array) -> Any:
        log_policy, value = self.brain.log_policy(everyone[MAIN], seen, legal)
        for guest, rows in self.guests.items():
            theirs, own = self.brain.log_policy(everyone[guest], seen[rows], legal[rows])
            acts = who[rows] == guest
            log_policy = log_policy.at[rows].set(jnp.where(acts[:, None], theirs, log_policy[rows]))
            value = value.at[rows].set(jnp.where(acts, own, value[rows]))
        sums = jnp.exp(log_policy).cumsum(axis=1)
        drawn = sums > uniform[:, None] * sums[:, -1:]
        action = (legal * (1 + drawn)).argmax(axis=1)  # legal, however the sums were rounded
        return action, _taken(log_policy, action), value

    def keep(self, played: list[Rows], step: int) -> Row:
        (path,), settings, state = played, self.settings, self.state
        rows, self.waiting = seats.advantages(
            self.waiting, path, settings.gamma, settings.td_lambda
        )
        who = self.owner[rows.pop("table"), rows.pop("mover")]
        self.lessons = {
            name: {key: x[who == i] for key, x in rows.items()} for name, i in LEARNERS.items()
        }
        earned = {who: self._earned(path, who) for who in self.guests}
        rounds = step // self.round_steps + 1
        if (result := earned.get(PAST)) is not None:
            fair = (self.spec.total or 0) / self.spec.players
            state["pool"] = state["pool"].scored((result - fair) / self.spec.reward_scale)
        if rounds % (SEASON * self.stint) == 0:
            for name in LEARNERS:
                state["pool"] = state["pool"].joined_by(state[name][0])
            state["exploiter"] = state["main"]
        if rounds % self.stint == 0:
            state["pool"] = state["pool"].redrawn(self.rng(SEATING, step))
        return {"games": int(path["ended"].sum()), "exploiter_return": earned.get(EXPLOITER)}

    def _earned(self, path: Rows, guest: int) -> float | None:
        """In a game of this round, on average."""
        games = path["ended"][:, self.guests[guest]].sum()
        earned = path["reward"].sum(axis=0)[self.owner == guest].sum() * self.spec.reward_scale
        return float(earned / games) if games else None

    def strength(self, state: dict[str, Any], step: int, stop: Stop) -> tuple[Any, Row, int]:
        if self.tree is None:
            return super().strength(state, step, stop)
        gap = self.tree.exploitability(self.brain, state["player"])
        return state["ladder"][:2], {"exploitability": gap}, self.tree.size

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        verdict = super().evaluate(step, until, stop)
        score = exploitability.added(verdict.score, self.tree, self.brain, self.state["player"])
        return Verdict(score, verdict.holds, verdict.cost)

    def warm_up(self) -> None:
        rng, state = self.rng(STARTING, 0), dict(self.state)
        path = self.play(0, rng, bool)
        self.waiting = nobody = seats.nobody_waiting(path)
        self.keep([path], 0)
        self.learn(0, 0.0)
        self.state, self.waiting = state, nobody

    def save(self) -> Arrays:
        own = {"waiting": self.waiting, "lessons": self.lessons}
        return {**super().save(), **trees.to_arrays(own)}

    def restore(self, step: int, arrays: Arrays | None) -> None:
        super().restore(step, arrays)
        if arrays is not None:
            self.lessons = {name: within(arrays, f"lessons.{name}.") for name in LEARNERS}
            if self.arena.rules:
                self.waiting = trees.from_arrays(self.waiting, within(arrays, "waiting."))


def _taken(values: Array, action: Array) -> Array:
    return jnp.take_along_axis(values, action[:, None], axis=1)[:, 0]


@jax.jit
def _towards(slow: Any, fast: Any, rate: float) -> Any:
    return jax.tree.map(lambda a, b: a + rate * (b - a), slow, fast)
