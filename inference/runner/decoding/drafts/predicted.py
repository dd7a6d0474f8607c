"""One choice's way through its request's `prediction`."""

from inference.runner.decoding.drafts.corpus import GAP, Corpus
from inference.runner.decoding.drafts.follower import Follower


class Predicted:
    """It sees every token, drafted or not, so usage depends neither on the load nor on a failover."""

    def __init__(self, prediction: list[int]) -> None:
        self._length = len(prediction)
        self._prediction = Corpus([*prediction, GAP])
        self._reply: list[int] = []
        self._used: set[int] = set()  # Places in the prediction.
        self.follower = Follower(self._reply, [], start=self._prediction)

    @property
    def accepted(self) -> int:
        return len(self._used)

    @property
    def rejected(self) -> int:
        return self._length - self.accepted

    def add(self, token: int) -> None:
        if (place := self.follower.place) and self._prediction.tokens[place.at] == token:
            self._used.add(place.at)
        self._reply.append(token)
        self.follower.catch_up(self._prediction)
