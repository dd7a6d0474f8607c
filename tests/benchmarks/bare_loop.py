"""The ceiling: mlx-lm's BatchGenerator on the firehose, with no server, text or client. Prints JSON."""

import json
import sys
import time

from mlx_lm import load
from mlx_lm.generate import BatchGenerator


def tokens_per_second(model, prompt, clients):
    generator = BatchGenerator(model, max_tokens=256, completion_batch_size=32)
    began, tokens = time.perf_counter(), 0
    for _ in range(3):
        generator.insert([prompt] * clients)
        while responses := generator.next_generated():
            tokens += len(responses)
    return tokens / (time.perf_counter() - began)


if __name__ == "__main__":
    model, tokenizer = load(sys.argv[1])
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "script:prose"}], add_generation_prompt=True
    )
    rates = {"32 clients, tokens/s": 32, "1 client, tokens/s": 1}
    print(json.dumps({name: tokens_per_second(model, prompt, clients) for name, clients in rates.items()}))
