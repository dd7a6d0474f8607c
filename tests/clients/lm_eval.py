"""Has lm-eval score a multiple-choice task through a new Russet, and compares that with mlx-lm."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import mlx.core as mx
import mlx_lm

from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment

TOLERANCE = 0.001
QUESTIONS = [
    {"question": "The capital of France is", "choices": ["Paris", "Berlin", "a café ☕"], "answer": 0},
    {"question": "Water freezes at zero degrees", "choices": ["of freedom", "Celsius", "north"], "answer": 1},
    {"question": "One, two, three,", "choices": ["seven", "apple pie", "four, five"], "answer": 2},
]


def write_task(folder):
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    task = {
        "task": "local",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "questions.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "local.yaml").write_text(json.dumps(task))


def evaluate(program, site, folder):
    """Each question's choices, as pairs of a log probability and whether greedy decoding would write it."""
    arguments = f"model=smollm,base_url={site.url}/v1/completions"
    arguments += f",tokenizer_backend=remote,auth_token={site.key}"
    output = Path(tempfile.mkdtemp(dir=folder))
    command = [program, "--model", "local-completions", "--model_args", arguments, "--batch_size", "4"]
    command += ["--tasks", "local", "--include_path", folder, "--log_samples", "--output_path", output]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
    subprocess.run(command, env=environment | {"OPENAI_API_KEY": site.key}, cwd=folder, check=True)
    (samples,) = output.rglob("samples_*.jsonl")
    rows = sorted(map(json.loads, samples.read_text().splitlines()), key=lambda row: row["doc_id"])
    return [(float(score), str(greedy) == "True") for row in rows for score, greedy in row["filtered_resps"]]


def scored_directly(checkpoint):
    model, tokenizer = mlx_lm.load(checkpoint)
    model.set_dtype(mx.float32)  # As a runner has it on a CPU.
    for question in QUESTIONS:
        start = len(tokenizer.encode(question["question"]))
        for choice in question["choices"]:
            tokens = mx.array(tokenizer.encode(f"{question['question']} {choice}"))
            logits = model(tokens[None, :-1])[0, start - 1 :]
            logprobs = logits - mx.logsumexp(logits, axis=-1, keepdims=True)
            score = mx.take_along_axis(logprobs, tokens[start:, None], -1).sum()
            yield score.item(), mx.array_equal(logits.argmax(-1), tokens[start:]).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=os.path.abspath, help="lm_eval, in an environment of its own")
    program = parser.parse_args().program
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkpoint = Checkpoints(folder).smollm()
        write_task(folder)
        with Deployment(folder, {"smollm": checkpoint}) as site:
            site.start()
            theirs = evaluate(program, site, folder)
        pairs = list(zip(theirs, scored_directly(str(checkpoint)), strict=True))
    gap = max(abs(through[0] - direct[0]) for through, direct in pairs)
    agreed = sum(through[1] == direct[1] for through, direct in pairs)
    print(f"{len(pairs)} choices. Largest difference: {gap:.6f}. Greedy or not: {agreed} agree.")
    return int(gap > TOLERANCE or agreed < len(pairs))


if __name__ == "__main__":
    sys.exit(main())
