"""A guarantee in plain words."""

import math

from dpcloak.privacy.costs import Cost, best_guess

HOUSEHOLD = 4


def in_plain_words(subject: str, guarantee: Cost, household: int = HOUSEHOLD) -> str:
    one, several = (_percent(best_guess(guarantee, people)) for people in (1, household))
    return (
        f"{subject}, someone who knows everything else can guess whether one person is in the data with at most "
        f"{one} success, where a coin has 50%. For a household of {household} it is {several}."
    )


def not_covered(table: str) -> str:
    return f"The table {table} is NOT covered at person level: its releases protect a weaker unit, on its own budget."


def _percent(chance: float) -> str:
    """Rounded up, so that the risk is never understated."""
    decimals = 0 if chance < 0.99 else 1 if chance < 0.999 else 3
    return f"{math.ceil(chance * 100 * 10**decimals - 1e-9) / 10**decimals:g}%"
