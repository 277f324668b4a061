from dataclasses import dataclass

from playout.runs.settings import setting


@dataclass(frozen=True)
class Tuning:
    trials: int = setting(30, "in all, of which the first is the defaults", low=2, high=10**5)
    minutes: float | None = setting(None, "start no new trial after this long", positive=True)
    steps: int | None = setting(None, "of each trial; else as for train", low=1)
    seed: int = setting(0, "of the search; trial i trains with seed + i", low=0, high=2**31)
    confirm_seeds: int = setting(5, "fresh ones, for the winner and the defaults", low=3, high=100)
    search: tuple[str, ...] = setting(
        (), "NAME=LOW:HIGH or NAME=A,B,C, in place of the usual space"
    )
