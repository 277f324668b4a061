import json
from pathlib import Path

import gymnasium as gym
import pytest
from toys import cli_json

import playout
from playout import PlayoutError, agents, games
from playout.lm.settings import METHODS
from playout.runs.settings import declared
from playout.tuning import spaces, trainer

# Ten steps of nothing lead to 100, and leaving at once pays 1. Only gamma above 0.63 waits.
ROWS = [f"s{i},wait,s{i + 1},1,{100 * (i == 10)}" for i in range(11)] + ["s0,leave,end,1,1"]
SEARCH = dict(
    steps=20_000, search=["gamma=0.2:0.9"], config="short.toml", confirm_seeds=4, quiet=True
)


@pytest.fixture(autouse=True)
def files(scratch):
    header = "state,action,next_state,probability,reward"
    Path("wait.csv").write_text("\n".join([header, *ROWS]))
    Path("short.toml").write_text("gamma = 0.3\nseed = 0")


def test_it_finds_what_is_known_to_be_better_and_train_reads_it():
    found = playout.tune("q-learning", "wait.csv", trials=16, **SEARCH)
    assert found.settings["gamma"] > 0.63
    assert found.winner.low > found.defaults.high
    assert {trial["state"] for trial in found.trials} == {"done", "pruned"}
    again = cli_json("train", "q-learning", "wait.csv", "--config", found.config)
    assert (again["steps"], again["score"]["mean"] > found.defaults.high) == (20_000, True)
    seeds = [json.loads(x.read_text())["setup"]["seed"] for x in found.path.glob("*/config.json")]
    assert len(seeds) == 8
    assert min(seeds) > 16
    assert len(playout.report(found.path, replay=False).comparisons[0]["improvement"]) == 1


def test_an_interrupted_search_goes_on_as_it_would_have(monkeypatch):
    whole = playout.tune("q-learning", "wait.csv", trials=10, out="whole", **SEARCH)
    train, seeds = trainer.train, []

    def failing(*arguments, **settings):
        seeds.append(settings["seed"])
        run = train(*arguments, **settings)
        if seeds == [0, 1, 2]:
            raise KeyboardInterrupt
        return run

    monkeypatch.setattr(trainer, "train", failing)
    with pytest.raises(KeyboardInterrupt):
        playout.tune("q-learning", "wait.csv", trials=10, **SEARCH)
    assert playout.tune("q-learning", "wait.csv", trials=10, **SEARCH).trials == whole.trials
    assert seeds[:5] == [0, 1, 2, 2, 3]
    with pytest.raises(PlayoutError, match="whose steps is 20000"):
        playout.tune("q-learning", "wait.csv", **SEARCH | {"steps": 10})


def test_defaults_that_are_not_beaten_are_kept():
    words = "tune q-learning wait.csv --steps 20000 --trials 3 --search gamma=0.1:0.2"
    found = cli_json(*words.split())
    assert (found["settings"], "gamma" in Path(found["config"]).read_text()) == ({}, False)


def test_objects_are_never_taken_for_an_earlier_searchs_or_dropped_unsaid():
    how = dict(trials=2, steps=2000, confirm_seeds=3, quiet=True)
    lakes = [gym.make("FrozenLake-v1", is_slippery=x) for x in (False, True)]
    first = playout.tune("sarsa", lakes[0], **how)
    second = playout.tune("sarsa", lakes[1], veto=lambda *_: False, controller=lambda _: 0, **how)
    assert first.path != second.path
    assert "give veto, controller again" in str(second)


def test_every_usual_space_holds_only_valid_settings():
    names = [*agents.DEEP, *agents.IMITATION, *games.METHODS, *(f"lm-{x}" for x in METHODS)]
    assert set(names) == set(spaces.SPACES)
    for name in names:
        kind = trainer.settings_class(name)
        defaults = {key: field.default or 1e-3 for key, field in declared(kind).items()}
        written = {key: x for key, x in spaces.SPACES[name].items() if key in defaults}
        assert len(spaces.Space(kind, written, defaults).distributions) >= 2


def test_a_language_model_is_tuned_on_held_out_rows():
    import tiny

    rows = [{"prompt": f"{a} {b}", "completion": " yes"} for a in tiny.WORDS for b in tiny.WORDS]
    options = dict(steps=4, trials=2, confirm_seeds=3, max_new_tokens=2, learning_rate=1e-6)
    found = playout.tune(
        "lm-sft",
        rows,
        model=tiny.folder(),
        search=["learning_rate=0.005:0.01"],
        quiet=True,
        **options,
    )
    assert (found.measure, found.improvement.mean) == ("minus loss", 1)
    assert tiny.train("sft", rows, config=found.config).steps == 4


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"search": ["gama=0:1"]}, "Did you mean gamma"),
        ({"search": ["gama=*2"]}, "Did you mean gamma"),
        ({"search": ["gamma=0:2"]}, "at most 1"),
        ({"search": ["gamma=0.9:0.1"]}, "LOW:HIGH"),
        ({"search": ["veto=a,b"]}, "cannot be searched"),
        ({"search": ["gamma"]}, "LOW:HIGH"),
        ({"out": "."}, "holds something else"),
        ({"epsilom": 0.1}, "Did you mean epsilon"),
    ],
)
def test_mistakes_are_named(settings, words):
    with pytest.raises(PlayoutError, match=words):
        playout.tune("q-learning", "wait.csv", quiet=True, **settings)
