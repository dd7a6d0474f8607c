"""Makes MLX's matrix products fast on Linux, where its wheel links the reference BLAS."""

import contextlib
import ctypes
import importlib.util
import sys
from pathlib import Path


def load_fast_blas() -> None:
    """Must run before MLX is imported: the dynamic linker then binds MLX to these symbols."""
    if sys.platform != "linux":
        return
    for library in ["libopenblas.so.0", *_bundled_libraries()]:
        with contextlib.suppress(OSError):
            ctypes.CDLL(library, mode=ctypes.RTLD_GLOBAL)
            return


def _bundled_libraries() -> list[str]:
    package = importlib.util.find_spec("scipy_openblas32")
    if package is None or package.origin is None:
        return []
    return [str(path) for path in Path(package.origin).parent.glob("lib/libopenblas*.so")]
