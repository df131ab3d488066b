"""A log: the topics that a spec reads, on one time axis that all of the log's topics set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from stlc.errors import StlcError
from stlc.traces.columns import Field
from stlc.traces.silences import Silences, find_silences, median_step
from stlc.traces.topics import Topic


@dataclass(frozen=True, eq=False)
class Log:
    name: str
    topics: Sequence[Topic]
    fields: Mapping[str, Field]  # by label
    texts: Sequence[str]  # what the values of a text signal stand for
    notes: Sequence[str]  # what looks wrong, though it could be read
    # These cover the topics that are not read too, so that they do not depend on the spec.
    rows: int
    duration: float
    steps: Sequence[float]  # each topic's median step, if the log is merged
    _silences: dict[Topic, Silences | None] = field(default_factory=dict)

    @cached_property
    def owners(self) -> dict[str, Topic]:
        """The topic of each label."""
        return {label: topic for topic in self.topics for label in topic.rows}

    @cached_property
    def finest_step(self) -> float:
        """The median step of its fastest topic, or 0 if no topic has two stamps."""
        read = [median_step(topic.times) for topic in self.topics]  # a file's index gives only a mean
        return min(filter(None, [*self.steps, *read]), default=0.0)

    @property
    def batch(self) -> int | None:
        rows = (row for topic in self.topics for row in topic.rows.values())
        return next((len(row) for row in rows if row.ndim > 1), None)

    def only_topic(self) -> Topic:
        """For readers that need all variables on the same stamps."""
        if len(self.topics) > 1:
            raise StlcError(
                f"{self.name}: the signals are in {len(self.topics)} topics, and must be in one here"
            )
        return self.topics[0]

    def member(self, index: int) -> Log:
        """One trace of a batch."""
        topics = [
            replace(
                topic, rows={label: row[index] if row.ndim > 1 else row for label, row in topic.rows.items()}
            )
            for topic in self.topics
        ]
        silences = {new: self.silences(old) for new, old in zip(topics, self.topics)}
        return replace(self, name=f"trace {index}", topics=topics, _silences=silences)

    def silences(self, topic: Topic) -> Silences | None:
        if topic not in self._silences:
            self._silences[topic] = self._find_silences(topic)
        return self._silences[topic]

    def _find_silences(self, topic: Topic) -> Silences | None:
        if topic.spacing.steady and not self.steps:
            return None
        usual_step = float(np.median(self.steps)) if self.steps else 0.0
        found = find_silences(topic.times, self.duration, usual_step, topic.error)
        return found if len(found.after) else None
