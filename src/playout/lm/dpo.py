"""Direct preference optimisation (Rafailov et al. 2023), and IPO (Azar et al. 2023)."""

import numpy as np
import torch
from torch import Tensor

from playout.errors import PlayoutError
from playout.lm.data import Item
from playout.lm.job import TuningJob
from playout.lm.model import Model
from playout.lm.settings import DPO
from playout.lm.tasks import Task
from playout.maths.preferences import bradley_terry, identity_preference, wins
from playout.runs.job import Arrays, Row


def log_probs(model: Model, items: list[Item]) -> Tensor:
    """[pairs, 2]: of the chosen and the rejected replies, each over all of its turns."""
    sums = model.score([text for item in items for text in item.texts]).sums
    parts = sums.split([len(reply) for item in items for reply in item.replies])
    return torch.stack([part.sum() for part in parts]).view(-1, 2)


class Job(TuningJob):
    settings: DPO
    uses_reference = True

    def __init__(self, task: Task) -> None:
        if task.settings.loss == "ipo" and task.settings.label_smoothing:
            raise PlayoutError("label_smoothing is for the sigmoid loss; IPO has none.")
        super().__init__(task)
        # The reference's log-probabilities, computed when a pair is first met.
        self.known = np.full((len(task.items), 2), np.nan, np.float32)

    def learn(self, rows: list[int], step: int) -> Row:
        settings, items = self.settings, [self.task.items[row] for row in rows]
        reference = self._reference(rows)

        def loss(pack: list[int]) -> dict[str, Tensor]:
            pairs = [items[i] for i in pack]
            log_ratio = log_probs(self.model, pairs) - reference[pack]
            chosen, rejected = settings.beta * log_ratio.T  # the implicit rewards
            margin = chosen - rejected
            if settings.loss == "ipo":  # by the token, as its authors ran it
                lengths = [[sum(len(t.targets) for t in r) for r in pair.replies] for pair in pairs]
                mean = log_ratio / self.model.tensor(lengths)
                losses = identity_preference(mean[:, 0] - mean[:, 1], settings.beta)
            else:
                losses = bradley_terry(margin, settings.label_smoothing)
            each = {"loss": losses, "accuracy": wins(margin), "margin": margin, "chosen": chosen}
            return {name: values.sum() / len(items) for name, values in each.items()}

        return self.update([item.texts for item in items], loss)

    def _reference(self, rows: list[int]) -> Tensor:
        if (unknown := np.isnan(self.known[rows, 0])).any():
            items = [self.task.items[row] for row in rows]
            with self.reference() as start:
                found = self.measured(
                    start,
                    [x.texts for x in items],
                    lambda pack: log_probs(start, [items[i] for i in pack]),
                )
            self.known[np.array(rows)[unknown]] = torch.stack(found).cpu().numpy()[unknown]
            if not np.isnan(self.known).any():
                self.frozen = None
        return self.model.tensor(self.known[rows])

    def save(self) -> Arrays:
        return {**super().save(), "reference": self.known}

    def restore(self, step: int, arrays: Arrays | None) -> None:
        super().restore(step, arrays)
        if arrays is not None:
            self.known = arrays["reference"].copy()
