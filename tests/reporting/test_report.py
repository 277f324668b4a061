import io
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toys
from PIL import Image, ImageSequence
from scipy import stats

import playout
from playout import PlayoutError
from playout.maths.comparisons import interquartile_mean, probability_of_improvement
from playout.reporting import maps
from playout.reporting.film import gif

HOSTILE = "<script>alert(1)<img src=x onerror=alert(1)>\"'{{7*7}}"
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
QUIET += "--disable-component-update --disable-sync"


def table(out, env="cliff", **settings):
    return playout.train("q-learning", env, out=out, **{"steps": 200_000, "quiet": True} | settings)


def test_the_statistics_are_the_textbooks():
    x, y = np.random.default_rng(0).integers(10, size=(2, 11))
    assert interquartile_mean(x).mean == pytest.approx(stats.trim_mean(x, 0.25))
    assert probability_of_improvement(x, y).mean == pytest.approx(stats.mannwhitneyu(x, y)[0] / 121)
    assert probability_of_improvement([4, 5, 6], [1, 2, 3]).low < 0.5  # which is luck 1 time in 20
    assert interquartile_mean([1, 2]).low == -np.inf


def test_seeds_are_pooled_and_compared_on_fresh_episodes():
    runs = [table(f"good{seed}", seed=seed) for seed in range(4)] + [
        table("poor", gamma=0, seeds=4)
    ]
    (found,) = playout.report(*runs, replay=False).comparisons
    assert found["measure"] == "return on fresh episodes"
    assert found["interquartile_mean"]["good0 and 3 more"] == {"mean": -13, "low": -13, "high": -13}
    assert [(x["over"], x["mean"]) for x in found["improvement"]] == [("poor", 1)]
    differing = (
        Path("report.html").read_text().split("Settings that differ")[1].split("</table>")[0]
    )
    assert ("gamma" in differing, "epsilon" in differing) == (True, False)
    copies = playout.report(runs[0], shutil.copytree(runs[0], "copy"), replay=False)
    assert list(copies.diagnoses) == ["good0", "copy"]  # one seed twice is not two seeds


def test_runs_on_objects_that_may_differ_are_not_pooled():
    lakes = [gym.make("FrozenLake-v1", is_slippery=x) for x in (False, True)]
    runs = [table(f"lake{i}", lake, seed=i, steps=1000) for i, lake in enumerate(lakes)]
    assert list(playout.report(*runs, replay=False).diagnoses) == ["lake0", "lake1"]


class Boxed(gym.ObservationWrapper):
    def __init__(self):
        super().__init__(gym.make("FrozenLake-v1"))
        self.observation_space = gym.spaces.Dict(x=self.env.observation_space)

    def observation(self, observation):
        return {"x": observation}


@pytest.mark.parametrize("env", [Boxed, "playout.gym:playout/cliff-v0"], ids=["wrapper", "id"])
def test_wrappers_and_our_own_ids_are_shown(env):
    assert "Not shown" not in playout.report(table("run", env, steps=500)).path.read_text()


@pytest.fixture(scope="module")
def pole(tmp_path_factory):
    out = tmp_path_factory.mktemp("pole") / "pole"
    return playout.train("ppo", "CartPole-v1", steps=100_000, out=out, quiet=True)


def titles(run):
    (found,) = playout.report(run, replay=False).diagnoses.values()
    return {one["title"] for one in found}


@pytest.mark.long
def test_a_healthy_run_gets_no_warning_and_a_reckless_one_does(pole):
    assert titles(pole) == {"It learned, and has levelled off"}
    reckless = playout.train(
        "ppo", "CartPole-v1", steps=100_000, learning_rate=1, max_kl=1e6, quiet=True
    )
    assert {"KL ran away", "Entropy collapsed"} <= titles(reckless)


@pytest.mark.parametrize(
    ("name", "values", "title"),
    [
        ("explained_variance", lambda t: 0.01, "The critic explains nothing"),
        ("return", lambda t: 20 + np.sin(1000 * t), "No sign of learning"),
        ("return", lambda t: 500 * np.sin(3 * t), "It lost what it had learned"),
        ("return", lambda t: 500 * t, "Still improving"),
        ("value", lambda t: 1e6 * t, "The values blew up"),
        ("return", lambda t: None, "No episode ended"),
    ],
)
def test_a_log_is_put_in_words(pole, name, values, title):
    run = shutil.copytree(pole, "run")
    rows = [row | {name: values(row["step"] / 1e5)} for row in pole.metrics]
    Path("run/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert title in titles(run)


def test_maps_show_what_the_policy_does(pole):
    import playout.gym

    env = playout.gym.make("cliff")
    (found,) = maps.of_policy(table("cliff").policy, env, env.mdp)["maps"]
    assert ("".join(found.marks[2]), found.marks[3][0]) == ("→" * 11 + "↓", "↑")
    action, _ = maps.of_policy(pole.policy, None, None)["maps"]
    assert action.axes[1][0] == "observation[3]"  # it pushes the way that the pole is falling
    assert (action.shades[0][-1], action.shades[-1][0]) == (1, 0)


def test_someone_elses_code_is_not_run_for_a_report(monkeypatch):
    Path("mine.py").write_text(
        "import gymnasium\nopen('ran', 'w')\ndef make(): return gymnasium.make('FrozenLake-v1')"
    )
    toys.cli_json("train", "q-learning", "mine.py:make", "--steps", 1000, "--out", "run")
    Path("ran").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another").resolve()))
    assert "--trust" in playout.report("run").path.read_text()
    with pytest.raises(PlayoutError, match="--trust"):
        playout.watch("run")
    assert not Path("ran").exists()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.long
def test_in_a_browser_every_kind_of_run_fits_asks_for_nothing_and_keeps_text_as_text(pole):
    import tiny
    from playwright.sync_api import sync_playwright

    Path("t.csv").write_text(f"state,action,next_state,probability,reward\n{HOSTILE[:16]},go,b,1,1")
    bandit = playout.Bandit("ucb1", [HOSTILE, "b"])
    bandit.update(HOSTILE, 1)
    bandit.save("bandit")
    prompts = [{"prompt": f"{HOSTILE} {word}"} for word in tiny.WORDS]
    playout.audit(pole)
    toys.cli_json("bandit", "simulate", "--runs", 20)
    runs = [
        pole, table(HOSTILE), table("names", "t.csv"), "bandit", "runs/regret",
        playout.train("alphazero", "tic-tac-toe", steps=4000, quiet=True),
        tiny.train("grpo", prompts, reward=tiny.lengths, steps=2, holdout=2),
    ]  # fmt: skip
    address = playout.report(*runs).path.resolve().as_uri()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET.split()
        )
        for width in 360, 1400:
            page, asked = browser.new_page(viewport={"width": width, "height": 800}), []
            page.on("request", lambda request, asked=asked: asked.append(request.url))
            page.goto(address)
            assert [url for url in asked if not url.startswith("data:")] == [address]
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.locator("script, [onerror]").count() == 0
            assert page.evaluate("[...document.images].filter(x => x.naturalWidth).length") == 4
            text = page.inner_text("body")
            assert text.count(HOSTILE) >= 5
            for heading in "audit", "regret", "arms", "its answers", "elo by steps", "its move":
                assert heading in text.lower()


def test_a_film_shows_the_episode(pole):
    film = playout.watch(table("cliff"))
    assert (film.frames, film.summary) == (14, "Return: -13.")
    last = np.array(list(ImageSequence.Iterator(Image.open(film.path)))[-1].convert("RGB"), int)
    rows, columns = np.nonzero(last[..., 0] - last[..., 2] > 150)  # the orange piece
    assert (rows.min() > 0.6 * len(last), columns.min() > 0.9 * last.shape[1]) == (True, True)
    found = toys.cli_json("watch", pole.path, "--max-steps", 20, "--out", "pole.gif")
    assert (found["frames"], Image.open("pole.gif").size) == (11, (600, 424))


def test_a_gif_of_changes_plays_back_as_its_frames():
    frames = np.zeros((4, 20, 30, 3), np.uint8)
    frames[1:3, 5:9, 11:20], frames[3, 15:, :4] = (255, 0, 0), (0, 0, 255)
    content, count = gif(map(Image.fromarray, frames), 25)
    played = ImageSequence.all_frames(Image.open(io.BytesIO(content)))
    assert (count, [x.info["duration"] for x in played]) == (4, [40, 40, 40, 1000])
    np.testing.assert_array_equal([x.convert("RGB") for x in played], frames)


@pytest.mark.parametrize("env", [toys.Cue, "BoatRace", "minatar-breakout"], ids=str)
@pytest.mark.long
def test_any_environment_can_be_filmed(env):
    assert Image.open(playout.watch(toys.train(env), max_steps=5)).n_frames >= 4


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_an_mp4():
    film = playout.watch(table("cliff"), "-a b.mp4")
    assert (film.frames, b"avc1" in film.path.read_bytes()) == (14, True)
    with pytest.raises(PlayoutError, match=r"\.gif or \.mp4"):
        playout.watch("cliff", "a.avi")
