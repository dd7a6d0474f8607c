"""Checks that MLX can compute here. It does so in a child process, since a broken MLX aborts."""

import importlib.util
import platform
import subprocess
import sys

from hosting.operations.doctor.findings import Finding
from inference.machine import why_unsupported

PROBE = (
    "import mlx.core as mx; mx.eval(mx.ones(4).sum()); print(mx.__version__, mx.default_device().type.name)"
)
PROBE_SECONDS = 60
REINSTALL = "Install Russet with its dependencies: `pip install .` in its checkout."


def check_mlx(*, required: bool) -> Finding:
    is_mac = platform.system() == "Darwin"
    if required and (unsupported := why_unsupported()):
        return Finding("FAIL", "MLX", unsupported)
    if importlib.util.find_spec("mlx") is None:
        if not required:
            return Finding("ok", "MLX", "Not installed, which suits a gateway whose workers run the models.")
        return Finding("FAIL", "MLX", f"Not installed. {REINSTALL}")
    try:
        probe = subprocess.run(
            [sys.executable, "-c", PROBE], capture_output=True, text=True, timeout=PROBE_SECONDS
        )
        reason = probe.stderr.strip().rpartition("\n")[2] or f"exit code {probe.returncode}"
    except subprocess.TimeoutExpired:
        probe, reason = None, f"no answer in {PROBE_SECONDS} s"
    if probe is None or probe.returncode:
        return Finding("FAIL" if required else "warn", "MLX", f"It does not work ({reason}). {REINSTALL}")
    version, device = probe.stdout.split()[-2:]
    if is_mac and device != "gpu":
        return Finding(
            "warn", "MLX", f"{version} cannot use Metal. Run it natively, outside any virtual machine."
        )
    return Finding("ok", "MLX", f"{version}, on the {device.upper()}")
