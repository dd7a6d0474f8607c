"""Starts a runner as a fork of a process that has imported its libraries, which takes a fifth of the CPU.

MLX is not among them, since it does not survive a fork. A fork has the environment of the first one.
"""

import multiprocessing
import sys

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "inference.runner.__main__",
        "huggingface_hub.hf_api",
        "transformers.models.auto.tokenization_auto",
    ]
)


class Fork:
    """As much of `subprocess.Popen` as the rigs use."""

    def __init__(self, connection):
        self._process = CONTEXT.Process(target=_run, args=[connection], daemon=True)
        self._process.start()
        self.kill = self._process.kill

    def wait(self, seconds=None):
        self._process.join(seconds)
        return self._process.exitcode


def _run(connection):
    from inference.runner.__main__ import main

    sys.argv[1:] = [str(connection.detach())]
    main()
