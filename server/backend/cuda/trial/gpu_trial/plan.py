"""The stages, in the order in which they run."""

from dataclasses import dataclass
from enum import Enum, auto


class Role(Enum):
    # It must pass.
    REQUIRED = auto()
    # It must not fail, but its tool may be missing.
    OPTIONAL = auto()
    # It says nothing of correctness.
    MEASUREMENT = auto()


@dataclass(frozen=True)
class Stage:
    name: str
    # Its share of the time. Of a whole trial it gets at least so much.
    seconds: float
    # As module:name. It is called with the context, and then `arguments`.
    function: str
    arguments: tuple[str, ...] = ()
    role: Role = Role.REQUIRED
    # The set that a crash would count against.
    kernels: str = ""
    needs: tuple[str, ...] = ()


def stage(
    name: str,
    seconds: float,
    function: str,
    *arguments: str,
    role: Role = Role.REQUIRED,
    needs: tuple[str, ...] = (),
) -> Stage:
    kernels = next((word for word in arguments if word in ("tuned", "simple")), "")
    return Stage(name, seconds, f"gpu_trial.stages.{function}", arguments, role, kernels, needs)


COMPILED, MODELS = ("precompile",), ("models",)

STAGES = (
    stage("card", 20, "card:describe"),
    stage("precompile", 70, "precompile:fill_cache", role=Role.MEASUREMENT),
    stage("instructions", 20, "suite:instructions"),
    stage("suite-tuned", 35, "suite:kernel_set", "tuned", needs=COMPILED),
    stage("suite-simple", 20, "suite:kernel_set", "simple"),
    stage("suite-rest", 20, "suite:rest", needs=COMPILED),
    stage("models", 35, "models:write"),
    stage("rows-tuned", 35, "rows:compare", "tuned", needs=MODELS),
    stage("rows-simple", 45, "rows:compare", "simple", needs=MODELS),
    stage("logits", 35, "logits:judge", needs=(*MODELS, "rows-tuned", "rows-simple")),
    stage("released", 25, "released:compare", needs=COMPILED),
    stage("ceilings", 15, "ceilings:measure", role=Role.MEASUREMENT),
    stage("serve-bf16", 40, "serve:measure", "tuned", "BF16", needs=(*MODELS, "ceilings")),
    stage("serve-q4", 30, "serve:measure", "tuned", "Q4_K_M", needs=(*MODELS, "ceilings")),
    stage("serve-simple", 20, "serve:measure", "simple", "BF16", needs=(*MODELS, "ceilings")),
    # These four cannot fail for want of time, and they get whatever the others have left.
    stage("peer", 20, "peer:measure", role=Role.MEASUREMENT, needs=MODELS),
    stage("sweep", 10, "sweep:measure", role=Role.MEASUREMENT, needs=("ceilings",)),
    stage("profile", 10, "profile:measure", role=Role.MEASUREMENT),
    # Last, since it can use all the time that is left.
    stage("sanitizer", 10, "sanitizer:check", role=Role.OPTIONAL, needs=COMPILED),
)


def chosen(names: list[str]) -> list[Stage]:
    """These stages, those that they need, and the one that looks at the card."""
    needed = {need for stage in STAGES if stage.name in names for need in stage.needs}
    return [stage for stage in STAGES if stage.name in {"card", *names, *needed}]
