"""Whether a kind's finished runs are evidence for a step: whether they had like values and a like input.

Every key may matter until the runs show that it does not, and then only over the range that they span.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from jobfit.model.runs import Features, Run, as_number
from jobfit.policy.learning.explanation import Explanation

_FLAT, _SMOOTH = 0.02, 0.15  # These are roughnesses of an explanation.
_FLAT_REACH = 6
"""Where memory has not moved at all, a number is covered this many times its range further on."""
_NUMBERS_TO_TELL, _WORDS_TO_TELL, _WORDS_TO_GUESS = 5, 4, 8
_LIKE_SIZE = 1.05
_FAR = 4
"""With enough runs, a fit is followed to this many times the largest size, though not surely."""
_LIKE_INPUT, _NEAR_INPUT, _TRIVIAL_INPUT_BYTES = 1.25, 2.0, 64 << 10


class Evidence(NamedTuple):
    unseen: str | None = None
    """The foremost key that may matter, and has a value unlike those that were seen."""
    is_new_input: bool = False
    is_sure: bool = False
    """It is enough to pack a step that cannot run again tighter than one to a CPU."""


class _Key:
    def __init__(self) -> None:
        self.texts: set[str] = set()
        self.runs = 0
        self.least, self.most = math.inf, -math.inf
        self.is_number = True

    def add(self, text: str) -> None:
        self.texts.add(text)
        self.runs += 1
        if (number := as_number(text)) is None:
            self.is_number = False
        else:
            self.least, self.most = min(self.least, number), max(self.most, number)

    def covers(self, text: str, roughness: float) -> bool | None:
        """Returns whether the runs cover this value of a key that explains nothing. None means probably."""
        seen = len(self.texts)
        if self.is_number and (number := as_number(text)) is not None:
            span, beyond = self.most - self.least, max(self.least - number, number - self.most)
            if seen < (2 if roughness <= _FLAT else _NUMBERS_TO_TELL) or beyond > _FLAT_REACH * span:
                return False
            return True if roughness <= _FLAT or beyond <= span else None if beyond <= _FAR * span else False
        if self.runs >= 1.5 * seen and seen < 2 * _WORDS_TO_GUESS:  # It is a choice, not a sample's name.
            return False
        if seen >= _WORDS_TO_TELL and roughness <= _SMOOTH:
            return True
        return None if seen >= _WORDS_TO_GUESS else False


class Coverage:
    def __init__(self, explanation: Explanation, runs: Iterable[Run]) -> None:
        self._explanation = explanation
        self._keys: dict[str, _Key] = {}
        self._sizes: dict[object, set[int]] = {}
        self._largest_input_bytes = self._with_values = self._without_values = 0
        for run in runs:
            self.add(run)

    def add(self, run: Run) -> None:
        if run.out_of_memory:
            return
        self._largest_input_bytes = max(self._largest_input_bytes, run.input_bytes or 0)
        if run.values is None:
            self._without_values += 1
            return
        self._with_values += 1
        for key, text in run.values.items():
            (self._keys.get(key) or self._keys.setdefault(key, _Key())).add(text)
        if self._explanation.keys:
            group, size = self._explanation.group(run.features), self._explanation.size(run.features)
            self._sizes.setdefault(group, set()).add(size or 0)

    def of(self, features: Features, with_new_keys: bool = True) -> Evidence:
        explanation, extra_bytes = self._explanation, (features.input_bytes or 0) - _TRIVIAL_INPUT_BYTES
        is_well_known = self._with_values + self._without_values >= _NUMBERS_TO_TELL
        is_new_input = extra_bytes > (_FAR if is_well_known else _NEAR_INPUT) * self._largest_input_bytes
        is_sure = extra_bytes <= _LIKE_INPUT * self._largest_input_bytes
        unseen = self._beyond_explanation(features, _FAR) if explanation.keys else []
        is_sure = is_sure and not (explanation.keys and self._beyond_explanation(features, _LIKE_SIZE))
        for key, text in features.values.items():
            known = self._keys.get(key)
            if (text in known.texts if known else not with_new_keys) or key in explanation.keys:
                continue
            covered = known.covers(text, explanation.roughness) if known else False
            is_sure = is_sure and covered is True
            if covered is False:
                unseen.append(key)
        if not unseen:
            return Evidence(None, is_new_input, is_sure)
        if self._without_values >= max(1, self._with_values):  # Those runs may well have had such values.
            return Evidence(None, is_new_input)
        foremost = min(
            unseen, key=lambda k: (k not in explanation.keys, bool(as_number(features.values.get(k, ""))))
        )
        return Evidence(foremost, is_new_input)

    def _beyond_explanation(self, features: Features, reach: float) -> list[str]:
        explanation = self._explanation
        sizes = self._sizes.get(explanation.group(features))
        if sizes is None:
            keys = explanation.group_keys or explanation.keys
            return [key for key in keys if features.values.get(key) not in self._keys[key].texts] or [*keys]
        size_keys = [key for key in explanation.keys if key not in explanation.group_keys]
        size = explanation.size(features)
        most = max(sizes) * (reach if len(sizes) >= _NUMBERS_TO_TELL else _LIKE_SIZE)
        return size_keys if size is None or size > most else []
