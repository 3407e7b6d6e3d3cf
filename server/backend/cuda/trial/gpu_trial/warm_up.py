"""Runs beside the stages, to spare them what is slow only the first time."""

import ctypes
import importlib
import os
import time
from contextlib import suppress

if __name__ == "__main__":
    runner = os.getppid()
    # Unless some process has the driver open, each new one may wait seconds for the GPU to start.
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuInit(0)
    # On a fresh machine this can take half a minute. The stages report what is missing.
    with suppress(Exception):
        importlib.import_module("transformers.models.llama.modeling_llama")
    # The runner ends this process, unless it is killed itself.
    while os.getppid() == runner:
        time.sleep(1)
