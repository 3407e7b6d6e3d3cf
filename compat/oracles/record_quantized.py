"""Records one matrix as each library quantizes and decodes it, in a safetensors file at argv[1]."""

import json
import sys
from importlib.metadata import version

import torch
from safetensors.torch import save_file

from quantizers import CASES

SHAPE = (32, 192)
LIBRARIES = ["transformers", "compressed-tensors", "nvidia-modelopt", "autoawq", "auto-gptq"]


def main() -> None:
    torch.manual_seed(1)
    tensors: dict[str, torch.Tensor] = {}
    cases = {}
    for name, quantize in CASES.items():
        # Rows and columns of unlike sizes, so that a scale in the wrong place shows.
        sizes = torch.rand(SHAPE[0], 1).add(0.3) * torch.linspace(0.03, 0.1, SHAPE[1])
        weight = torch.randn(SHAPE) * sizes
        made = quantize(weight)
        assert (made.values - weight).norm() < 0.2 * weight.norm(), name
        tensors |= {f"{name}/{key}": it.contiguous() for key, it in made.tensors.items()}
        # Each row's values, weighed by their columns' numbers.
        sums = made.values.double() @ torch.arange(1, SHAPE[1] + 1).double()
        cases[name] = {"file": made.config_file, "config": made.config, "sums": sums.tolist()}
    facts = {"versions": {name: version(name) for name in LIBRARIES}, "cases": cases}
    save_file(tensors, sys.argv[1], {"recorded": json.dumps(facts)})


if __name__ == "__main__":
    main()
