"""OpenSpiel's games under our contract, on the host."""

import collections
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyspiel
from open_spiel.python.observation import make_observation

from playout.errors import PlayoutError, unknown
from playout.games.rules.contract import OVER, Game, square_symmetries
from playout.games.rules.host import HostRules, Observer

Type, TERMINAL = pyspiel.GameType, int(pyspiel.PlayerId.TERMINAL)


class Spiel(Game):
    def __init__(self, name: str) -> None:
        short, known = name.partition("(")[0], pyspiel.registered_names()
        if short not in known:
            raise unknown("game of OpenSpiel's", short, known)
        try:
            self.game = game = pyspiel.load_game_as_turn_based(name)
        except Exception as error:
            raise PlayoutError(f"OpenSpiel cannot make {name}: {error}") from error
        kind = game.get_type()
        if kind.action_structs_only:
            raise PlayoutError(
                f"OpenSpiel's {short} has no numbered moves for a network to choose."
            )
        self.hidden = kind.information == Type.Information.IMPERFECT_INFORMATION
        recalls = kind.provides_information_state_tensor
        if not (recalls or kind.provides_observation_tensor):
            raise PlayoutError(f"OpenSpiel's {short} has no observation that a network can read.")
        if kind.chance_mode == Type.ChanceMode.SAMPLED_STOCHASTIC:
            raise PlayoutError(
                f"OpenSpiel's {short} draws its own chance, so it cannot be replayed."
            )
        if kind.dynamics == Type.Dynamics.MEAN_FIELD:
            raise PlayoutError(f"OpenSpiel's {short} is played by a crowd, not by players in turn.")
        recalls = recalls and (self.hidden or not kind.provides_observation_tensor)
        self.sight = pyspiel.IIGObservationType(perfect_recall=True) if recalls else None
        self.shape = (
            game.information_state_tensor_shape() if recalls else game.observation_tensor_shape()
        )
        self.actions, self.players = game.num_distinct_actions(), game.num_players()
        self.outcomes, self.best_score = game.max_chance_outcomes(), game.max_utility()

    def start(self) -> Any:
        return self.game.new_initial_state()

    def mover(self, state: Any) -> int:
        return OVER if (player := state.current_player()) == TERMINAL else player

    def legal(self, state: Any) -> list[int]:
        return state.legal_actions()

    def chances(self, state: Any) -> list[float]:
        odds = [0.0] * self.outcomes
        for outcome, probability in state.chance_outcomes():
            odds[outcome] = probability
        return odds

    def play(self, state: Any, action: int) -> Any:
        return state.child(action)

    def scores(self, state: Any) -> list[float]:
        return state.returns()

    def observe(self, state: Any, player: int) -> np.ndarray:
        look, collect = self.observer(1)
        look(0, state, player)
        return collect(np.array([player]))[0]

    def observer(self, count: int) -> Observer:
        observer = make_observation(self.game, self.sight)
        raw, tensor = np.empty((count, math.prod(self.shape)), np.float32), observer.tensor

        def look(row: int, state: Any, viewer: int) -> None:
            observer.set_from(state, viewer)
            raw[row] = tensor

        def collect(viewers: np.ndarray) -> np.ndarray:
            seen = self.view(raw.reshape(-1, *self.shape), viewers)
            return np.ascontiguousarray(seen.transpose(0, 2, 3, 1)) if seen.ndim == 4 else seen

        return look, collect

    def view(self, raw: np.ndarray, viewers: np.ndarray) -> np.ndarray:
        """Most games show all players the same, so each is also told their seat."""
        seats = (viewers[:, None] == np.arange(self.players)).astype(np.float32)
        if raw.ndim != 4:
            return np.hstack([raw.reshape(len(raw), -1), seats])
        return np.concatenate([raw, seats[..., None, None] + 0 * raw[:, :1]], axis=1)

    def draw(self, state: Any, player: int) -> str:
        if not self.hidden:
            return str(state).rstrip()
        recalls = self.game.get_type().provides_information_state_string
        return (state.information_state_string if recalls else state.observation_string)(player)

    def name(self, state: Any, action: int) -> str:
        return state.action_to_string(action)


class SpielRules(HostRules):
    game: Spiel

    def observer(self, count: int) -> Observer:
        return self.game.observer(count)


def _turned(raw: np.ndarray, rows: np.ndarray, planes: Any, *axes: int) -> np.ndarray:
    """Shows `rows` the board from the other side, with its planes in another order."""
    raw[rows] = np.flip(raw[rows][:, planes], axes)
    return raw


class Go(Spiel):
    """Scored by area as the board stands, so dead stones must be captured."""

    komi = 7.5

    def __init__(self, side: int = 9) -> None:
        super().__init__(f"go(board_size={side},komi={self.komi})")
        self.side = side

    def view(self, raw: np.ndarray, viewers: np.ndarray) -> np.ndarray:
        raw[:, 3] = viewers[:, None, None]
        return _turned(raw, viewers == 1, [1, 0, 2, 3]) > 0

    def symmetries(self, observation: Any, policy: Any) -> Iterable[tuple[Any, Any]]:
        return square_symmetries(observation, policy)

    def draw(self, state: Any, player: int) -> str:
        rows = str(state).splitlines()[2:]
        return "\n".join(row[:3] + " ".join(row[3:].replace("+", ".")) for row in rows)

    def name(self, state: Any, action: int) -> str:
        return state.action_to_string(action)[2:].lower()


class Chess(Spiel):
    """OpenSpiel's player 0 is Black. Ours is White, who moves first."""

    def __init__(self) -> None:
        super().__init__("chess")

    def mover(self, state: Any) -> int:
        return OVER if (player := state.current_player()) < 0 else 1 - player

    def scores(self, state: Any) -> list[float]:
        return state.returns()[::-1]

    def view(self, raw: np.ndarray, viewers: np.ndarray) -> np.ndarray:
        planes = [*(np.arange(12) ^ 1), 12, 13, 14, 15, 18, 19, 16, 17]  # pieces; castling rights
        return _turned(raw, viewers == 1, planes, 2).astype(np.float16)

    def draw(self, state: Any, player: int) -> str:
        return _drawn(str(state), "87654321", "abcdefgh")

    def engine_name(self, state: Any, action: int) -> str:
        return pyspiel.chess.action_to_move(action, state.board()).to_lan()


class Shogi(Spiel):
    def __init__(self) -> None:
        super().__init__("shogi")

    def view(self, raw: np.ndarray, viewers: np.ndarray) -> np.ndarray:
        planes = [*(np.arange(28) ^ 1), 28, 29, 30, *range(38, 45), *range(31, 38)]  # pieces; hands
        return _turned(raw, viewers == 1, planes, 2, 3).astype(np.float16)

    def draw(self, state: Any, player: int) -> str:
        return f"{_drawn(str(state), 'abcdefghi', '987654321')}\nIn hand: {str(state).split()[2]}"


def _drawn(fen: str, ranks: str, files: str) -> str:
    board = re.sub(r"\d", lambda run: "." * int(run[0]), fen.split()[0])
    rows = [
        [rank, *re.findall(r"\+?.", row)] for rank, row in zip(ranks, board.split("/"), strict=True)
    ]
    return "\n".join("".join(cell.rjust(3) for cell in row) for row in [*rows, ["", *files]])


class Backgammon(Spiel):
    """Without the cube. A gammon pays 2 and a backgammon 3; a double is played as two moves."""

    def __init__(self) -> None:
        super().__init__("backgammon(scoring_type=full_scoring)")

    def view(self, raw: np.ndarray, viewers: np.ndarray) -> np.ndarray:
        """Tesauro's inputs, from the viewer's side, and any dice that are still to be played."""
        points = raw[:, :192].reshape(-1, 2, 24, 4)  # exactly 1, 2 and 3 checkers; those beyond 3
        points[viewers == 1] = points[viewers == 1, :, ::-1]
        seen = np.empty((len(raw), 204), np.float32)
        seen[:, :192] = points.reshape(-1, 192)
        seen[:, 2:192:4] += seen[:, 3:192:4] > 0
        seen[:, 1:192:4] += seen[:, 2:192:4]
        seen[:, 0:192:4] += seen[:, 1:192:4]
        seen[:, 192:198] = raw[:, 192:198]  # each side's bar, checkers off, and turn
        seen[:, 198:] = (raw[:, 198:199] == np.arange(1, 7)) | (raw[:, 199:] == np.arange(1, 7))
        return seen

    def checkers(self, state: Any, player: int) -> list[int]:
        """On the player's own points 1 to 24, and then on the bar."""
        points = [state.board(player, i) for i in range(24)]
        return [*(points if player else points[::-1]), int(state.observation_tensor(player)[192])]

    def draw(self, state: Any, player: int) -> str:
        own, other = self.checkers(state, player), self.checkers(state, 1 - player)
        marks = "XO"[player], "OX"[player]
        cells = [
            f"{own[i]}{marks[0]}"
            if own[i]
            else f"{other[23 - i]}{marks[1]}"
            if other[23 - i]
            else "."
            for i in range(24)
        ]
        rows: Any = range(13, 25), cells[12:], [], cells[11::-1], range(12, 0, -1)
        lines = ["".join(f"{cell:>4}" for cell in row) for row in rows]
        for mark, side in zip(marks, (own, other), strict=True):
            lines.append(f"{mark}: {side[24]} on the bar, {15 - sum(side)} off")
        dice = self.dice(state)
        return "\n".join(lines + [f"Dice: {dice[0]} and {dice[1]}"] * all(dice))

    def dice(self, state: Any) -> list[int]:
        return [int(die) for die in state.observation_tensor(0)[198:]]

    def name(self, state: Any, action: int) -> str:
        return re.sub(r"^(\d+ -|chance outcome \d+) ", "", state.action_to_string(action))

    def gist(self, name: str) -> Any:
        """The points that gain and lose checkers, so that 8/7/5 is 8/5 and order is nothing."""
        change = collections.Counter[str]()
        for path, times in re.findall(r"([\w*]+(?:/[\w*]+)+)(?:\((\d)\))?", name.lower()):
            points = path.replace("*", "").split("/")
            change.update({points[0]: -int(times or 1), points[-1]: int(times or 1)})
        return {point: count for point, count in change.items() if count} or super().gist(name)
