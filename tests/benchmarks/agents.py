"""What an agent's user feels, asked over HTTP of 4-layer Llamas with random weights."""

import json
import string
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil

from tests.benchmarks.workloads import Stream, filler, user
from tests.support.waiting import eventually

LAYERS = 4
USUAL = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "head_dim": 64}
# Its KV costs 9.5 MiB a token, so that a CPU can read a conversation of 4 GiB in a minute.
WIDE = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 8, "head_dim": 38912}
CONTEXT, WIDE_CONTEXT = 6000, 440
SHORTS, SHORT_TOKENS = 15, 32
SLOTS, HOGS, HOG_TOKENS = 32, 40, 300


def llama(checkpoints, shape):
    """It writes only letters, so that each token reaches the client by itself and no reply ends early."""
    import mlx.core as mx
    from tokenizers import Tokenizer

    from tests.support import tiny

    sizes = {"num_hidden_layers": LAYERS, "num_key_value_heads": shape["num_attention_heads"]}
    folder = tiny.build(checkpoints, "attention", max_position_embeddings=16384, **sizes, **shape)
    letters = list(map(Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id, string.ascii_letters))
    weights = mx.load(str(folder / "model.safetensors"))
    mask = mx.zeros((json.loads((folder / "config.json").read_text())["vocab_size"], 1))
    mask[mx.array(letters)] = 1
    weights["lm_head.weight"] *= mask
    mx.eval(weights)
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    return folder


def kv_bytes(shape, tokens):
    return tokens * LAYERS * 2 * shape["num_attention_heads"] * shape["head_dim"] * 4


def short_beside_long(server):
    def shorts(seed):
        began = time.perf_counter()
        with ThreadPoolExecutor(SHORTS) as pool:
            asks = [_prompt(20, seed + each) for each in range(SHORTS)]
            list(pool.map(lambda ask: Stream(_as_other(server), ask, max_tokens=SHORT_TOKENS), asks))
        return time.perf_counter() - began

    shorts(100)  # Warms up.
    apart = shorts(200)
    running, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(Stream, server, _prompt(CONTEXT, 1), running, done, max_tokens=8000)
        eventually(lambda: running.is_set() or long.done(), seconds=600)
        time.sleep(1)
        joined_at = time.perf_counter()
        with _memory_added(server) as added:
            together = shorts(300)
        done.set()
    assert long.result().interrupted, "the long reply ended before the short ones"
    alone = [moment for moment in long.result().times[1:] if moment < joined_at]
    apart += SHORT_TOKENS * (alone[-1] - alone[0]) / (len(alone) - 1)
    return {
        "15 short replies beside a long one: time together / apart": together / apart,
        "The same: memory added / the long one's KV": max(added) / kv_bytes(USUAL, CONTEXT),
    }


def newcomer_beside_hog(server):
    """Counts the tokens that the busiest of the hog's replies gets while the newcomer waits."""
    running, done = [threading.Event() for _ in range(HOGS)], threading.Event()
    with ThreadPoolExecutor(HOGS) as pool:
        hogs = [
            pool.submit(Stream, server, _prompt(20, 400 + index), event, done, max_tokens=HOG_TOKENS)
            for index, event in enumerate(running)
        ]
        eventually(lambda: sum(event.is_set() for event in running) >= SLOTS, seconds=600)
        asked_at = time.perf_counter()
        answered_at = Stream(_as_other(server), _prompt(20, 2), max_tokens=1).times[0]
        done.set()
    steps = max(sum(asked_at < moment < answered_at for moment in hog.result().times) for hog in hogs)
    return {"One user holds every slot: steps until another's first token": steps}


def turn_after_restart(server):
    def restart():
        server.restart()
        Stream(server, user("Hello."), max_tokens=2)  # The model's load is not timed.

    cold, warm = _two_turns(server, CONTEXT, restart)
    sooner = cold.first_token_seconds / warm.first_token_seconds
    return {"Next turn after a restart, times sooner than cold": sooner}


def turn_past_4_gib(server):
    """Counted, not timed: at this width, copying KV takes about as long as computing it."""
    assert kv_bytes(WIDE, WIDE_CONTEXT) > 4 * 2**30
    usage = _two_turns(server, WIDE_CONTEXT)[1].usage
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return {"Next turn with 4 GiB of KV, % of its prompt cached": 100 * cached / usage["prompt_tokens"]}


def _two_turns(server, tokens, between=lambda: None):
    messages = _prompt(tokens, 3)
    cold = Stream(server, messages, max_tokens=2)
    between()
    messages += [{"role": "assistant", "content": cold.text}, *user("And?")]
    return cold, Stream(server, messages, max_tokens=1)


def _prompt(tokens, seed):
    """The tokenizer has a token for each character."""
    return user(f"{seed} {filler(tokens, seed)}"[:tokens])


def _as_other(server):
    return replace(server, key=server.other_key)


@contextmanager
def _memory_added(server):
    """Samples of the resident memory of all the server's processes, over what it was at first."""
    processes = [psutil.Process(server.pid()), *psutil.Process(server.pid()).children(recursive=True)]

    def resident():
        return sum(process.memory_info().rss for process in processes)

    def watch():
        with suppress(psutil.Error):
            while not done.wait(0.01):
                added.append(resident() - before)

    before, added, done = resident(), [0], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            yield added
        finally:
            done.set()
