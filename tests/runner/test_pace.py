"""The size of a chunk of prompt, on simulated devices."""

import random

import pytest

from inference.runner.decoding.pace import CPU, GPU, Pace


def chunks(limits, length, seconds):
    """Each chunk's size and time, where `seconds(context, size)` is true but for some noise."""
    pace, chance, done = Pace(1 / 64), random.Random(0), 0
    while done < length:
        size = pace.chunk(limits)
        took = seconds(done, size)
        pace.record(size, took * chance.uniform(0.95, 1.05))
        done += size
        yield size, took


def latent(context, size):
    """Every chunk expands the whole context, which at 32,000 tokens takes longer than a chunk should."""
    return context * 4e-5 + size * (1e-3 + context * 5e-8)


@pytest.mark.parametrize("device", [CPU, GPU])
@pytest.mark.parametrize(("use", "allowed"), [("sole", 1.3), ("shared", 2.3)])
def test_a_large_fixed_cost_does_not_shrink_chunks_to_nothing(device, use, allowed):
    best = sum(latent(context, 2000) for context in range(0, 32000, 2000))
    assert sum(took for _, took in chunks(getattr(device, use), 32000, latent)) < allowed * best


def test_without_a_fixed_cost_a_chunk_keeps_to_its_time():
    times = [
        took for _, took in chunks(CPU.shared, 20000, lambda context, size: size * (3e-3 + context * 2e-7))
    ]
    assert max(times) < 2 * CPU.shared.seconds
    assert sum(times) / len(times) == pytest.approx(CPU.shared.seconds, rel=0.2)


@pytest.mark.parametrize(("limits", "fewest"), [(GPU.sole, 512), (GPU.shared, 256)])
def test_a_gpu_is_never_given_small_chunks(limits, fewest):
    assert min(size for size, _ in chunks(limits, 20000, lambda _, size: size * 0.1)) == fewest
