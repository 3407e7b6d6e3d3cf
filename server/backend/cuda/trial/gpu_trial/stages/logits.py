"""Judges Penstock's logits against transformers in f32, by transformers' own error in BF16."""

from ..context import Context, NotRun, Problem, passed_if
from ..journal import Record
from .pytorch import Device, torch

# How many times transformers' own error Penstock's may be.
ALLOWANCE = 1.25
# Unrelated logits differ by 1.4. A yardstick near that would pass anything.
LARGEST_ERROR = 0.2


def judge(context: Context) -> None:
    device, (folder, _) = Device(context), context.model("BF16")
    quantized, found = (context.recall("logits", weights=it) for it in ("Q4_K_M", "BF16"))
    if len(quantized) == 2:
        # Nothing else here reads the file, so the two sets judge each other.
        apart = error(*(read(context, it) for it in quantized))
        detail = f"in Q4_K_M the two sets differ by {apart:.2%}"
        context.check("Q4_K_M", passed_if(apart <= LARGEST_ERROR), detail)
        context.note(detail)
    if not found:
        raise NotRun("Penstock gave no logits in BF16")

    model = device.load(folder)
    tokens = torch.tensor([found[0]["tokens"]], device=device.name)
    probes = torch.tensor(found[0]["probes"], device=device.name)
    in_bf16 = model(tokens, logits_to_keep=probes, use_cache=False).logits[0].float().cpu()
    # Not TF32.
    torch.set_float32_matmul_precision("highest")
    truth = model.float()(tokens, logits_to_keep=probes, use_cache=False).logits[0].cpu()
    yardstick = error(in_bf16, truth)
    if not 0 < yardstick <= LARGEST_ERROR:
        raise Problem(f"transformers in BF16 is off by {yardstick:.2%}, which is no yardstick")
    context.note(f"transformers in BF16 is off by {yardstick:.2%}")
    for logits in found:
        kernels, ours = logits["kernels"], error(read(context, logits), truth)
        detail = f"off by {ours:.2%}, and transformers in BF16 by {yardstick:.2%}"
        context.check(kernels, passed_if(ours <= ALLOWANCE * yardstick), detail, kernels)
        context.note(f"{kernels} by {ours:.2%}")


def read(context: Context, logits: Record) -> torch.Tensor:
    data = bytearray((context.scratch / logits["file"]).read_bytes())
    return torch.frombuffer(data, dtype=torch.float32).view(len(logits["probes"]), -1)


def error(found: torch.Tensor, truth: torch.Tensor) -> float:
    """The worst row's, relative to its length. It is NaN if any logit is."""
    return float(((found - truth).norm(dim=1) / truth.norm(dim=1)).max())
