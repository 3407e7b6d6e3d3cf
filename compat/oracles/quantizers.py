"""Quantizes one matrix with each library, in the layout of that library's checkpoints."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor


@dataclass
class Quantized:
    config: dict[str, Any]
    # By their names within the module.
    tensors: dict[str, Tensor]
    # As the library decodes them, in F32.
    values: Tensor
    config_file: str = "config.json"


def leaf_module(name: str) -> ModuleType:
    """Imports a module without running its packages, which need a GPU or an older transformers."""
    parts = name.split(".")
    for end in range(1, len(parts)):
        package = ".".join(parts[:end])
        if package not in sys.modules:
            found = find_spec(package)
            assert found is not None, f"{package} is not installed"
            empty = ModuleSpec(package, None, is_package=True)
            empty.submodule_search_locations = found.submodule_search_locations
            sys.modules[package] = module_from_spec(empty)
    return importlib.import_module(name)


def in_tiles(weight: Tensor, tile: tuple[int, int]) -> Tensor:
    """`[row of tiles, column of tiles, values]`, with zeros beyond the edges."""
    rows, columns = weight.shape
    padded = torch.nn.functional.pad(weight, (0, -columns % tile[1], 0, -rows % tile[0]))
    return padded.unfold(0, tile[0], tile[0]).unfold(1, tile[1], tile[1]).flatten(2)


def fp8(tile: tuple[int, int] | None, scale_type: torch.dtype, weight: Tensor) -> Quantized:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    (rows, columns), (down, across) = weight.shape, tile or weight.shape
    scales = in_tiles(weight, (down, across)).abs().amax(2) / 448
    if scale_type == torch.float8_e8m0fnu:
        scales = scales.log2().ceil().exp2()
    scales = scales.to(scale_type)
    spread = scales.float().repeat_interleave(down, 0).repeat_interleave(across, 1)
    # transformers takes only whole tiles.
    padded = torch.zeros_like(spread)
    padded[:rows, :columns] = weight
    codes = (padded / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    values = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    tensors = {"weight": codes[:rows, :columns], "weight_scale_inv": scales}
    if tile is None:
        tensors |= {"weight_scale_inv": scales.reshape(()), "activation_scale": torch.tensor(0.5)}
    config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": tile}
    return Quantized(config, tensors, values[:rows, :columns])


def compressed(form: str, settings: dict[str, Any], weight: Tensor) -> Quantized:
    from compressed_tensors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.lifecycle.forward import dequantize, quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args = QuantizationArgs(**settings)
    scheme = QuantizationScheme(targets=["Linear"], weights=args, format=form)
    tile = args.block_structure or (1, args.group_size or weight.shape[1])
    tiles = (
        in_tiles(weight, (tile[0], tile[1])) if args.strategy != "tensor" else weight.view(1, -1)
    )
    state = {"weight": weight}
    if args.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    whole = state.get("weight_global_scale")
    scales, zeros = calculate_qparams(tiles.amin(-1), tiles.amax(-1), args, whole)
    scales = scales.bfloat16().float()
    state |= {"weight_scale": scales, "weight_zero_point": zeros}
    compressor = BaseCompressor.get_value_from_registry(form)
    tensors = compressor.compress(state, scheme)
    if whole is None:
        values = compressor.decompress(tensors, scheme)["weight"].float()
    else:
        # Its decompressor would round these to BF16.
        codes = quantize(weight, scales, zeros, args, global_scale=whole)
        values = dequantize(codes, scales, None, args, torch.float32, whole)
        tensors["input_global_scale"] = torch.tensor([3.0])
    if tensors["weight_scale"].dtype == torch.float32:
        tensors["weight_scale"] = tensors["weight_scale"].bfloat16()
    config = {
        "quant_method": "compressed-tensors",
        "format": form,
        "config_groups": {"group_0": scheme.model_dump(mode="json")},
        "ignore": ["lm_head"],
        "sparsity_config": {},
        "transform_config": {},
    }
    return Quantized(config, tensors, values)


def modelopt_nvfp4(weight: Tensor) -> Quantized:
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    packed, scales, whole = NVFP4QTensor.quantize(weight, 16)
    values = packed.dequantize(scale=scales, double_scale=whole, block_sizes={-1: 16})
    tensors = {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": whole}
    config = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "group_size": 16}
    tensors["input_scale"] = torch.tensor(0.5)
    return Quantized({"quantization": config}, tensors, values, "hf_quant_config.json")


def modelopt_fp8(weight: Tensor) -> Quantized:
    from modelopt.torch.quantization.qtensor import FP8QTensor

    codes, scale = FP8QTensor.quantize(weight)
    tensors = {"weight": codes._quantized_data, "weight_scale": scale.reshape(())}
    config = {"quant_method": "modelopt", "quant_algo": "FP8"}
    return Quantized(config, tensors, codes.dequantize(scale=scale))


def gpt_oss(weight: Tensor) -> Quantized:
    """One expert, whose values are transposed as the unquantized checkpoint has them."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    packed = CASES["ct-mxfp4"](weight.T.contiguous()).tensors
    blocks, scales = packed["weight_packed"].unflatten(1, (-1, 16)), packed["weight_scale"]
    values = convert_moe_packed_tensors(blocks[None], scales[None], dtype=torch.float32)[0]
    tensors = {"weight_blocks": blocks, "weight_scales": scales}
    return Quantized({"quant_method": "mxfp4"}, tensors, values)


def rounded(
    weight: Tensor, bits: int, groups: Tensor, symmetric: bool
) -> tuple[Any, Tensor, Tensor]:
    """A layer on the nearest levels, and its scales and zero points as `[rows, groups]`."""
    parts = [weight[:, groups == group] for group in range(int(groups.max()) + 1)]
    low, high = (torch.stack([it.aminmax(dim=1)[end] for it in parts], 1) for end in (0, 1))
    if symmetric:
        high = torch.maximum(high, -low)
        low = -high
    most = 2**bits - 1
    scales = ((high - low) / most).half().float()
    zeros = (-low / scales).round().clamp(1, most)
    if symmetric:
        zeros.fill_(2 ** (bits - 1))
    codes = ((weight / scales[:, groups]).round() + zeros[:, groups]).clamp(0, most)
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight.data = (codes - zeros[:, groups]) * scales[:, groups]
    return layer, scales, zeros


def awq(group: int, weight: Tensor) -> Quantized:
    gemm = leaf_module("awq.modules.linear.gemm")
    layer, scales, zeros = rounded(weight, 4, torch.arange(weight.shape[1]) // group, False)
    packed = gemm.WQLinear_GEMM.from_linear(layer, 4, group, False, scales.T, zeros.T)
    values = gemm.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, group)
    config = {"quant_method": "awq", "bits": 4, "group_size": group, "zero_point": True}
    return Quantized(config | {"version": "gemm"}, packed.state_dict(), values.T)


def gptq(settings: dict[str, Any], weight: Tensor) -> Quantized:
    linear = leaf_module("auto_gptq.nn_modules.qlinear.qlinear_cuda")
    given, (rows, columns) = SimpleNamespace(**settings), weight.shape
    order = torch.randperm(columns) if given.desc_act else torch.arange(columns)
    groups = (order // (given.group_size if given.group_size > 0 else columns)).int()
    layer, scales, zeros = rounded(weight, given.bits, groups, given.sym)
    packed = linear.QuantLinear(given.bits, given.group_size, columns, rows, False)
    packed.pack(layer, scales, zeros, groups)
    tensors = {name: it.clone() for name, it in packed.state_dict().items()}
    values = packed.float()(torch.eye(columns)).T
    if settings.get("checkpoint_format") == "gptq_v2":
        tensors["qzeros"] += 0x11111111 if given.bits == 4 else 0x01010101
    file = "config.json" if "quant_method" in settings else "quantize_config.json"
    return Quantized(settings, tensors, values, file)


FLOAT8 = {"num_bits": 8, "type": "float"}
FLOAT4 = {"num_bits": 4, "type": "float"}
MX = {"strategy": "group", "group_size": 32, "scale_dtype": torch.uint8}
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 64}
GPTQ = {"bits": 4, "group_size": 64, "sym": True, "desc_act": False}
NAMED = GPTQ | {"quant_method": "gptq", "sym": False}

CASES: dict[str, Callable[[Tensor], Quantized]] = {
    "fp8-tensor": partial(fp8, None, torch.bfloat16),
    "fp8-block": partial(fp8, (24, 128), torch.float32),
    "fp8-e8m0": partial(fp8, (128, 128), torch.float8_e8m0fnu),
    "fp8-narrow-block": partial(fp8, (16, 16), torch.float32),
    "ct-fp8-channel": partial(compressed, "float-quantized", FLOAT8 | {"strategy": "channel"}),
    "ct-int8": partial(compressed, "int-quantized", {"strategy": "channel"}),
    "ct-int4": partial(compressed, "pack-quantized", INT4),
    "ct-int4-asymmetric": partial(compressed, "pack-quantized", INT4 | {"symmetric": False}),
    "ct-int8-packed": partial(compressed, "pack-quantized", {"strategy": "channel"}),
    "ct-nvfp4": partial(
        compressed,
        "nvfp4-pack-quantized",
        FLOAT4 | {"strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn},
    ),
    "ct-mxfp4": partial(compressed, "mxfp4-pack-quantized", FLOAT4 | MX),
    "modelopt-fp8": modelopt_fp8,
    "modelopt-nvfp4": modelopt_nvfp4,
    "gpt-oss": gpt_oss,
    "awq": partial(awq, 64),
    "gptq-symmetric": partial(gptq, GPTQ),
    "gptq-act-order": partial(gptq, NAMED | {"desc_act": True, "group_size": 128}),
    "gptq-v2-channel": partial(gptq, NAMED | {"checkpoint_format": "gptq_v2", "group_size": -1}),
    "gptq-8": partial(gptq, NAMED | {"bits": 8}),
}
