"""Split models on two and three workers, under every fault: `python -m tests.fleet.split_soak`.

Each worker's budget is smaller than the weights. Every reply must equal that of one process. Checks that
no layout can affect are run only on the first.
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.fleet import groups
from tests.fleet.cluster import heartbeats, is_gone
from tests.support.checkpoints import Checkpoints
from tests.support.services import RedisServer
from tests.support.waiting import eventually

LONG = "The quick brown fox, and the lazy dog. " * 12


def together(site):
    streams = [site.ask("big", LONG[: 40 * number], tokens=40) for number in range(1, 7)]
    return f"{len([*map(site.check_same, streams)])} replies at once"


def cached(site):
    site.check_same(site.ask("big", f"Again. {LONG}"))
    in_memory = site.check_same(site.ask("big", f"Again. {LONG}"))["cached_tokens"]
    ranks = site.ranks()
    site.run("models", "unload", "big")
    eventually(lambda: all(map(is_gone, ranks)))
    on_disk = site.check_same(site.ask("big", f"Again. {LONG}"))["cached_tokens"]
    assert in_memory == on_disk > 256
    return f"{on_disk} tokens from memory, and from disk"


def speculated(site):
    """The prediction is right at first, and then wrong, so drafts are both accepted and taken back."""
    # Only letters, since a prediction is text, and stray bytes would not come back as the same tokens.
    fields = {"tokens": 120, "response_format": {"type": "json_schema", "json_schema": LETTERS}}
    text = site.ask("whole", "Predict.", **fields).whole().text
    prediction = {"type": "content", "content": text[: len(text) // 2] + text[::-1]}
    stream = site.ask("big", "Predict.", prediction=prediction, **fields)
    site.check_same(stream)
    details = stream.usage["completion_tokens_details"]
    accepted, rejected = details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]
    assert accepted
    assert rejected
    return f"{accepted} drafted tokens accepted and {rejected} taken back, under a grammar"


LETTERS = {"name": "letters", "schema": {"type": "string", "pattern": "^[a-z]{200}$"}}


def _replayed(site, fault, text, mend=lambda: None):
    stream, seconds = site.interrupt(fault, text)
    mend()
    assert len(site.check_same(stream)["attempts"]) > 1
    return f"{seconds:.1f}"


def killed_ranks(site):
    places = range(len(site.members))
    seconds = [_replayed(site, lambda ranks, at=at: ranks[at].kill(), f"Kill {at}.") for at in places]
    return f"every rank was gone after {', '.join(seconds)} s"


def frozen_ranks(site):
    seconds = [_replayed(site, lambda ranks, at=at: ranks[at].suspend(), f"Freeze {at}.") for at in (0, -1)]
    return f"every rank was gone after {', '.join(seconds)} s"


def killed_workers(site):
    def restart(name):
        eventually(lambda: name not in heartbeats(site.redis))
        site.start_member(name)

    seconds = [
        _replayed(site, lambda _, x=name: site.named[x].kill(), f"Lose {name}.", lambda x=name: restart(x))
        for name in (site.members[0], site.members[-1])
    ]
    return f"every rank was gone after {', '.join(seconds)} s"


def frozen_worker(site):
    """With its runner, as when a Mac sleeps."""
    stream = site.ask("big", "Sleep.", tokens=400).begun()
    (leader, *_, follower), began = site.ranks(), time.monotonic()
    for process in (asleep := [follower, follower.parent()]):
        process.suspend()
    eventually(lambda: is_gone(leader))
    seconds = time.monotonic() - began
    for process in asleep:
        process.resume()
    assert len(site.check_same(stream)["attempts"]) > 1
    return f"the leader was gone after {seconds:.1f} s"


def stopped_worker(site):
    name, stream = site.members[-1], site.ask("big", f"Stop. {LONG}", tokens=100).begun()
    site.named[name].stop()
    assert len(site.check_same(stream)["attempts"]) == 1
    site.start_member(name)
    again = eventually(lambda: not (each := site.ask("big", f"Stop. {LONG}").ended()).error and each)
    assert site.check_same(again)["cached_tokens"] > 256
    return "the reply finished first, and its prefix was kept"


def rival(site):
    """Another group wants the same memory, with its leader at the other end."""
    site.add("rival", "--workers", ",".join(reversed(site.members)), "--split", "pipeline")
    site.run("models", "unload", "big")
    eventually(lambda: not site.ranks())
    for stream in [site.ask(model, "Take turns.") for model in ("big", "rival")]:
        site.check_same(stream)
    site.run("models", "remove", "rival")
    return "two groups took turns"


def changed(site):
    site.add("big", "--context-limit", "4000")
    replies = 0
    while "change" in (plan := site.plan()):
        assert not plan["change"].get("failed"), plan
        site.check_same(site.ask("big", "Meanwhile."))
        replies += 1
        time.sleep(0.5)
    site.check_same(site.ask("big", "Afterwards."))
    return f"a new version took over, with {replies} replies meanwhile"


def revoked(site):
    site.check_same(site.ask("big", "Before."))
    ranks, name = site.ranks(), site.members[-1]
    site.run("workers", "revoke", name)
    eventually(lambda: all(map(is_gone, ranks)) and not site.is_up(name))
    error = site.ask("big", "After.").ended().error
    assert f"needs every worker of its group: {name} " in error["message"]
    return "every rank has gone, and requests are refused"


OF_A_LAYOUT = (together, cached, speculated, killed_ranks)
OF_THE_FLEET = (frozen_ranks, killed_workers, frozen_worker, stopped_worker, rival, changed, revoked)
CHECKS = {each.__name__: each for each in (*OF_A_LAYOUT, *OF_THE_FLEET)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layouts", nargs="+", choices=groups.LAYOUTS, default=list(groups.LAYOUTS))
    parser.add_argument("--workers", nargs="+", type=int, default=[2, 3])
    parser.add_argument("--split", choices=["pipeline", "tensor"], default="pipeline")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep the logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for layout, count in ((each, count) for each in options.layouts for count in options.workers):
            folder = (options.folder or Path(scratch)) / f"{layout}-{count}"
            folder.mkdir(parents=True)
            checkpoint = groups.build(Checkpoints(Path(scratch)), layout)
            with RedisServer() as redis, groups.GroupSite(folder, redis, checkpoint, "abcd"[:count]) as site:
                site.start().split(options.split)
                for name in options.checks:
                    if CHECKS[name] in OF_THE_FLEET and layout != options.layouts[0]:
                        continue
                    began, outcome = time.monotonic(), CHECKS[name](site)
                    seconds = time.monotonic() - began
                    print(f"{layout} on {count}, {name} ({seconds:.0f} s): {outcome}", flush=True)


if __name__ == "__main__":
    main()
