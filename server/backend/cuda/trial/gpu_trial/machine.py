"""Where this machine keeps NVRTC and NVIDIA's tools, and where it has room."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from .shapes import GIB

# More than the largest models take.
SCRATCH_BYTES = 32 * GIB


def toolkits() -> list[Path]:
    named = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    compilers = [Path(nvcc).resolve().parent.parent for nvcc in [shutil.which("nvcc")] if nvcc]
    return [*named, *compilers, *sorted(Path("/usr/local").glob("cuda*")), Path("/opt/cuda")]


def find_tool(name: str) -> str | None:
    folders = [os.environ.get("PATH", ""), *(str(toolkit / "bin") for toolkit in toolkits())]
    return shutil.which(name, path=os.pathsep.join(folders))


def link_nvrtc(into: Path) -> None:
    """Links the first NVRTC 12 and 13 that PyTorch or a toolkit has, and nothing else of theirs.

    PyTorch's packages keep 12 in nvidia/cuda_nvrtc/lib, and 13 in nvidia/cu13/lib.
    """
    packages = [Path(entry) for entry in sys.path if entry]
    folders = [
        *(folder for site in packages for folder in sorted(site.glob("nvidia/*/lib"))),
        *(site / "torch/lib" for site in packages),
        Path(sys.prefix) / "lib",
        *(toolkit / "lib64" for toolkit in toolkits()),
    ]
    into.mkdir()
    for name in ("libnvrtc.so.12", "libnvrtc.so.13"):
        for folder in [folder for folder in folders if (folder / name).exists()][:1]:
            for library in [folder / name, *folder.glob(f"libnvrtc-builtins.so.{name[-2:]}*")]:
                (into / library.name).symlink_to(library.absolute())


def roomiest_folder() -> Path:
    """Memory, if there is plenty, since a disk may take minutes over the models."""
    memory = Path("/dev/shm")
    free_memory = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    is_roomy = os.access(memory, os.W_OK) and shutil.disk_usage(memory).free >= SCRATCH_BYTES
    return memory if is_roomy and free_memory >= 2 * SCRATCH_BYTES else Path(tempfile.gettempdir())
