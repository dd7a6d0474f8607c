"""How often one row's guesses have lately been right."""

# By the number of tokens that already match: 0, 1, 2 to 3, 4 to 7, and so on. The first guess, and how many
# outcomes it takes to outweigh it. Long matches seldom fail, so they need more.
FIRST_RATES = (0.1, 0.2, 0.4, 0.65, 0.85, 0.95, 0.985)
WEIGHTS = (8, 8, 8, 12, 24, 48, 96)
LEAST_CHANCE = 0.05
_LONG = 2 ** (len(FIRST_RATES) - 2)


class Acceptance:
    """A guess is likelier the longer its streak: the number of right guesses that lead up to it."""

    def __init__(self) -> None:
        self._rates = list(FIRST_RATES)

    def record(self, streak: int, right: int, *, then_wrong: bool) -> None:
        for index in range(right + then_wrong):
            level = min(streak + index, _LONG).bit_length()
            self._rates[level] += ((index < right) - self._rates[level]) / WEIGHTS[level]

    def chances(self, streak: int, most: int) -> list[float]:
        chances, chance = [], 1.0
        for each in range(streak, streak + most):
            chance *= self._rates[min(each, _LONG).bit_length()]
            if chance < LEAST_CHANCE:
                break
            chances.append(chance)
        return chances
