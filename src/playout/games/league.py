"""PPO self-play for hidden information, in a league (Berner et al. 2019; Vinyals et al. 2019).

The main agent plays itself, a pool of past selves chosen by how well they do against it, and an
exploiter that learns only to beat it. Plain self-play would circle an equilibrium for ever, so
each step is pulled towards a reference that follows slowly (Sokota et al. 2023). That reference,
an average of recent selves, is the player that a run saves.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control import backend, trees
from playout.games import brain, exploitability
from playout.games.arena import Arena, Spec
from playout.games.job import SelfPlay, within
from playout.games.replay import Rows
from playout.games.seats import NOBODY, advantages
from playout.maths.surrogate import clipped_surrogate
from playout.runs.config import Config
from playout.runs.job import Arrays, Row, Stop, Stopped, Verdict

STEPS = 100_000_000
MAIN, PAST, EXPLOITER = range(3)
LEARNERS = {"main": MAIN, "exploiter": EXPLOITER}
SEASON = 32  # stints, after which the exploiter retires to the pool with a copy of the main agent
STINT = 3  # games at a table, about, before another member of the pool sits down


class Brain(brain.Brain):
    SAMPLES = True

    @classmethod
    def defaults(cls, spec: Spec) -> dict[str, Any]:
        return {}

    @staticmethod
    def objection(spec: Spec, arena: Arena) -> str | None:
        return "needs two players or more. Use ppo or muzero." if spec.players < 2 else None

    def log_policy(self, weights: Any, observation: Array, legal: Array) -> tuple[Array, Array]:
        logits, value = self.network(weights, observation)
        return jax.nn.log_softmax(jnp.where(legal, logits, -1e9)), value


class Standing(NamedTuple):
    pool: Any  # weights, [pool_size, ...]
    results: Any  # [pool_size]: how often the main agent has lately beaten each
    joined: Any  # how many ever have
    guest: Any  # the member that is playing


class Job(SelfPlay):
    brain: Brain
    threaded = False

    def __init__(self, brain: Brain, arena: Arena, config: Config, start: Any) -> None:
        super().__init__(brain, arena, config, start)
        settings, spec, weights = self.settings, self.spec, self.state["player"]
        self.tree = exploitability.tree_of(arena.rules, exploitability.QUICK_NODES)
        self.follow = "exploitability" if self.tree else "elo"
        if not self.tree and (spec.players > 2 or spec.total is None):
            self.follow = "against_random"
        pool = trees.stack([weights] * settings.pool_size)
        self.state |= {
            "main": (weights, self.state["optimiser"]),
            "exploiter": (weights, self.state.pop("optimiser")),
            "standing": Standing(pool, np.full(settings.pool_size, 0.5), np.int64(1), np.int64(0)),
        }
        # A guest, past or exploiting, has one seat at its tables. The main agent has all others.
        past, rival = (int(settings.num_envs * x) for x in (settings.pool_share, settings.exploiter_share))
        self.guests = {PAST: slice(0, past), EXPLOITER: slice(past, past + rival)}
        self.owner = np.full((settings.num_envs, spec.players), MAIN, np.int8)
        for who, rows in self.guests.items():
            tables = np.arange(settings.num_envs)[rows]
            self.owner[tables, tables % spec.players] = who
        self.stint = math.ceil(STINT * spec.length / settings.rollout_steps)  # in rounds
        self._act = backend.jit(self._actions)

    def _actions(self, everyone: Any, who: Array, seen: Array, legal: Array, uniform: Array) -> Any:
        log_policy, value = self.brain.log_policy(everyone[MAIN], seen, legal)
        for guest, rows in self.guests.items():
            theirs, own = self.brain.log_policy(everyone[guest], seen[rows], legal[rows])
            acts = who[rows] == guest
            log_policy = log_policy.at[rows].set(jnp.where(acts[:, None], theirs, log_policy[rows]))
            value = value.at[rows].set(jnp.where(acts, own, value[rows]))
        sums = jnp.exp(log_policy).cumsum(axis=1)
        action = ((sums > uniform[:, None] * sums[:, -1:]) & legal).argmax(axis=1)
        action = jnp.where(jnp.take_along_axis(legal, action[:, None], 1)[:, 0], action, legal.argmax(1))
        return action, jnp.take_along_axis(log_policy, action[:, None], 1)[:, 0], value

    def play(self, share: int, rng: np.random.Generator, stop: Stop) -> Any:
        tables, state, scale, steps = self.shares[0], self.state, self.spec.reward_scale, []
        guest = jax.tree.map(lambda x: x[state["standing"].guest], state["standing"].pool)
        everyone = jax.device_put((state["main"][0], guest, state["exploiter"][0]))
        rows = np.arange(len(self.owner))
        for _ in range(self.settings.rollout_steps):
            if stop():
                raise Stopped
            now, uniform = tables.now, rng.random(len(rows), np.float32)
            seen, legal, mover = now.observation.copy(), now.legal.copy(), now.mover.copy()
            chosen = self._act(everyone, self.owner[rows, mover], seen, legal, uniform)
            action, log_prob, value = map(np.asarray, chosen)
            reward, ended, cut = tables.step(action, rng)
            rest = np.zeros_like(reward)
            if cut is not None:
                last = cut.observation.reshape(-1, *self.spec.shape)
                worth = self.brain.predict(everyone[MAIN], last)[1].reshape(cut.playing.shape)
                rest[cut.rows] = cut.playing * worth / scale
            move = dict(observation=seen, legal=legal, mover=mover, action=action, log_prob=log_prob)
            steps.append(move | dict(value=value, reward=reward / scale, ended=ended, rest=rest))
        return {name: np.stack([one[name] for one in steps]) for name in steps[0]}

    def keep(self, played: list[Any], step: int, progress: float) -> Row:
        (path,), settings = played, self.settings
        rows, self.waiting = advantages(self.waiting, path, settings.gamma, settings.td_lambda)
        who = self.owner[rows.pop("table"), rows.pop("mover")]
        self.lessons = {k: {name: x[who == i] for name, x in rows.items()} for k, i in LEARNERS.items()}
        edges = {guest: self._edge(path, guest) for guest in self.guests}
        self._reseat(edges[PAST], step // self.round_steps + 1)
        return {"games": int(path["ended"].sum()), "exploiter_return": edges[EXPLOITER]}

    def _edge(self, path: Rows, guest: int) -> float | None:
        """What a guest earned in a game of this round, on average."""
        games = path["ended"][:, self.guests[guest]].sum()
        earned = path["reward"].sum(axis=0)[self.owner == guest].sum() * self.spec.reward_scale
        return float(earned / games) if games else None

    def _reseat(self, edge: float | None, rounds: int) -> None:
        pool, results, joined, guest = self.state["standing"]
        results, size = results.copy(), len(results)
        if edge is not None:
            fair = (self.spec.total or 0) / self.spec.players
            beaten = 0.5 - 0.5 * math.tanh(4 * (edge - fair) / self.spec.reward_scale)
            results[guest] += 0.2 * (beaten - results[guest])
        if rounds % (SEASON * self.stint) == 0:
            pool = jax.tree.map(np.array, pool)
            for name in LEARNERS:
                for whole, one in zip(*map(jax.tree.leaves, (pool, self.state[name][0])), strict=True):
                    whole[joined % size] = one
                results[joined % size], joined = 0.5, joined + 1
            self.state["exploiter"] = self.state["main"]
        if rounds % self.stint == 0:  # prioritised fictitious self-play: the hardest, most often
            odds = np.square(1 - results[:joined]) + 1e-6
            guest = np.int64(self.rng(0, rounds, 1, 1).choice(len(odds), p=odds / odds.sum()))
        self.state["standing"] = Standing(pool, results, joined, guest)

    def learn(self, rng: np.random.Generator, progress: float) -> tuple[dict[str, Any], Row]:
        settings, changes, row = self.settings, {}, {}
        fall = settings.final_entropy_weight / settings.entropy_weight
        entropy_weight = np.float32(settings.entropy_weight * fall**progress)
        for name, who in LEARNERS.items():
            if not (count := len(self.lessons[name]["action"])):
                continue
            steps, size = self.batches
            size = math.ceil(size * (self.owner == who).mean())
            order = np.resize(rng.permutation(count), (steps, size))
            batches = {key: x.take(order, axis=0) for key, x in self.lessons[name].items()}
            pulls = entropy_weight, np.float32(settings.kl_weight * (who == MAIN))
            weights, optimiser, measures = self.learner.fit(
                *self.state[name], batches, progress * (who == MAIN), self.state["player"], *pulls
            )
            changes[name], row = (weights, optimiser), row or measures
        main = changes.get("main", self.state["main"])[0]
        return changes | {"player": _towards(self.state["player"], main, settings.reference_rate)}, row

    def loss(self, weights: Any, batch: Any, *more: Any) -> tuple[Array, dict[str, Array]]:
        (reference, entropy_weight, kl_weight), seen = more, (batch["observation"], batch["legal"])
        log_policy, value = self.brain.log_policy(weights, *seen)
        log_reference, policy = self.brain.log_policy(reference, *seen)[0], jnp.exp(log_policy)
        log_ratio = jnp.take_along_axis(log_policy, batch["action"][:, None], 1)[:, 0] - batch["log_prob"]
        measures = {
            "policy_loss": clipped_surrogate(log_ratio, batch["advantage"], self.settings.clip_range),
            "value_loss": jnp.square(value - batch["value"] - batch["advantage"]),
            "entropy": -(policy * log_policy).sum(axis=1),
            "kl": (policy * (log_policy - log_reference)).sum(axis=1),
        }
        m = jax.tree.map(jnp.mean, measures)
        pulls = kl_weight * m["kl"] - entropy_weight * m["entropy"]
        return m["policy_loss"] + 0.5 * m["value_loss"] + pulls, m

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
        rng, state = self.rng(0, 0), dict(self.state)
        path = self.play(0, rng, bool)
        self.blank = {k: np.zeros_like(x[[0] * self.spec.players]) for k, x in path.items()}
        self.waiting = self.blank | {"mover": self.blank["mover"] + NOBODY}
        self.keep([path], 0, 0.0)
        self.learn(rng, 0.0)
        self.state, self.waiting = state, self.blank | {"mover": self.blank["mover"] + NOBODY}

    def save(self) -> Arrays:
        return {**super().save(), **trees.to_arrays({"waiting": self.waiting, "lessons": self.lessons})}

    def restore(self, step: int, arrays: Arrays | None) -> None:
        super().restore(step, arrays)
        if arrays is not None:
            self.lessons = {name: within(arrays, f"lessons.{name}.") for name in LEARNERS}
            if self.arena.rules:
                self.waiting = trees.from_arrays({"waiting": self.waiting}, arrays)["waiting"]


@jax.jit
def _towards(slow: Any, fast: Any, rate: float) -> Any:
    return jax.tree.map(lambda a, b: a + rate * (b - a), slow, fast)
