"""What is worth searching, for each algorithm."""

from typing import Any

from optuna import distributions

from playout.errors import PlayoutError, unknown
from playout.runs.settings import build, declared, kind_of

GAMMA = "0.9,0.95,0.98,0.99,0.995,0.999"
WIDTHS = "64 64,128 128,256 256"
# As `search` is written. "*8" is from an eighth of what the defaults chose, to eight times it.
GRADIENTS = dict(
    learning_rate="*8", gamma=GAMMA, entropy_weight="0,0.001,0.003,0.01,0.03", hidden=WIDTHS,
    rollout_steps="16,32,64,128,256", gae_lambda="0.8:0.99", initial_std="*3",
)  # fmt: skip
REPLAY = dict(
    learning_rate="*5",
    gamma=GAMMA,
    batch_size="64,128,256",
    n_steps="1,3,5,8",
    train_every="*3",
    hidden=WIDTHS,
)
EXPLORING = dict(exploration="0.03:0.5", final_epsilon="0.005:0.1")
SELF_PLAY = dict(
    learning_rate="*4", reuse="*2.5", td_lambda="0.4:1", width="64,128,256", batch_size="*2"
)
COPYING = dict(learning_rate="*6", batch_size="64,128,256,512", hidden=WIDTHS)
SEARCHING = SELF_PLAY | dict(simulations="8,16,24,48")
SUPERVISED = dict(learning_rate="*8", weight_decay="0,0.01,0.1")
SPACES: dict[str, dict[str, str]] = {
    "ppo": GRADIENTS
    | dict(epochs="3,5,10,15", clip_range="0.1:0.4", batch_size="128,256,512,1024"),
    "a2c": GRADIENTS | dict(rollout_steps="4,8,16,32"),
    "reinforce": GRADIENTS,
    "dqn": REPLAY | EXPLORING | dict(target_every="*6"),
    "sac": REPLAY | dict(tau="*4", target_entropy="-2:0.5"),
    "pqn": EXPLORING
    | dict(learning_rate="*5", gamma=GAMMA, trace_decay="0.3:0.95", epochs="2,4,8"),
    "clone": COPYING,
    "dagger": COPYING,
    "alphazero": SEARCHING,
    "muzero": SEARCHING,
    "td-gammon": SELF_PLAY,
    "league": dict(learning_rate="*4", exploration="*3", kl_weight="*4", reference_rate="*3"),
    "lm-sft": SUPERVISED,
    "lm-reward": SUPERVISED,
    "lm-dpo": dict(learning_rate="*8", beta="0.02:0.5"),
    "lm-ppo": dict(learning_rate="*6", iterations="1,2,4", gae_lambda="0.8:1"),
    "lm-grpo": dict(learning_rate="*6", temperature="0.7:1.3", group_size="4,8,16"),
}
TABULAR = dict(
    learning_rate="0.01:1", epsilon="0.01:0.5", trace_decay="0.3:0.95", planning_steps="5,10,30"
)
LOGARITHMIC = 5  # a range is, once its ends are this many times apart


class Space:
    def __init__(self, kind: Any, written: dict[str, str], defaults: dict[str, Any]) -> None:
        self.kind, self.fields = kind, declared(kind)
        self.distributions = {
            name: self._distribution(name, text, defaults.get(name))
            for name, text in written.items()
        }

    def settings(self, drawn: dict[str, Any]) -> dict[str, Any]:
        """From Optuna's values, whose choices are text."""
        return {name: self._value(name, drawn[name]) for name in self.distributions if drawn}

    def _value(self, name: str, drawn: Any) -> Any:
        kind = kind_of(self.fields[name])
        if kind is tuple:
            return [float(x) if "." in x else int(x) for x in drawn.split()]
        if kind is bool:
            return {"true": True, "false": False}[drawn.lower()]
        if kind in (int, float):
            return kind(float(drawn if isinstance(drawn, str) or kind is int else f"{drawn:.3g}"))
        return drawn

    def _distribution(self, name: str, text: str, default: Any) -> Any:
        if name not in self.fields:
            raise unknown("setting", name, self.fields)
        # A space is read back from a search's folder, which may be someone else's.
        if kind_of(self.fields[name]) is Any or name == "trust_remote_code":
            raise PlayoutError(f"{name} brings code or data in, and cannot be searched.")
        whole, limits = kind_of(self.fields[name]) is int, self.fields[name].metadata
        try:
            if text.startswith("*"):
                factor = float(text[1:])
                ends: list[Any] = [
                    max(default / factor, limits["low"]),
                    min(default * factor, limits["high"]),
                ]
            elif ":" in text:
                ends = list(map(float, text.split(":")))
            else:
                ends = [word.strip() for word in text.split(",")]
            for end in ends:
                build(self.kind, {name: self._value(name, end)})
            if isinstance(ends[0], str):
                return distributions.CategoricalDistribution(ends)
            low, high = map(int, ends) if whole else ends
            spread: Any = (
                distributions.IntDistribution if whole else distributions.FloatDistribution
            )
            return spread(low, high, log=low > 0 and high >= LOGARITHMIC * low)
        except PlayoutError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError):
            raise PlayoutError(
                f"Cannot search {name}={text}. Write {name}=LOW:HIGH, or {name}=A,B,C."
            ) from None


def asked(texts: tuple[str, ...]) -> dict[str, str]:
    pairs = (text.partition("=") for text in texts)
    return {name.strip().replace("-", "_"): values for name, _, values in pairs}


def usual(algorithm: str, kind: Any, config: Any, fixed: Any) -> dict[str, str]:
    """Without what the user fixed, or what means nothing for this run."""
    left_out, action = set(fixed), config.details.get("spaces", {}).get("action", {}).get("type")
    left_out |= {"initial_std"} if action in ("Discrete", "MultiDiscrete", "MultiBinary") else set()
    left_out |= {"hidden", "width"} if config.settings.get("init") else set()
    left_out |= set() if config.settings.get("hidden") else {"hidden"}
    written = SPACES.get(algorithm, TABULAR)
    return {
        name: x for name, x in written.items() if name in declared(kind) and name not in left_out
    }
