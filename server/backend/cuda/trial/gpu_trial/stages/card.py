"""Asks the driver what the card is, and stops the trial if it is the wrong kind."""

import ctypes
import platform

from .. import machine, programs
from ..context import HOME, Context, Problem, passed_if
from ..journal import Record

STAND_IN = "Stand-in"
MAJOR, MINOR = 75, 76
LEAST_CAPABILITY = 80


def describe(context: Context) -> None:
    library = str(HOME / "stand-in/libcuda.so") if context.is_stand_in else "libcuda.so.1"
    devices = programs.run(context, [programs.SERVER, "serve", "--list-devices"])
    try:
        if STAND_IN in devices.output and not context.is_stand_in:
            raise Problem("the driver is the stand-in; take it off LD_LIBRARY_PATH")
        card = ask_driver(library)
        if card["capability"] < LEAST_CAPABILITY:
            raise Problem(f"{card['name']} is older than compute capability 8.0")
    except (OSError, Problem) as error:
        advice = "" if context.is_stand_in else " (--stand-in rehearses without one)"
        context.record("refusal", text=f"the trial needs an NVIDIA GPU{advice}, but {error}")
        raise
    version = programs.run(context, [programs.SERVER, "--version"]).output.strip()
    size = f"compute capability {card['capability'] / 10}, {card['free_bytes'] >> 20:,} MiB free"
    context.record(
        "card",
        **card,
        text=f"{version} on {card['name']} ({size})",
        python=platform.python_version(),
        nvrtc=[str(link.readlink()) for link in (context.scratch / "nvrtc").iterdir()],
    )
    is_seen = f"CUDA0: {card['name']}" in devices.output
    context.check("the server sees the card", passed_if(is_seen), devices.output.strip())
    if not context.is_stand_in and (smi := machine.find_tool("nvidia-smi")):
        programs.run(context, [smi], context.seconds_left() / 2)


def ask_driver(library: str) -> Record:
    """Without Penstock's host code, which is under test."""
    driver = ctypes.CDLL(library)

    def call(function: str, *arguments: object) -> None:
        if code := getattr(driver, function)(*arguments):
            raise Problem(f"the driver's {function} gave error {code}")

    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    name, handle = ctypes.create_string_buffer(256), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDeviceGetAttribute", ctypes.byref(major), MAJOR, device)
    call("cuDeviceGetAttribute", ctypes.byref(minor), MINOR, device)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(handle), device)
    call("cuCtxSetCurrent", handle)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    capability = 10 * major.value + minor.value
    return {"name": name.value.decode(), "capability": capability, "free_bytes": free.value}
