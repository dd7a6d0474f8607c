"""A team's work on a stand-in: one client, a crowd, a long conversation, and agents beside a chat.

Every reply is checked.
"""

import asyncio
import json
import random
import statistics
import time
from dataclasses import dataclass
from itertools import pairwise

import aiohttp

from tests.benchmarks.standin import words_of
from tests.support.asking import bearer

RUN, GAP = 24, 12  # An agent's reply: so many tokens that its prompt holds, then so many that it does not.
USERS = 5
SAMPLED = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "repetition_penalty": 1.05}
CASES = ("solo", "crowd", "long", "agents")


@dataclass
class Reply:
    began: float
    arrivals: list[float]
    tokens: int

    @property
    def first(self):
        return self.arrivals[0] - self.began

    @property
    def rate(self):
        return (self.tokens - 1) / (self.arrivals[-1] - self.arrivals[0])

    @property
    def longest_pause(self):
        return max(b - a for a, b in pairwise(self.arrivals))


class Team:
    def __init__(self, http, server, keys, words, scale):
        self.http, self.server, self.keys, self.words, self.scale = http, server, keys, words, scale
        self.random = random.Random(0)
        self.unused = self.random.randrange(len(words))
        self.wrong = 0

    def noise(self, tokens):
        return "".join(self.random.choices(self.words, k=tokens))

    def scaled(self, tokens):
        return self.noise(max(1, int(tokens * self.scale)))

    async def ask(self, who, history, tokens, text=None, copies=False, **fields):
        """Adds a message to the history, and then its reply."""
        start, self.unused = self.unused, self.unused + tokens + 1
        cue, *expected = (self.words[(start + each) % len(self.words)] for each in range(tokens + 1))
        runs = ("".join(expected[at : at + RUN]) + self.noise(GAP) for at in range(0, tokens, RUN + GAP))
        history.append(
            {"role": "user", "content": (text or self.noise(30)) + "".join(runs if copies else []) + cue}
        )
        body = {
            "model": self.server.model,
            "messages": history,
            "max_tokens": tokens,
            "temperature": 0,
            "stream": True,
        } | fields
        url, headers = f"{self.server.url}/chat/completions", bearer(self.keys[who % USERS])
        began, arrivals, reply = time.perf_counter(), [], ""
        async with self.http.post(url, json=body, headers=headers, raise_for_status=True) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    chunk = json.loads(line[6:])
                    assert "error" not in chunk, chunk
                    if chunk["choices"] and (piece := chunk["choices"][0]["delta"].get("content")):
                        arrivals.append(time.perf_counter())
                        reply += piece
        self.wrong += reply.strip() != "".join(expected).strip()
        history.append({"role": "assistant", "content": reply})
        return Reply(began, arrivals, tokens)

    async def together(self, clients, **fields):
        began = time.perf_counter()
        await asyncio.gather(*(self.ask(who, [], 192, **fields) for who in range(clients)))
        return clients * 192 / (time.perf_counter() - began)

    async def solo(self):
        replies = [await self.ask(0, [], 192) for _ in range(3)]
        return {
            "1 client, first token, ms": 1000 * statistics.median(each.first for each in replies),
            "1 client, tokens/s": statistics.median(each.rate for each in replies),
        }

    async def crowd(self):
        return {
            "8 clients, tokens/s": await self.together(8),
            "32 clients, tokens/s": await self.together(32),
            "8 clients, sampled with a penalty, tokens/s": await self.together(8, **SAMPLED),
        }

    async def long(self):
        history = []
        cold = await self.ask(0, history, 128, self.scaled(30_000))
        warm = [await self.ask(0, history, 128, self.scaled(30)) for _ in range(3)]
        copy = await self.ask(0, history, 288, self.scaled(30), copies=True)
        return {
            "A long conversation: cold first token, s": cold.first,
            "The same, cached: first token, ms": 1000 * statistics.median(each.first for each in warm),
            "The same, new text, tokens/s": statistics.median(each.rate for each in warm),
            "The same, copying from its prompt, tokens/s": copy.rate,
        }

    async def agents(self):
        """Four agents take six turns each from the same long instructions, while somebody chats."""
        system = {"role": "system", "content": self.scaled(12_000)}

        async def agent(who):
            history = [system]
            return [await self.ask(who, history, 216, self.scaled(1000), copies=True) for _ in range(6)]

        began, chats = time.perf_counter(), []
        work = asyncio.gather(*map(agent, range(4)))
        while not work.done():
            chats.append(await self.ask(4, [], 48, self.scaled(30)))
            await asyncio.wait([work], timeout=1)
        return {
            "Four agents beside a chat, s": max(turns[-1].arrivals[-1] for turns in work.result()) - began,
            "That chat's slowest first token, s": max(each.first for each in chats),
            "That chat's longest pause, s": max(each.longest_pause for each in chats),
        }


def workday(folder, cases, scale, server):
    """`scale` multiplies the lengths of the prompts in the cases `long` and `agents`."""
    words, keys = words_of(json.loads((folder / "config.json").read_text())), server.new_keys(USERS)

    async def run():
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=1800)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as http:
            team, figures = Team(http, server, keys, words, scale), {}
            await team.ask(0, [], 16)
            for case in cases:
                figures |= await getattr(team, case)()
            return figures | {"wrong or failed replies": team.wrong}

    return asyncio.run(run())
