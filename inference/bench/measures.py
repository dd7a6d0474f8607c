"""What `russet bench` checks and times. To add a row, write a function like these and list it in MEASURES."""

import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from inference.bench.agreement import TOP_LOGPROBS, Agreement, compare
from inference.bench.session import Reply, Session
from inference.jobs import Job, Progress

SHORT_PROMPT_TOKENS = 64
COPY_FACTOR = 4  # Drafts take a few steps to grow, so that reply is this many times as long.
FRUITS = ("apples", "pears", "plums", "quinces", "cherries", "figs", "apricots")
TOWNS = ("Lisbon", "Oslo", "Turin", "Ghent", "Leeds")


class Measurement(NamedTuple):
    measure: str
    result: str
    passed: bool = True


@dataclass(frozen=True)
class Sizes:
    prompt_tokens: int = 2048
    reply_tokens: int = 32
    batch: int = 8


async def prompt_of(session: Session, tokens: int, seed: int = 0) -> str:
    """About this many tokens of a ledger, which any model will carry on, and no two seeds begin alike."""
    draw = random.Random(seed).choice
    lines = (f"{draw(range(100))} crates of {draw(FRUITS)} went to {draw(TOWNS)}.\n" for _ in range(tokens))
    text = "".join(lines)
    sample = text[:2000]
    counted = await session.run(session.job(sample, 1, count_only=True))
    return text[: max(tokens * len(sample) // counted.prompt_tokens, 1)]


async def load(session: Session, sizes: Sizes) -> list[Measurement]:
    began = time.perf_counter()
    await session.run(session.job("1, 2, 3,", 1))
    return [Measurement("Start, load and first token", f"{time.perf_counter() - began:.1f} s")]


async def prefill_and_caches(session: Session, sizes: Sizes) -> list[Measurement]:
    before = await session.status()
    # The prompt's size is an estimate, so it keeps clear of the context's end.
    room = (before.context_length or sizes.prompt_tokens) * 4 // 5 - sizes.reply_tokens
    prompt = await prompt_of(session, max(min(sizes.prompt_tokens, room), 1))
    cold = await session.run(_checked_job(session, prompt, sizes))
    cache_bytes = (await session.status()).cache_bytes - before.cache_bytes
    warm = await session.run(_checked_job(session, prompt, sizes, cold.job.cache_scope))
    tokens, first = cold.prompt_tokens, cold.times[0]
    rows = [
        Measurement(
            f"Prefill of {tokens:,} tokens", f"{tokens / first:,.0f} tokens/s; first token in {first:.2f} s"
        ),
        Measurement("Decode after that prompt", _speed([cold])),
        Measurement("Cache memory for that prompt", _amount(max(cache_bytes, 0))),
        *_cache_rows("That prompt again", "Cached reply agrees", warm, cold),
    ]
    if warm.cached_tokens and session.settings.disk_cache_gb:
        await session.restart()
        restored = await session.run(_checked_job(session, prompt, sizes, cold.job.cache_scope))
        rows += _cache_rows("That prompt after a restart", "Reply from disk agrees", restored, cold)
    return rows


async def decode(session: Session, sizes: Sizes) -> list[Measurement]:
    """Timed apart from the checks, whose log probabilities cost time."""
    prompts = [await prompt_of(session, SHORT_PROMPT_TOKENS, seed) for seed in range(sizes.batch)]
    alone = await session.run(session.job(prompts[0], sizes.reply_tokens))
    together = await session.run_together([session.job(prompt, sizes.reply_tokens) for prompt in prompts])
    return [
        Measurement("Decode, 1 reply", _speed([alone])),
        Measurement(f"Decode, {sizes.batch} at once", _speed(together)),
    ]


async def batching(session: Session, sizes: Sizes) -> list[Measurement]:
    """Of unequal lengths. The shortest and the longest are also run alone."""
    prompts = [await prompt_of(session, 16 + 24 * seed, seed) for seed in range(sizes.batch)]
    together = await session.run_together([_checked_job(session, prompt, sizes) for prompt in prompts])
    agreements = []
    for index in (0, -1):
        alone = await session.run(_checked_job(session, prompts[index], sizes))
        agreements.append(compare(together[index].steps, alone.steps))
    return [_verdict("Batched replies agree", agreements)]


async def replay(session: Session, sizes: Sizes) -> list[Measurement]:
    """As after a failover: the first half of a reply is read as a prompt, with nothing cached."""
    prompt = await prompt_of(session, SHORT_PROMPT_TOKENS)
    whole = await session.run(_checked_job(session, prompt, sizes))
    half = len(whole.steps) // 2
    delivered = (Progress(tuple(step.token for step in whole.steps[:half]), finished=False),)
    rest = await session.run(replace(_checked_job(session, prompt, sizes), attempt=2, delivered=delivered))
    return [_verdict("Replayed reply agrees", [compare(rest.steps, whole.steps[half:])])]


async def speculation(session: Session, sizes: Sizes) -> list[Measurement]:
    """The prompt is a ledger twice over and the start of a third time, so the model copies it."""
    if not session.settings.speculate:
        return [Measurement("Speculation", "Switched off by RUSSET_SPECULATE")]
    tokens = COPY_FACTOR * sizes.reply_tokens
    room = ((await session.status()).context_length or 4 * tokens) // 4
    ledger = (await prompt_of(session, min(tokens, room))).rpartition("\n")[0]
    prompt = f"{ledger}\n\n{ledger}\n\n{ledger.partition(' crates')[0]} crates"
    replies = []
    for speculates in (False, True):
        await session.speculate(speculates)
        timed = await session.run(session.job(prompt, tokens))
        replies.append((timed, await session.run(_checked_job(session, prompt, sizes))))
    (plain, expected), (fast, checked) = replies
    drafted = sum(step.drafted for step in fast.steps)
    gain = (plain.times[-1] - plain.times[0]) / max(fast.times[-1] - fast.times[0], 1e-6)
    result = f"{_speed([fast])}, {gain:.1f}× as fast; {drafted} of {len(fast.steps)} tokens were drafts"
    return [
        Measurement("Copying, with speculation", result),
        _verdict("Speculated reply agrees", [compare(checked.steps, expected.steps)]),
    ]


async def memory(session: Session, sizes: Sizes) -> list[Measurement]:
    weights, budget = (await session.status()).weights_bytes, session.host.status().memory_budget
    left = f"{_amount(budget - weights)} of a budget of {_amount(budget)}"
    return [
        Measurement("Memory for weights", _amount(weights)),
        Measurement("Memory left for KV and caches", left),
    ]


Measure = Callable[[Session, Sizes], Awaitable[list[Measurement]]]
MEASURES: tuple[Measure, ...] = (load, memory, prefill_and_caches, decode, batching, replay, speculation)


def _checked_job(session: Session, prompt: str, sizes: Sizes, cache_scope: str = "") -> Job:
    return session.job(prompt, sizes.reply_tokens, cache_scope, top_logprobs=TOP_LOGPROBS)


def _cache_rows(measure: str, check: str, warm: Reply, cold: Reply) -> list[Measurement]:
    if not warm.cached_tokens:
        return [
            Measurement(
                measure, "Not cached: the cache is off or has no room, or the prompt is too short for it"
            )
        ]
    seconds, gain = warm.times[0], cold.times[0] / warm.times[0]
    result = f"{warm.cached_tokens:,} tokens cached; first token in {seconds:.2f} s, {gain:.1f}× sooner"
    return [Measurement(measure, result), _verdict(check, [compare(warm.steps, cold.steps)])]


def _verdict(measure: str, agreements: Sequence[Agreement]) -> Measurement:
    same, drift = sum(each.same for each in agreements), max(each.drift for each in agreements)
    if wrong := next((each for each in agreements if not each.holds), None):
        how = f"they part after {wrong.same} tokens" if wrong.parted else "the tokens are the same"
        return Measurement(
            measure, f"**NO**: {how}, and log probabilities differ by {drift:.2g}", passed=False
        )
    tie = ", up to a near tie" if any(each.parted for each in agreements) else ""
    return Measurement(measure, f"Yes: {same} tokens{tie}; log probabilities within {drift:.1g}")


def _speed(replies: Sequence[Reply]) -> str:
    """From the moment that all have begun, if there is one, so that it leaves out their prefill."""
    times = [[reply.sent_at + seconds for seconds in reply.times] for reply in replies]
    begun, first_end = max(each[0] for each in times), min(each[-1] for each in times)
    start = begun if begun < first_end else min(each[0] for each in times)
    counted = [moment for each in times for moment in each if moment > start]
    return f"{len(counted) / (max(counted) - start):,.1f} tokens/s" if counted else "Too short to time"


def _amount(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
