"""Many search trees, grown one leaf each at a time, in Numba.

A node's edges are its legal moves only, and lie side by side, so a simulation costs as much as
its path is long whatever the size of the tree. Nodes' values are the first player's and edges'
are the mover's, so a sign follows who moves and never the depth.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from playout.exact.kernels import inlined, kernel
from playout.games.rules.batched import STAY
from playout.games.rules.contract import CHANCE, OVER

NODE = np.dtype(
    [(name, "f8") for name in ("value", "guess", "score", "discount")]
    + [(name, "i4") for name in ("parent", "via", "first", "count", "visits", "mover", "solved")],
    align=True,
)
EDGE = np.dtype(
    [("q", "f8"), ("prior", "f4"), ("logit", "f4"), ("noise", "f4")]
    + [(name, "i4") for name in ("action", "child", "visits", "solved")],
    align=True,
)
# How much of each tree is in use, the move that waits for a leaf, and a seed for its dice.
TIP = np.dtype([(name, "i4") for name in ("nodes", "edges", "node", "edge", "action", "dice")])

HASTE = 1 - 1e-9  # of proven results, a quicker win and a slower loss are worth a hair more
SURE = 1 - 1e-4  # of the best score
GOLDEN = (math.sqrt(5) - 1) / 2
PUCT_BASE, GUMBEL_VISITS = 19652.0, 50.0  # the papers' constants
NO_MOVE = -1  # what `grow` returns for a live position without one


class Rule(NamedTuple):
    """How simulations choose their way."""

    gumbel: bool
    simulations: int
    weight: float  # PUCT's on the prior, or Gumbel's on the values
    spread: float  # values are scaled by their range among a node's moves, but at least by this
    best_score: float  # infinite where it is not known


@inlined
def _side(node: Any) -> float:
    return -1.0 if node.mover == 1 else 1.0


@kernel
def _improve(node: Any, edges: Any, rule: Rule, logits: Any) -> None:
    """The logits of Gumbel's improved policy (Danihelka et al. 2022, equation 11, appendix D)."""
    mass, weighted, most = 0.0, 0.0, 0
    for edge in edges:
        if edge.visits:
            mass, most = mass + edge.prior, max(most, edge.visits)
            weighted += edge.prior * edge.q
    mixed = _side(node) * node.guess
    if most:
        mixed = (mixed + (node.visits - 1) * weighted / mass) / node.visits
    low, high = math.inf, -math.inf
    for i, edge in enumerate(edges):
        logits[i] = edge.q if edge.visits else mixed
        low, high = min(low, logits[i]), max(high, logits[i])
    scale = (GUMBEL_VISITS + most) * rule.weight / max(high - low, rule.spread)
    for i, edge in enumerate(edges):
        logits[i] = edge.logit + scale * (logits[i] - high)


@inlined
def _by_gumbel(node: Any, edges: Any, rule: Rule, schedule: Any, ratings: Any) -> None:
    _improve(node, edges, rule, ratings)
    if node.parent < 0:  # sequential halving: of the moves whose turn it is, the best
        due = schedule[min(len(edges), len(schedule) - 1), node.visits - 1]
        for i, edge in enumerate(edges):
            ratings[i] = ratings[i] + edge.noise if edge.visits == due else -math.inf
        return
    top, total = ratings[_best(ratings, len(edges))], 0.0
    for i in range(len(edges)):
        ratings[i] = math.exp(np.float32(ratings[i] - top))
        total += ratings[i]
    for i, edge in enumerate(edges):
        ratings[i] = ratings[i] / total - edge.visits / node.visits


@inlined
def _by_puct(node: Any, edges: Any, rule: Rule, ratings: Any) -> None:
    """Schrittwieser et al. 2020, equation 2. An untried move counts as the worst one so far."""
    low = high = _side(node) * node.value
    for edge in edges:
        if edge.visits:
            low, high = min(low, edge.q), max(high, edge.q)
    scale = 1 / max(high - low, rule.spread)
    urge = math.sqrt(node.visits) * (rule.weight + math.log1p((node.visits + 1) / PUCT_BASE))
    for i, edge in enumerate(edges):
        earned = scale * (edge.q - low) if edge.visits else 0.0
        ratings[i] = earned + urge * edge.prior / (edge.visits + 1)


@inlined
def _rolled(node: Any, edges: Any, offset: float) -> int:
    """Golden-ratio steps from a random start: each roll is fair, and a few cover the outcomes."""
    left = (offset + node.visits * GOLDEN) % 1.0
    for i, edge in enumerate(edges):
        if (left := left - edge.prior) < 0:
            return i
    return len(edges) - 1


@inlined
def _best(ratings: Any, count: int) -> int:
    best = 0
    for i in range(1, count):
        if ratings[i] > ratings[best]:
            best = i
    return best


@inlined
def _prove(node: Any, edges: Any, rule: Rule) -> None:
    """A node is solved once all of its moves are, or one of them wins."""
    unproven, best, expected = 0, -math.inf, 0.0
    for edge in edges:
        if edge.solved:
            best, expected = max(best, edge.q), expected + edge.prior * edge.q
        else:
            unproven += 1
    wins = node.mover != CHANCE and _side(node) * node.score + best >= SURE * rule.best_score > 0
    if wins or not unproven:
        node.solved = 1
        node.value = HASTE * (expected if node.mover == CHANCE else _side(node) * best)


@kernel
def _back_up(nodes: Any, edges: Any, leaf: int, rule: Rule) -> None:
    child = nodes[leaf]
    child.visits += 1
    sample = child.value
    while child.parent >= 0:
        node, edge = nodes[child.parent], edges[child.via]
        reward = child.score - node.score
        edge.q = _side(node) * (reward + child.discount * child.value)
        edge.visits, edge.solved = edge.visits + 1, child.solved
        if child.solved:
            _prove(node, edges[node.first : node.first + node.count], rule)
        sample = node.value if node.solved else reward + child.discount * sample
        node.visits += 1
        node.value += (sample - node.value) / node.visits
        child = node


@kernel
def descend(
    all_nodes: Any, all_edges: Any, tips: Any, rule: Rule, schedule: Any, ratings: Any
) -> None:
    """Moves each tip to the node and action that lead to the next leaf, or to STAY when done.

    A simulation that reaches a solved node needs no leaf, and is finished here.
    """
    for tree in range(len(tips)):
        tip = tips[tree]
        nodes, pool = all_nodes[tree], all_edges[tree]
        at, tip.action = tip.node, STAY
        while nodes[0].visits <= rule.simulations and tip.nodes < len(nodes):
            node = nodes[at]
            edges = pool[node.first : node.first + node.count]
            if node.solved and at:
                _back_up(nodes, pool, at, rule)
                at = 0
                continue
            if node.mover == CHANCE:
                choice = _rolled(node, edges, (tip.dice + at) * math.pi)
            else:
                if rule.gumbel:
                    _by_gumbel(node, edges, rule, schedule, ratings)
                else:
                    _by_puct(node, edges, rule, ratings)
                choice = _best(ratings, len(edges))
            if edges[choice].child < 0:
                tip.node, tip.edge, tip.action = at, node.first + choice, edges[choice].action
                break
            at = edges[choice].child


@kernel
def grow(all_nodes: Any, all_edges: Any, tips: Any, rule: Rule, leaves: Any) -> int:
    """Adds each tree's leaf, or at first its root. Returns the most edges that any tree has."""
    movers, legal, chances, scores, discounts, logits, values = leaves
    most = 0
    for tree in range(len(tips)):
        tip = tips[tree]
        if tip.action == STAY:
            continue
        nodes, pool, leaf = all_nodes[tree], all_edges[tree], tip.nodes
        node = nodes[leaf]
        node.parent, node.via, node.first = tip.node if leaf else -1, tip.edge, tip.edges
        node.mover, node.score, node.visits = movers[tree], scores[tree], 0
        node.discount = 1.0 if node.mover == CHANCE else discounts[tree]  # dice take no time
        node.solved = node.mover == OVER
        node.value = node.guess = _side(node) * values[tree] if node.mover >= 0 else 0.0
        if leaf:
            pool[tip.edge].child = leaf

        rolling, top, total = node.mover == CHANCE, -math.inf, 0.0
        for action in range(chances.shape[1] if rolling else legal.shape[1]):
            if chances[tree, action] > 0 if rolling else legal[tree, action]:
                edge, tip.edges = pool[tip.edges], tip.edges + 1
                edge.action, edge.child, edge.visits, edge.solved, edge.q = action, -1, 0, 0, 0.0
                edge.logit = math.log(chances[tree, action]) if rolling else logits[tree, action]
                top = max(top, edge.logit)
        node.count = tip.edges - node.first
        if not (node.count or node.solved):
            return NO_MOVE
        for edge in pool[node.first : tip.edges]:
            edge.prior = math.exp(np.float32(max(edge.logit - top, -60)))
            total += edge.prior
        for edge in pool[node.first : tip.edges]:
            edge.prior /= total

        # No network values a roll before it is made, so that simulation goes on from here.
        tip.nodes, tip.node, most = leaf + 1, leaf if rolling else 0, max(most, tip.edges)
        if not rolling:
            _back_up(nodes, pool, leaf, rule)
    return most


@kernel
def improved_logits(all_nodes: Any, all_edges: Any, rule: Rule, logits: Any) -> None:
    """Of each root's moves, into [trees, width]."""
    for tree in range(len(logits)):
        root = all_nodes[tree, 0]
        _improve(root, all_edges[tree, : root.count], rule, logits[tree])
