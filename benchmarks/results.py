"""From samples to medians, ratios and verdicts."""

from dataclasses import dataclass
from statistics import median

from benchmarks.rows import OURS, RATE_UNITS


@dataclass(frozen=True)
class Result:
    row: str
    title: str
    unit: str
    samples: dict[str, list[float]]
    goals: dict[str, float | None]
    limit: float | None

    def summary(self):
        """Plain data, in which None stands for what was not measured or has no goal."""
        ours = median(self.samples[OURS]) if OURS in self.samples else None
        return {
            "row": self.row,
            "title": self.title,
            "unit": self.unit,
            "ours": ours,
            "limit": self.limit,
            "within_limit": None if None in (ours, self.limit) else ours <= self.limit,
            "peers": [self._against(peer, ours) for peer in self.goals if peer in self.samples],
            "samples": self.samples,
        }

    def _against(self, peer, ours):
        theirs = median(self.samples[peer])
        goal = self.goals[peer]
        ratio = None
        if ours is not None:
            ratio = ours / theirs if self.unit in RATE_UNITS else theirs / ours
        met = None if None in (ratio, goal) else ratio >= goal
        return {"peer": peer, "value": theirs, "ratio": ratio, "goal": goal, "met": met}
