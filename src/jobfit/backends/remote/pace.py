"""How often a scheduler is called. A site's controller serves everyone, so the default is seldom."""

_PROMPT_S = 1.0
_SURVEY_GROWTH = 1.5
_MOST_POLLS_OF_PATIENCE = 10


class Pace:
    """Says when to survey and when to submit next, backing off after failures. Times are monotonic."""

    def __init__(self, poll_s: float) -> None:
        self.poll_s = poll_s
        self.survey_at = 0.0
        self._surveyed_at = self._sent_at = self._retry_at = 0.0
        self._survey_gap_s = self._send_gap_s = self._retry_gap_s = 0.0
        self._survey_failed = False

    @property
    def _prompt_s(self) -> float:
        return min(self.poll_s, _PROMPT_S)

    def surveyed(self, now: float, failed: bool) -> None:
        longest_s = self.poll_s * (_MOST_POLLS_OF_PATIENCE if failed else 1)
        gap_s = self._survey_gap_s * (2 if failed else _SURVEY_GROWTH)
        self._survey_gap_s = min(max(gap_s, self._prompt_s), longest_s)
        self._surveyed_at, self._survey_failed = now, failed
        self.survey_at = now + self._survey_gap_s

    def hurry(self) -> None:
        """Brings the next survey forward, unless the last one failed."""
        if not self._survey_failed:
            self._survey_gap_s = 0.0
            self.survey_at = min(self.survey_at, self._surveyed_at + self._prompt_s)

    def send_at(self, some_are_pending: bool) -> float:
        """Returns when to submit next. While tasks are pending, it waits longer to gather larger arrays."""
        gap_s = self._send_gap_s if some_are_pending else min(self._send_gap_s, self._prompt_s)
        return max(self._retry_at, self._sent_at + gap_s)

    def accepted(self, now: float, more_wait: bool) -> None:
        in_a_row = now - self._sent_at < 2 * self._send_gap_s
        gap_s = min(2 * self._send_gap_s, self.poll_s) if in_a_row else self._prompt_s
        self._sent_at, self._send_gap_s, self._retry_gap_s = now, 0.0 if more_wait else gap_s, 0.0

    def failed_to_send(self, now: float) -> None:
        self._retry_gap_s = self.longer_gap(self._retry_gap_s)
        self._retry_at = now + self._retry_gap_s

    def longer_gap(self, gap_s: float) -> float:
        """Returns how long to wait after one more failure to submit."""
        return min(max(2 * gap_s, self._prompt_s), self.poll_s * _MOST_POLLS_OF_PATIENCE)
