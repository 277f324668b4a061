"""Outside measures of a game's run: a solver's, OpenSpiel's, and the peer's network as a player."""

import json
from pathlib import Path

import bitbully
import jax
import jax.numpy as jnp
import numpy as np
import pyspiel
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms import exploitability as spiel_exploitability

import playout
from playout.games import alphazero
from playout.games.rules.batched import STAY

SETS = ("L3_R1", "L2_R1", "L1_R1", "L2_R2", "L1_R2", "L1_R3")


def solved_positions(data: Path, cache: Path) -> dict[str, list]:
    """For each set, (moves, its own score, the solver's score of each move)."""
    if not cache.exists():
        solver, sets = bitbully.BitBully(), {name: [] for name in SETS}
        for name, rows in sets.items():
            for line in (data / "connect4" / f"Test_{name}.txt").read_text().splitlines():
                columns, score = line.split()
                moves = [int(column) - 1 for column in columns]
                scores = solver.score_all_moves(bitbully.Board.from_moves(moves))
                assert max(scores.values()) == int(score)
                rows.append((moves, int(score), scores))
        cache.write_text(json.dumps(sets))
    return json.loads(cache.read_text())


def mistakes(player, sets: dict[str, list], simulations: int) -> dict[str, float]:
    """The percentage of moves that worsen win, draw or loss."""
    rules, found = player.rules, {}
    for name in SETS:
        rows, boards = sets[name], rules.start(len(sets[name]))
        for i in range(max(len(moves) for moves, _, _ in rows)):
            actions = [moves[i] if i < len(moves) else STAY for moves, _, _ in rows]
            boards = rules.step(boards.state, np.array(actions))
        chosen = player.brain.think(player.weights, rules, boards, simulations).action
        pairs = zip(rows, chosen, strict=True)
        worse = [np.sign(scores[str(move)]) < np.sign(best) for (_, best, scores), move in pairs]
        found[name] = round(100 * float(np.mean(worse)), 2)
    return found | {"mean": round(float(np.mean(list(found.values()))), 2)}


def peer_player(exported: Path, like):
    """OpenSpiel's network in our search, which unlike its own also proves wins."""
    network = jax.export.deserialize(bytearray(exported.read_bytes())).call

    class Brain(alphazero.Brain):
        def outputs(self, weights, observation):
            """It sees the first player's stones, the second's and gaps, from the bottom row up."""
            own, other = (observation[:, ::-1, :, i].astype(np.float32) for i in range(2))
            second = (own.sum(axis=(1, 2)) < other.sum(axis=(1, 2)))[:, None, None]
            planes = jnp.where(second, other, own), jnp.where(second, own, other), 1 - own - other
            logits, value = network(jnp.stack(planes, axis=1))
            return logits, jnp.where(second[:, 0, 0], -value, value)

    return playout.Player(Brain(like.brain.spec, like.brain.settings), (), lambda: like.arena, None)


def exploitability(player, game: str) -> float:
    """Our numbers for cards and bets are OpenSpiel's, so its histories are ours."""
    table = spiel_policy.TabularPolicy(loaded := pyspiel.load_game(game))
    for state, row in zip(table.states, table.action_probability_array, strict=True):
        odds = player.analyse(state.history()).probabilities
        row[list(odds)] = list(odds.values())
    return float(spiel_exploitability.exploitability(loaded, table))
