"""What released checkpoints hold and transformers does not save. Only shapes matter here, and
whether a norm starts at 0 or 1."""

import re

import numpy as np

from seeded import Tensors


def named(tensors: Tensors, suffix: str) -> str:
    return next(name for name in tensors if name.endswith(suffix))


def last_layer(tensors: Tensors) -> tuple[int, Tensors]:
    """Its number, and its tensors by their names within it."""
    found = [re.match(r"(?:model\.(?:language_model\.)?)layers\.(\d+)\.(.*)", n) for n in tensors]
    matches = [match for match in found if match]
    last = max(int(match[1]) for match in matches)
    return last, {match[2]: tensors[match[0]] for match in matches if int(match[1]) == last}


def with_output_matrix(tensors: Tensors) -> Tensors:
    embedding = tensors[named(tensors, "embed_tokens.weight")]
    return tensors | {"language_model.lm_head.weight": embedding}


def with_next_token_layer(tensors: Tensors) -> Tensors:
    """DeepSeek's and GLM's draft layer, which follows the others."""
    last, layer = last_layer(tensors)
    norm, embedding = tensors["model.norm.weight"], tensors["model.embed_tokens.weight"]
    layer |= {f"{name}.weight": norm for name in ("enorm", "hnorm", "shared_head.norm")}
    layer |= {f"{name}.weight": embedding for name in ("embed_tokens", "shared_head.head")}
    layer["eh_proj.weight"] = np.zeros((len(norm), 2 * len(norm)), np.float32)
    return tensors | {f"model.layers.{last + 1}.{name}": value for name, value in layer.items()}


def with_qwen_draft_layer(tensors: Tensors) -> Tensors:
    _, layer = last_layer(tensors)
    norm = layer["input_layernorm.weight"]
    draft = {f"layers.0.{name}": value for name, value in layer.items()}
    draft |= {f"{n}.weight": norm for n in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    draft["fc.weight"] = np.zeros((len(norm), 2 * len(norm)), np.float32)
    return tensors | {f"mtp.{name}": value for name, value in draft.items()}


def with_nemotron_draft_layers(tensors: Tensors) -> Tensors:
    """One of attention, and one of experts."""
    norm = tensors["backbone.norm_f.weight"]
    draft = {f"{n}.weight": norm for n in ("0.enorm", "0.hnorm", "1.final_layernorm")}
    draft["0.eh_proj.weight"] = np.zeros((len(norm), 2 * len(norm)), np.float32)
    for number, mark in enumerate(["mixer.q_proj.weight", "mixer.gate.weight"]):
        prefix = named(tensors, mark).removesuffix(mark)
        within = (name.removeprefix(prefix) for name in tensors if name.startswith(prefix))
        draft |= {f"{number}.{name}": tensors[prefix + name] for name in within}
    return tensors | {f"mtp.layers.{name}": value for name, value in draft.items()}


def with_fused_experts(tensors: Tensors) -> Tensors:
    """One tensor for all of a layer's gate and up matrices, and one for its down matrices."""
    fused = {n: v for n, v in tensors.items() if not re.match(r"model\..*experts\.\d", n)}
    for name in tensors:
        if match := re.fullmatch(r"(model\..*experts)\.0\.down_proj\.weight", name):
            count = sum(other.startswith(f"{match[1]}.") for other in tensors) // 3
            width, hidden = tensors[name].shape
            fused[f"{match[1]}.down_proj"] = np.zeros((count, width, hidden), np.float32)
            fused[f"{match[1]}.gate_up_proj"] = np.zeros((count, 2 * hidden, width), np.float32)
    return fused


def with_unused_keys_and_values(tensors: Tensors) -> Tensors:
    """Gemma 4 keeps these weights in the layers that read another layer's cache."""
    all_tensors = dict(tensors)
    for name, norm in tensors.items():
        prefix = name.removesuffix("q_norm.weight")
        if f"{prefix}q_proj.weight" in tensors and f"{prefix}k_proj.weight" not in tensors:
            matrix = tensors[f"{prefix}q_proj.weight"][: len(norm)]
            unused = {"k_norm": norm, "k_proj": matrix, "v_proj": matrix}
            all_tensors |= {f"{prefix}{part}.weight": value for part, value in unused.items()}
    return all_tensors
