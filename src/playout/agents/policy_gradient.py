"""What PPO, A2C and REINFORCE share: advantages, the critic, the entropy bonus and the scales."""

import functools
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from playout.control.agent import Measures, State
from playout.control.distributions import Joint
from playout.control.models import ActorCritic, Networks, Weights
from playout.control.normalisers import Moments
from playout.control.on_policy import OnPolicy
from playout.control.settings import Anchored, Sequences
from playout.control.torso import Sight
from playout.control.trajectory import Trajectory
from playout.envs.ranges import parsed, varying
from playout.envs.spaces import Spaces
from playout.maths.returns import generalised_advantages
from playout.runs.settings import setting

FINAL_NOISE = 0.1  # of initial_std, at most
RETURNS_MEMORY = 10  # rounds
VALUE_WEIGHT = 0.5  # matters only where actor and critic share a torso
HEAD_START = 0.05  # of the run, that the critic gets on a policy that was given


@dataclass(frozen=True)
class PolicyGradientSettings(Anchored, Sequences):
    entropy_weight: float = setting(0.01, "bonus for staying random; fades to 0", low=0)
    initial_std: float = setting(0.6, "of continuous actions; 1 is half their range", positive=True)
    informed_critic: bool = setting(True, "the critic sees the values that `randomise` drew")


@dataclass(frozen=True)
class CriticSettings(PolicyGradientSettings):
    gae_lambda: float = setting(0.95, "0 trusts the critic, 1 the rewards", low=0, high=1)


class Sample(NamedTuple):
    sight: Sight
    mask: Array  # [rows, options]
    action: Array  # [rows, size]
    log_prob: Array  # [rows], under the policy that acted
    advantage: Array  # [rows], standardised
    target: Array  # [rows], on the critic's scale
    reference: Joint | None  # what the policy is held near
    drawn: Array | None  # [rows, ranges], from -1 to 1
    cost_target: Array | None = None


class PolicyGradient(OnPolicy):
    Model = ActorCritic
    critics = 1

    def __init__(self, spaces: Spaces, settings: Any) -> None:
        super().__init__(spaces, settings)
        self.drawn = varying(parsed(settings.randomise)) * settings.informed_critic

    @classmethod
    def defaults(cls, spaces: Spaces, given: dict[str, Any]) -> dict[str, Any]:
        chosen: dict[str, Any] = {}
        rate = cls.Settings.learning_rate
        if spaces.actions.controls:
            chosen |= {"entropy_weight": 0.0, "noise_hold": 16}
        if spaces.large:
            chosen |= {"hidden": (128, 128), "learning_rate": rate / 2}
        if spaces.only_images:
            chosen["hidden"] = ()
        if "init" in given:  # it has explored already
            chosen |= {"entropy_weight": 0.0, "noise_hold": 1, "learning_rate": rate / 4}
        return chosen

    @abstractmethod
    def policy_loss(self, log_prob: Array, batch: Sample, extra: Array) -> tuple[Array, Measures]:
        """For each row, with `extra`, which holds the entropy bonus and the pull of a reference."""

    def advantages(self, trajectory: Trajectory, value: Array, next_value: Array) -> Array:
        """All [time, envs], in the environment's units."""
        path, settings = trajectory, self.settings
        return generalised_advantages(
            path.reward, value, next_value, path.terminated, path.truncated,
            settings.gamma, settings.gae_lambda,
        )  # fmt: skip

    def init(self, rng: np.random.Generator, start: Weights | None = None) -> State:
        weights = start or self.model.init(rng, self.settings.initial_std)
        weights = self.model.for_training(weights, rng, self.critics, len(self.drawn))
        optimiser = [self.optimiser.init(group) for group in self.groups(weights.networks)]
        return State(weights, optimiser, start if self.settings.kl_weight else None)

    def groups(self, networks: Networks) -> list[Networks]:
        """What trains together, the actor's first. With no torso to share, the critic is apart."""
        if not self.learns_values:
            return [networks._replace(critics=[])]
        if networks.torso:
            return [networks]
        return [networks._replace(critics=[]), networks._replace(actor=None)]

    def learn(
        self, state: State, trajectory: Trajectory, key: Array, progress: Array
    ) -> tuple[State, Measures]:
        settings = self.settings
        weights, samples, pull, explained = self.prepare(state, trajectory)
        loss = functools.partial(
            self.loss, weights.observations, settings.entropy_weight * (1 - progress), pull
        )
        groups = self.groups(weights.networks)
        fitted, optimiser, measures = self.optimiser.descend(
            loss, groups, state.optimiser, samples, key, settings.rate(progress)
        )
        torso, actor, _ = fitted[0]
        if settings.init is not None:  # a critic that knows nothing yet would lead the actor astray
            share = jnp.minimum(progress / HEAD_START, 1)
            torso, actor = optax.incremental_update((torso, actor), weights.networks[:2], share)
        # Noise is squeezed out towards the end, or the greedy policy could come to depend on it.
        widest = jnp.log(settings.initial_std * (FINAL_NOISE + 2 * (1 - progress)))
        actor = actor._replace(noise=jnp.minimum(actor.noise, widest))
        networks = Networks(torso, actor, fitted[-1].critics or weights.networks.critics)
        state = state._replace(weights=weights._replace(networks=networks), optimiser=optimiser)
        return state, measures | ({"explained_variance": explained} if self.learns_values else {})

    def prepare(self, state: State, trajectory: Trajectory) -> tuple[Weights, Sample, Array, Array]:
        """Scores the trajectory as the acting policy saw it, and only then moves the scales."""
        weights, model, torso = state.weights, self.model, self.model.torso
        sight, (mask, action) = (
            torso.sight(trajectory),
            torso.rows((trajectory.mask, trajectory.action)),
        )
        now, later = torso.survey(weights.networks.torso, weights.observations, trajectory)
        log_prob = model.policy(weights, now, mask).log_prob(action)
        advantage, target = self.estimates(weights, trajectory, (now, later), weights.returns)

        weights = self.observed(weights, sight.observation)
        targets, advantages = Moments.of(target), Moments.of(advantage)
        if self.settings.scale_rewards and self.learns_values:
            weights = weights._replace(returns=weights.returns.merge(targets, RETURNS_MEMORY))
        # Advantages and kl_weight are both in reward units, so they are scaled alike.
        centre = advantages.mean if self.learns_values else 0.0  # itself a baseline
        unit = jnp.hypot(advantages.spread, advantages.mean - centre) + self.settings.kl_weight
        samples = Sample(
            sight, mask, action, log_prob, (advantage - centre) / unit,
            weights.returns.scale(target), self._reference(state, sight, mask),
            self.world(trajectory),
        )  # fmt: skip
        explained = 1 - jnp.square(advantages.spread / targets.spread)
        return weights, samples, self.settings.kl_weight / unit, explained

    def estimates(
        self, weights: Weights, path: Trajectory, features: Any, scale: Moments, critic: int = 0
    ) -> tuple[Array, Array]:
        """Advantages and a critic's targets, [rows], from the features of each step's two ends."""
        model, drawn = self.model, self.world(path)
        predicted = (model.scaled_value(weights.networks, x, drawn, critic) for x in features)
        value, next_value = (
            model.torso.by_time(scale.unscale(x) * self.learns_values, path.reward.shape)
            for x in predicted
        )
        advantage = self.advantages(path, value, next_value)
        return model.torso.rows((advantage, value + advantage))

    def world(self, trajectory: Trajectory) -> Array | None:
        places = [trajectory.notes[name] for name in self.drawn]
        return self.model.torso.rows(2 * jnp.stack(places, axis=-1) - 1) if places else None

    def loss(
        self, scales: Moments, bonus: Array, pull: Array, networks: Networks, batch: Sample
    ) -> tuple[Array, Measures]:
        features = self.model.torso.features(networks.torso, scales, batch.sight)
        loss, measures = jnp.zeros(()), {}
        if networks.actor is not None:
            policy = self.model.distribution(networks.actor, features, batch.mask)
            measures["entropy"] = policy.entropy()
            extra = -bonus * measures["entropy"]
            if batch.reference is not None:
                measures["kl_from_init"] = policy.kl(batch.reference)
                extra += pull * measures["kl_from_init"]
            loss, more = self.policy_loss(policy.log_prob(batch.action), batch, extra)
            measures |= more
        if networks.critics:
            targets = {"value_loss": batch.target, "cost_loss": batch.cost_target}
            for i, (name, target) in enumerate(list(targets.items())[: self.critics]):
                value = self.model.scaled_value(networks, features, batch.drawn, i)
                measures[name] = jnp.square(value - target)
                loss += VALUE_WEIGHT * measures[name]
        return loss.mean(), measures

    def _reference(self, state: State, sight: Sight, mask: Array) -> Joint | None:
        if (start := state.reference) is None:
            return None
        features = self.model.torso.features(start.networks.torso, start.observations, sight)
        policy = self.model.policy(start, features, mask)
        return jax.tree.map(lambda x: jnp.tile(x, (len(mask), 1)) if x.ndim == 1 else x, policy)
