"""The models that a search may try, and the steps from one to another."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

RULES = ("chance", "delta", "dual_rate", "hidden_state", "kalman", "pearce_hall")
# A part that is listed twice may come twice.
PARTS = (
    *("stickiness", "after_win", "after_loss", "two_back", "trace", "trace", "repeating"),
    *("reward_trace", "forgetting", "fictive", "bonus", "lapse", "bias"),
)
TIES = ("forgetting_rate=learning_rate",)


class Variant(NamedTuple):
    rule: str
    parts: tuple[str, ...] = ()
    ties: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "+".join([self.rule, *self.parts]) + f"({', '.join(self.ties)})" * bool(self.ties)


@dataclasses.dataclass(frozen=True)
class Menu:
    """Its steps may lead to variants that are no sound model."""

    rules: tuple[str, ...]
    parts: tuple[str, ...]
    ties: tuple[str, ...]

    def _ordered(self, rule: str, parts: tuple[str, ...], ties: tuple[str, ...]) -> Variant:
        return Variant(
            rule,
            tuple(sorted(parts, key=self.parts.index)),
            tuple(x for x in self.ties if x in ties),
        )

    def smaller(self, variant: Variant) -> Iterator[tuple[str, Variant]]:
        """Each part with the variant that lacks it, and lacks any ties that may need it."""
        for i, part in enumerate(variant.parts):
            rest = variant.parts[:i] + variant.parts[i + 1 :]
            for ties in dict.fromkeys([variant.ties, ()]):
                yield part, variant._replace(parts=rest, ties=ties)

    def larger(self, variant: Variant) -> Iterator[Variant]:
        rule, parts, ties = variant
        for part in dict.fromkeys(self.parts):
            if parts.count(part) < self.parts.count(part):
                yield self._ordered(rule, (*parts, part), ties)

    def near(self, variant: Variant) -> Iterator[Variant]:
        """With one part more or less, one tie more or less, or another rule."""
        rule, parts, ties = variant
        yield from self.larger(variant)
        yield from (x for _, x in self.smaller(variant))
        for tie in self.ties:
            yield self._ordered(rule, parts, tuple({*ties} ^ {tie}))
        yield from (Variant(x, parts) for x in self.rules)

    def farther(self, variant: Variant) -> Iterator[Variant]:
        """With a part swapped for another, or dropped or added along with a change of rule."""
        smaller = [x for _, x in self.smaller(variant)]
        yield from itertools.chain.from_iterable(map(self.larger, smaller))
        for rule in self.rules:
            yield from (Variant(rule, x.parts) for x in smaller)
        yield from self.larger(Variant(self.rules[min(1, len(self.rules) - 1)], variant.parts))
