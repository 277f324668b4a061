"""A reward model, fitted to preferences by Bradley-Terry (Christiano et al. 2017)."""

from torch import Tensor

from playout.errors import PlayoutError
from playout.lm.job import TuningJob
from playout.lm.tasks import Task
from playout.maths.preferences import bradley_terry, wins
from playout.runs.job import Row


class Job(TuningJob):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if (labels := self.model.network.score.out_features) != 1:
            raise PlayoutError(f"{task.source.name} has {labels} labels; a reward model has one.")

    def learn(self, rows: list[int], step: int) -> Row:
        pairs = [self.task.items[row].texts for row in rows]

        def loss(pack: list[int]) -> dict[str, Tensor]:
            chosen, rejected = (
                self.model.rate([text for i in pack for text in pairs[i]]).view(-1, 2).T
            )
            margin = chosen - rejected
            each = {"loss": bradley_terry(margin), "accuracy": wins(margin), "margin": margin}
            return {name: values.sum() / len(pairs) for name, values in each.items()}

        return self.update(pairs, loss)
