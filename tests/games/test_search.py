import functools

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest
from boards import GAMBLE, Graph, Tosses, nim, rules_of, searched

from playout.errors import PlayoutError
from playout.games.rules.host import HostRules
from playout.games.search import Leaves, Search
from playout.games.tree import Rule

both = pytest.mark.parametrize("gumbel", [False, True], ids=["puct", "gumbel"])


@both
@pytest.mark.parametrize("moves", [[], [0]], ids=["first seat", "second seat"])
@pytest.mark.parametrize(("pile", "take", "value"), [(4, 1, 1), (5, 2, 1), (3, None, -1)])
def test_nim(pile, take, value, moves, gumbel):
    thought = searched(rules_of(nim(pile + len(moves))), moves, 100, gumbel, best=1).thought()
    assert thought.value == pytest.approx(value) and thought.proven
    assert take is None or thought.action + 1 == take


@both
@pytest.mark.parametrize("player", [0, 1])
def test_the_sign_follows_who_moves(player, gumbel):
    nodes = {"top": (player, {0: "again", 1: "drawn"}), "again": (player, {0: "won"})}
    search = searched(rules_of(Graph(nodes | {"won": 1 - 2 * player, "drawn": 0})), gumbel=gumbel)
    assert search.root("q")[0] == pytest.approx([1, 0])


@both
@pytest.mark.parametrize("simulations", [4, 7, 300])
def test_endings_are_worth_what_they_pay_and_illegal_moves_are_never_tried(simulations, gumbel):
    class Tempting(Graph):
        def legal(self, state):
            return {"top": [0, 1, 2], "deeper": [0]}[state]

    nodes = {"top": (0, {0: "one", 1: "half", 2: "deeper"}), "deeper": (0, {0: "none", 1: "all"})}
    rules = rules_of(Tempting(nodes | {"one": 1, "half": 0.5, "none": 0, "all": 100}))
    search = searched(rules, [], simulations, gumbel, guess=7)
    tried = search.root("visits")[0, :2] > 0
    assert tried.any() and (search.root("q")[0, :2] == [1, 0.5])[tried].all()
    assert "all" not in search.states[: search.tips["nodes"][0]]


@both
def test_two_positions_that_lead_only_to_each_other(gumbel):
    rules = HostRules(Graph({"here": (0, {0: "there"}), "there": (1, {0: "here"})}))
    search = searched(rules, [], 500, gumbel)
    assert search.root("visits").tolist() == [[500]] and search.thought().value == 0


@both
@pytest.mark.parametrize(("odds", "action", "value"), [(0.5, 0, 0.5), (0.25, 1, 0.25)])
def test_chance_counts_by_its_odds(odds, action, value, gumbel):
    thought = searched(rules_of(Graph(GAMBLE, [odds, 1 - odds, 0])), gumbel=gumbel).thought()
    assert (thought.action, thought.value) == (action, pytest.approx(value))


def test_a_single_roll_is_fair():
    rules, rng = rules_of(Graph(GAMBLE, [0.2, 0.8, 0])), np.random.default_rng(0)
    rolls = [searched(rules, [], 2, True, rng=rng).root("q")[0, 0] for _ in range(500)]
    assert rolls.count(2) == pytest.approx(100, abs=32)


@both
def test_it_takes_the_quickest_win_and_the_slowest_loss(gumbel):
    nodes = {"top": (0, {0: "slow", 1: "end"}), "slow": (1, {0: "end"})}
    for result, action in (1, 1), (-1, 0):
        rules = rules_of(Graph(nodes | {"end": result}))
        assert searched(rules, gumbel=gumbel).thought().action == action


def test_a_known_best_score_proves_a_win_without_trying_every_move():
    rules = rules_of(nim(14))
    assert searched(rules, [], 600, best=1).thought().proven
    assert not searched(rules, [], 600).thought().proven


def test_a_network_that_says_nan_is_an_error():
    with pytest.raises(PlayoutError, match="NaN"):
        searched(rules_of(nim(20)), guess=np.nan).thought()


@both
@pytest.mark.parametrize(("actions", "simulations"), [(5, 60), (90, 40)])
def test_it_visits_what_mctx_visits(actions, simulations, gumbel):
    """A random endless game with rewards, a discount, and illegal moves at the root."""
    rng, states, trees, gamma = np.random.default_rng(actions), 500, 16, 0.9
    onward = rng.integers(states, size=(states, actions))
    rewards, logits = rng.normal(size=(2, states, actions)).astype("f")
    values, movers = rng.normal(size=states).astype("f"), rng.integers(2, size=states)
    legal = (rng.random((trees, actions)) < 0.7) | (np.arange(actions) == 0)

    def leaves(at, score, legal):
        state = np.column_stack([at, score])
        facts = legal, np.zeros((trees, 0)), score, np.full(trees, gamma)
        return Leaves(state, movers[at], *facts, logits[at], values[at])

    def expand(state, action):
        at = state[:, 0].astype(int)
        score = state[:, 1] + (1 - 2 * movers[at]) * rewards[at, action]
        return leaves(onward[at, action], score, legal | True)

    def recurrent(params, key, action, at):
        to, (r, p, v, m) = jnp.asarray(onward)[at, action], map(jnp.asarray, tables)
        discount = jnp.where(m[at] == m[to], gamma, -gamma)
        return mctx.RecurrentFnOutput(
            reward=r[at, action], discount=discount, prior_logits=p[to], value=v[to]
        ), to

    at, tables = np.arange(trees), (rewards, logits, values, movers)
    root = mctx.RootFnOutput(prior_logits=logits[at], value=values[at], embedding=at)
    if gumbel:
        scaling = functools.partial(mctx.qtransform_completed_by_mix_value, epsilon=0.5)
        policy = functools.partial(mctx.gumbel_muzero_policy, gumbel_scale=0.0)
    else:
        scaling = functools.partial(mctx.qtransform_by_parent_and_siblings, epsilon=0.5)
        policy = functools.partial(mctx.muzero_policy, dirichlet_fraction=0.0)
    theirs = jax.jit(
        lambda root: policy(
            (), jax.random.key(0), root, recurrent, simulations, ~legal, qtransform=scaling
        )
    )(root)
    rule = Rule(gumbel, simulations, 0.1 if gumbel else 1.25, 0.5, np.inf)
    ours = Search(leaves(at, np.zeros(trees), legal), expand, rule)
    thought, summary = ours.thought(), theirs.search_tree.summary()

    def wide(field):
        return thought._replace(policy=ours.root(field)).by_action(actions)

    np.testing.assert_array_equal(wide("visits"), summary.visit_counts)
    np.testing.assert_allclose(wide("q"), summary.qvalues, atol=1e-4)
    np.testing.assert_allclose(thought.by_action(actions), theirs.action_weights, atol=1e-3)
    assert not gumbel or (thought.action == theirs.action).all()


@both
def test_a_long_run_of_dice_leaves_room_for_every_simulation(gumbel):
    rules = rules_of(type("Tosses", (Tosses,), {"coins": 40}))
    search = searched(rules, [0], 8, gumbel, guess=-1.0, gamma=0.5)
    assert search.root("visits").sum() == 8 and search.root("visits").all()
    assert search.root("q")[0] == pytest.approx([1.5, 2], abs=0.15)
