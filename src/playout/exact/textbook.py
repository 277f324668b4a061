"""The problems of Sutton and Barto, Reinforcement Learning: An Introduction (2nd edition)."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from playout.exact.mdp import MDP
from playout.exact.worlds import MOVES

Outcome = tuple[Any, Any, Any, float, float]  # state, action, successor, probability, reward
WIND = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)
CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


def _listed(
    states: Sequence[Any], outcomes: Iterable[Outcome], start: Any = None, **more: Any
) -> MDP:
    state, action, successor, chance, reward = zip(*outcomes, strict=True)
    actions = list(dict.fromkeys(action))
    index = {name: i for i, name in enumerate(states)}
    columns: list[Any] = [
        [index[s] for s in state],
        list(map(actions.index, action)),
        [index[s] for s in successor],
    ]
    columns += [chance, reward, np.zeros(len(state), bool)]
    names = [
        s if isinstance(s, str) else "r{}c{}".format(*s) if isinstance(s, tuple) else s
        for s in states
    ]
    return MDP.from_outcomes(names, actions, columns, start=index.get(start), **more)


def _board(height: int, width: int, move: Callable[..., Any], start: Any = None) -> MDP:
    """`move(cell, aimed at)` gives where that leads and its reward, or None in a terminal cell."""
    cells, outcomes = list(np.ndindex(height, width)), []
    for cell, (action, step) in itertools.product(cells, MOVES.items()):
        if result := move(cell, np.add(cell, step)):
            after = tuple(np.clip(result[0], 0, [height - 1, width - 1]).tolist())
            outcomes.append((cell, action, after, 1.0, result[1]))
    return _listed(cells, outcomes, start, cells=np.arange(len(cells)).reshape(height, width))


def gridworld() -> MDP:
    """Example 3.5: two cells teleport and pay, and the edge costs 1."""
    jumps = {(0, 1): ((4, 1), 10), (0, 3): ((2, 3), 5)}
    return _board(5, 5, lambda cell, aim: jumps.get(cell, (aim, 0 if all(aim % 5 == aim) else -1)))


def small_gridworld() -> MDP:
    """Example 4.1."""
    return MDP.from_grid("G...\n....\n....\n...G")


def windy_gridworld() -> MDP:
    """Example 6.5."""
    return _board(
        7, 10, lambda cell, aim: cell != (3, 7) and (aim - [WIND[cell[1]], 0], -1), (3, 0)
    )


def cliff() -> MDP:
    """Example 6.6."""
    return MDP.from_grid("............\n" * 3 + "SCCCCCCCCCCG")


def dyna_maze() -> MDP:
    """Example 8.1."""
    rows = ".......#G\n..#....#.\nS.#....#.\n..#......\n.....#...\n........."
    return MDP.from_grid(rows, step_reward=0, goal_reward=1)


def random_walk() -> MDP:
    """Example 6.2."""
    line = ["left end", *"ABCDE", "right end"]
    moves = itertools.product(range(1, 6), [("left", -1), ("right", 1)])
    return _listed(
        line, [(line[i], name, line[i + d], 1, i + d == 6) for i, (name, d) in moves], "C"
    )


def gambler() -> MDP:
    """Example 4.3, with a coin that wins 4 times in 10."""
    outcomes = [
        (capital, stake, capital + gain, chance, capital + gain == 100)
        for capital in range(1, 100)
        for stake in range(1, min(capital, 100 - capital) + 1)
        for gain, chance in ((stake, 0.4), (-stake, 0.6))
    ]
    return _listed(range(101), outcomes)


def car_rental() -> MDP:
    """Example 4.2, with whole Poisson distributions. An action moves cars from first to second."""
    from scipy.special import gammaln

    cars, many = np.arange(21), np.arange(60)
    sites = []
    for requests, returns in ((3, 3), (4, 2)):
        asked, back = (
            np.exp(many * np.log(m) - m - gammaln(many + 1)) for m in (requests, returns)
        )
        rented = np.minimum.outer(cars, many)
        evening = np.minimum((cars[:, None] - rented)[..., None] + many, 20)
        chances = [np.bincount(row.ravel(), np.outer(asked, back).ravel(), 21) for row in evening]
        sites.append((np.array(chances), 10 * rented @ asked))
    first, second, moved = (
        x.reshape(441, 11) for x in np.meshgrid(cars, cars, range(-5, 6), indexing="ij")
    )
    one, two = (first - moved).clip(0, 20), (second + moved).clip(0, 20)
    mdp = MDP.from_arrays(
        np.einsum("sai,saj->saij", sites[0][0][one], sites[1][0][two]).reshape(441, 11, 441),
        sites[0][1][one] + sites[1][1][two] - 2 * abs(moved),
        legal=(moved <= first) & (-moved <= second),
        states=[f"{i} and {j}" for i, j in np.ndindex(21, 21)],
        actions=range(-5, 6),
    )
    return dataclasses.replace(mdp, cells=np.arange(441).reshape(21, 21))


def hand(total: int, ace: bool, dealer: int) -> str:
    return f"{'soft' if ace else 'hard'} {total} against {dealer}"


def _drawn(total: int, ace: bool, card: int) -> tuple[int, bool]:
    """`ace` is whether one is counted as 11."""
    low = total - 10 * ace + card
    usable = (ace or card == 1) and low <= 11
    return low + 10 * usable, usable


@functools.cache
def _dealer_ends(total: int, ace: bool) -> Any:
    ends: Any = Counter({total: 1} if total >= 17 else {})
    for card, chance in CARDS.items() if total < 17 else ():
        ends.update({end: chance * p for end, p in _dealer_ends(*_drawn(total, ace, card)).items()})
    return ends


def blackjack() -> MDP:
    """Example 5.1, from the hands that leave a choice, with an endless deck and no naturals."""
    hands = list(itertools.product(range(12, 22), (False, True), range(1, 11)))

    def outcomes() -> Iterator[Outcome]:
        for total, ace, dealer in hands:
            state = hand(total, ace, dealer)
            for end, chance in _dealer_ends(*_drawn(0, False, dealer)).items():
                yield state, "stick", "over", chance, 1 if end > 21 else np.sign(total - end)
            for card, chance in CARDS.items():
                after = _drawn(total, ace, card)
                bust = after[0] > 21
                yield state, "hit", "over" if bust else hand(*after, dealer), chance, -bust

    return _listed([*itertools.starmap(hand, hands), "over"], outcomes())
