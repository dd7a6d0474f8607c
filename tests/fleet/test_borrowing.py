"""KV moves between two runners through their workers' real ends, or costs a miss and no more."""

import asyncio
import contextlib
import secrets
import tempfile
import threading
import time
from types import SimpleNamespace

import mlx.core as mx
import pytest
from msgspec.structs import replace

from inference.fleet import prefixes
from inference.fleet.channels import Channel, Channels
from inference.fleet.holdings import Holdings, KnownHoldings
from inference.fleet.messages import Grant, Introductions
from inference.hub_cache import PEERS_SOCKET
from inference.jobs import Chat, Message, ModelSpec, RawPrompt
from inference.lending import LENGTH, frame, tag_of
from inference.runner.decoding.pace import Rate
from inference.runner.prefixes.sealing import Sealer
from inference.settings import HostSettings, WorkerSettings
from tests.fleet.jobs import chained
from tests.runner.rigs import Rig, assert_same_output, raw
from tests.runner.test_adapters import SharedRig
from tests.support import adapters, tiny
from tests.support.waiting import eventually

PROMPT = raw(600).prompt
GRACE = 0.3


class Mac:
    """A worker's channels and prefixes, on the loop of `Macs`, and perhaps a runner."""

    def __init__(self, macs, name):
        self.macs, self.name, self.home = macs, name, macs.folder / name
        self.rig, self.specs = None, [ModelSpec("model", str(macs.checkpoint))]
        self.known = KnownHoldings()  # As a gateway would have it.
        self.channels = Channels(self._introduce)
        self._sockets = macs.stack.enter_context(tempfile.TemporaryDirectory())
        self._be_the_worker()
        macs.wait(self._serve())

    async def _serve(self):
        holdings = Holdings(lambda _, news: self.known.update(news))
        holdings.meet("gateway")
        settings = HostSettings(home=str(self.home))
        exchange = prefixes.PrefixExchange(self.name, settings, self.channels, holdings, lambda: self.specs)
        listening = self.channels.listening(WorkerSettings(peer_host="127.0.0.1"), "")
        for context in (listening, exchange.serving_runners()):
            await self.macs.serving.enter_async_context(context)

    def _be_the_worker(self):
        self.macs.monkeypatch.setenv(PEERS_SOCKET, f"{self._sockets}/peers")

    def _introduce(self, ask):
        peer = self.macs.all[ask.worker].channels
        grant = Grant(
            secrets.token_bytes(16), secrets.token_bytes(32), ask.model, (), ask.worker, peer.endpoint
        )
        peer.obey(replace(grant, peer=self.name))
        asyncio.get_running_loop().call_soon(self.channels.obey, Introductions(ask.number, (grant,)))

    def load(self, rig=Rig, **spec):
        self._be_the_worker()
        self.rig = rig(self.macs.checkpoint, spec, home=str(self.home))
        return self

    def ask(self, tokens, lender="", **fields):
        self._be_the_worker()
        job = self.rig.job(
            RawPrompt(tokens) if isinstance(tokens, tuple) else tokens,
            sampling=self.rig.endless,
            max_tokens=4,
            top_logprobs=0,
            **fields,
        )
        reply = self.rig.submit(replace(chained(job), lender=lender))
        while not (reply.ended and self.rig.is_stuck):
            for rig in (mac.rig for mac in self.macs.all.values() if mac.rig and not mac.rig.is_stuck):
                rig.advance()
        return reply

    def holds(self, reply):
        return reply.job.marks[-1] in self.known


class Macs:
    def __init__(self, folder, monkeypatch, stack):
        self.folder, self.monkeypatch, self.stack = folder, monkeypatch, stack
        self.serving, self.all = contextlib.AsyncExitStack(), {}
        self.loop = asyncio.new_event_loop()

    def __call__(self, checkpoint, **spec):
        self.checkpoint = checkpoint
        return [self.add(name).load(**spec) for name in "ab"]

    def add(self, name):
        self.all[name] = Mac(self, name)
        return self.all[name]

    def reads_a_token_in(self, seconds):
        self.monkeypatch.setattr(Rate, "likely_seconds", lambda *_: seconds)

    def wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def close(self):
        await self.serving.aclose()
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
def macs(tmp_path, monkeypatch):
    monkeypatch.setattr("inference.runner.prefixes.tree.SEGMENT", 128)
    monkeypatch.setattr("inference.fleet.holdings.LINGER_SECONDS", 0)
    monkeypatch.setattr(prefixes, "LOOK_SECONDS", 0.05)
    with contextlib.ExitStack() as stack:
        macs = Macs(tmp_path, monkeypatch, stack)
        macs.reads_a_token_in(0.01)
        (thread := threading.Thread(target=macs.loop.run_forever)).start()
        yield macs
        macs.wait(macs.close())
        macs.loop.call_soon_threadsafe(macs.loop.stop)
        thread.join()
        macs.loop.close()


@pytest.fixture
def pair(macs, checkpoints):
    lender, borrower = macs(tiny.build(checkpoints, "attention"))
    lender.ask(PROMPT)
    return lender, borrower


def assert_as_cold(reply, mac, **spec):
    mac.macs.monkeypatch.delenv(PEERS_SOCKET)
    assert_same_output(reply, Rig(mac.macs.checkpoint, spec, prefix_cache_gb=0).run(reply.job))


@pytest.mark.parametrize(
    ("kind", "bits"), [*((kind, None) for kind in (*tiny.ARCHITECTURES, "own-cache")), ("hybrid", 8)]
)
def test_a_reply_from_moved_kv_equals_one_that_was_read_cold(macs, checkpoints, kind, bits):
    lender, borrower = macs(tiny.build(checkpoints, kind, **{"head_dim": 32} if bits else {}), kv_bits=bits)
    first = lender.ask(PROMPT)
    second = borrower.ask((*PROMPT, *first.tokens, 5, 6, 7), "a")
    assert second.cached_tokens >= len(PROMPT) + 2
    assert_as_cold(second, borrower, kv_bits=bits)


def test_kv_moves_only_to_the_adapter_that_made_it(macs, checkpoints, tmp_path):
    lender, borrower = macs(base := tiny.build(checkpoints, "attention"), rig=SharedRig)
    one, other = (adapters.lora(base, tmp_path / f"lora-{seed}", seed=seed) for seed in (1, 2))

    def ask(mac, adapter, *lender):
        mac.rig.spec = mac.rig.join(adapter, name="model")
        return mac.ask(PROMPT, *lender)

    with lender.rig, borrower.rig:
        first = ask(lender, one)
        assert ask(borrower, other, "a").cached_tokens == 0
        moved = ask(borrower, one, "a")
    assert moved.cached_tokens > 500
    assert_same_output(moved, first)


def test_the_snapshots_that_later_prompts_go_back_to_move_too(macs, checkpoints):
    lender, borrower = macs(tiny.build(checkpoints, "hybrid"))
    system, question = Message("system", "Mind the rules. " * 30), Message("user", "Why? " * 40)
    lender.ask(Chat((system, question)))
    borrower.ask(Chat((system, question, Message("assistant", "So."), Message("user", "And?"))), "a")
    another = borrower.ask(Chat((system, Message("user", "Another matter."))))
    assert another.cached_tokens > len(system.content)
    elsewhere = Message("system", system.content[:-9] + "Folder: b")
    assert borrower.ask(Chat((elsewhere, question))).cached_tokens > 0.85 * len(system.content)
    assert_as_cold(another, borrower)


def test_an_edit_after_a_move_fetches_the_snapshot_before_it(macs, checkpoints, monkeypatch):
    monkeypatch.setattr("inference.runner.prefixes.snapshots.INTERVAL", 128)
    lender, borrower = macs(tiny.build(checkpoints, "hybrid"))
    lender.ask((*PROMPT, 5))
    borrower.ask((*PROMPT, 5, 6), "a")
    edited = borrower.ask((*PROMPT[:450], 250, *PROMPT[451:]), "a")
    assert edited.cached_tokens == 384
    assert_as_cold(edited, borrower)


def test_only_what_the_borrower_lacks_moves(pair, monkeypatch):
    (_, borrower), send, sent = pair, prefixes._send_file, []
    monkeypatch.setattr(prefixes, "_send_file", lambda *each: sent.append(each[1].name) or send(*each))
    borrower.ask(PROMPT[:260])
    assert borrower.ask((*PROMPT[:500], 9, 9), "a").cached_tokens == 448
    assert {name.split("-")[0] for name in sent} == {"256", "384"}


def test_a_mac_that_has_restarted_says_what_its_disk_holds_and_lends_it_with_no_runner(pair, macs):
    lender, borrower = pair
    first = lender.ask(PROMPT)
    eventually(lambda: lender.holds(first))
    lender.rig.engine.close()
    restarted = macs.add("a")
    eventually(lambda: restarted.holds(first))
    assert borrower.ask((*PROMPT, 9), "a").cached_tokens == len(PROMPT)
    for path in restarted.home.glob("kv-cache/*/*"):
        path.unlink()
    eventually(lambda: not restarted.holds(first))


def test_a_worker_stops_naming_what_its_runner_has_dropped(pair):
    lender, _ = pair
    ann, bob = lender.ask(PROMPT), lender.ask(PROMPT, owner="bob")
    eventually(lambda: lender.holds(ann) and lender.holds(bob))
    lender.rig.inbox.end_caches(frozenset({ann.job.prefix_scope.holder}))
    lender.rig.settle()
    eventually(lambda: not any(mark in lender.known for mark in ann.job.marks))
    assert lender.holds(bob)


def test_nothing_is_lent_of_another_user_or_of_a_model_that_the_peer_was_not_introduced_for(pair):
    lender, borrower = pair
    assert borrower.ask(PROMPT, "a", owner="bob").cached_tokens == 0
    lender.specs = [ModelSpec("model", "/elsewhere"), ModelSpec("other", str(lender.macs.checkpoint))]
    assert borrower.ask(PROMPT, "a").cached_tokens == 0


@pytest.fixture
def exchanged(monkeypatch):
    """All that a lender receives and sends, as the two Macs see it."""
    receive, send, seen = prefixes._receive, Channel.send, SimpleNamespace(requests=[], bytes=bytearray())

    async def receiving(channel, kind):
        seen.requests.append(request := await receive(channel, kind))
        return request

    async def sending(channel, data):
        seen.bytes += data
        await send(channel, data)

    monkeypatch.setattr(prefixes, "_receive", receiving)
    monkeypatch.setattr(Channel, "send", sending)
    return seen


@pytest.mark.parametrize(("kind", "moved"), [("attention", 448), ("hybrid", 399)])
def test_a_borrower_gets_no_file_and_no_name_beyond_its_own_prompt(macs, checkpoints, exchanged, kind, moved):
    lender, borrower = macs(tiny.build(checkpoints, kind))
    for prompt in (PROMPT[:400], PROMPT, PROMPT[::-1]):
        lender.ask(prompt)
    for leaf in [node for node in lender.rig.engine._executor.prefixes._tree if not node.children]:
        lender.rig.engine._executor.prefixes._save(leaf, set())
    assert moved <= borrower.ask((*PROMPT[:500], 9, 9), "a").cached_tokens <= 500
    asked = {each.name for each in exchanged.requests[1:]}
    assert max(int(name.split("-")[1]) for name in asked) <= 500
    others = [path for path in lender.home.glob("kv-cache/*/*.kv") if int(path.name.split("-")[1]) > 500]
    assert len(others) >= 4
    for path in others:
        assert path.stem.split("-")[-1].encode() not in exchanged.bytes
        assert path.read_bytes()[:28] not in exchanged.bytes


def test_a_lender_is_sent_only_hints_far_apart_and_names_that_it_has(pair, exchanged):
    lender, borrower = pair
    assert borrower.ask((*PROMPT, *PROMPT[::-1]), "a").cached_tokens == len(PROMPT)
    wanted, *reads = exchanged.requests
    names = {path.name for path in lender.home.glob("kv-cache/*/*.kv")}
    assert {each.name for each in reads} <= names
    assert len(wanted.hints) == 2 * len(PROMPT) // 64
    assert len(frame(wanted)) < 300
    assert not any(hint.hex() in name for hint in wanted.hints for name in names)


def test_a_lender_learns_no_name_by_passing_on_the_offers_of_another(pair, monkeypatch, exchanged):
    monkeypatch.setattr(prefixes, "tag_of", lambda name, _: tag_of(name, "c"))
    assert pair[1].ask(PROMPT, "a").cached_tokens == 0
    assert len(exchanged.requests) == 1


async def hang_up(channel, data):
    raise prefixes.ChannelError


async def freeze(channel, data):
    await asyncio.sleep(60)


async def trickle(channel, data):
    await channel.send(LENGTH.pack(len(data)))
    for byte in data:
        await channel.send(bytes([byte]))
        await asyncio.sleep(0.01)


async def garble(channel, data):
    await channel.send(LENGTH.pack(len(data)) + data[:-999] + bytes(999))


async def never_end(channel, data):
    await channel.send(LENGTH.pack(2**60))
    while True:
        await channel.send(bytes(1000))
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("fault", [hang_up, freeze, trickle, garble, never_end])
def test_a_peer_that_fails_midway_costs_the_rest_of_the_prefix(pair, monkeypatch, fault):
    (_, borrower), send = pair, prefixes._send_file
    borrower.macs.reads_a_token_in(0.001)

    async def send_badly(channel, path):
        if path.name.startswith("256-"):
            monkeypatch.setattr("inference.runner.prefixes.borrowing.GRACE_SECONDS", GRACE)
            await fault(channel, path.read_bytes())
        else:
            await send(channel, path)

    monkeypatch.setattr(prefixes, "_send_file", send_badly)
    began = time.monotonic()
    reply = borrower.ask(PROMPT, "a")
    assert time.monotonic() - began < 20  # Left to itself, each of the slow ones takes a minute or more.
    assert reply.cached_tokens == 256
    assert_as_cold(reply, borrower)


def test_a_link_that_was_slower_than_reading_is_used_only_once_reading_is_slower(pair):
    _, borrower = pair
    speeds = borrower.rig.engine._executor.prefixes._disk.link_speeds
    speeds.record("a", 20_000)  # A token has 256 bytes, and is read in a hundredth of a second.
    assert borrower.ask(PROMPT[:300], "a").cached_tokens == 0
    borrower.macs.reads_a_token_in(0.02)
    assert borrower.ask((*PROMPT, 9), "a").cached_tokens == len(PROMPT)


@pytest.mark.parametrize(
    ("kind", "forges_snapshots"), [("attention", False), ("hybrid", True), ("sliding", True)]
)
def test_a_peer_that_has_the_key_cannot_end_the_runner_with_other_shapes(
    macs, checkpoints, monkeypatch, kind, forges_snapshots
):
    lender, borrower = macs(tiny.build(checkpoints, kind))
    lender.ask(PROMPT)
    seal, forged = Sealer.seal, mx.zeros((1, 3, 5, 7))
    mx.eval(forged)

    def forge(sealer, name, note, arrays):
        return seal(
            sealer,
            name,
            note,
            dict.fromkeys(arrays, forged) if bool(note.layers) == forges_snapshots else arrays,
        )

    monkeypatch.setattr(Sealer, "seal", forge)
    reply = borrower.ask(PROMPT, "a")
    assert reply.cached_tokens == 0
    assert_as_cold(reply, borrower)
