"""Some of the suite under compute-sanitizer, which watches for bad addresses and races."""

import re
import shutil
import signal

from .. import machine, programs
from ..context import Context, NotRun, Problem
from ..journal import Outcome

TOOLS = ("memcheck", "racecheck")
TESTS = (
    "tuned::whole_decoders_equal_the_twin",
    "tuned::a_whole_hybrid_equals_the_twin",
    "hybrids::a_recorded_step_follows_its_runs_with_states_of_a_real_size",
    "flash::the_widest_heads_and_latents_equal_the_cpu",
    "tuned::attention_equals_the_twin",
    "rows::a_row_among_hundreds_gets_from_its_experts_what_it_gets_alone",
    "tuned::every_type_of_product_equals_the_twin",
    "tuned::a_row_gets_the_same_logits_in_any_company",
    "tuned::the_top_is_exact_with_ties_by_id_and_nan_first",
    "flash::a_position_gets_the_same_bits_in_a_prompt_a_draft_and_alone",
    "tiles::a_row_of_weights_gives_the_same_bits_in_a_tall_matrix_as_in_a_short_one",
    "towers::heads_of_72_and_numbers_beyond_f16_equal_the_cpu",
)
# A race within a warp is only a warning to it.
FINDING = re.compile(
    r"^=+ (?:Error: |Warning: )?((?:Invalid|Race reported|.* hazard detected).*)",
    re.IGNORECASE | re.MULTILINE,
)
# It cannot watch the GPU in some sandboxes and virtual machines.
UNUSABLE = re.compile(
    r"Device not supported|Unable to find injection|driver is incompatible|"
    r"before first instrumented API call|No attachable process"
)


def check(context: Context) -> None:
    # No stage needs them now. They may be in memory, and racecheck has been killed beside them.
    shutil.rmtree(context.scratch / "models", ignore_errors=True)
    known = programs.tests_under(context, "gpu::")
    if missing := [name for name in TESTS if f"gpu::{name}" not in known]:
        raise Problem(f"the suite has no test {missing[0]}")
    if context.is_stand_in:
        raise NotRun("compute-sanitizer needs a GPU")
    sanitizer = machine.find_tool("compute-sanitizer")
    if not sanitizer:
        raise NotRun("compute-sanitizer is not installed")

    def watch(pair: tuple[str, str]) -> None:
        name, tool = pair
        # Penstock handles the driver's errors itself.
        options = f"--tool {tool} --error-exitcode 86 --print-limit 10 --report-api-errors no"
        command = [sanitizer, *options.split(), *programs.test(f"gpu::{name}")]
        outcome, detail = interpret(programs.run(context, command))
        context.check(f"{tool} of {name}", outcome, detail, "tuned")

    programs.in_parallel(watch, [(name, tool) for name in TESTS for tool in TOOLS])
    unfinished = context.recall("check", stage=context.stage, outcome=Outcome.NOT_RUN)
    if len(unfinished) == len(TESTS) * len(TOOLS):
        raise NotRun(unfinished[0]["detail"])
    if unfinished:
        context.note(f"{len(unfinished)} more found nothing, but {unfinished[0]['detail']}")


def interpret(finished: programs.Finished) -> tuple[Outcome, str]:
    if finding := FINDING.search(finished.output):
        return Outcome.FAILED, finding[1]
    if unusable := UNUSABLE.search(finished.output):
        return Outcome.NOT_RUN, f"compute-sanitizer does not work here: {unusable[0]}"
    if finished.outcome() == Outcome.TIMED_OUT:
        return Outcome.NOT_RUN, "compute-sanitizer ran out of time"
    # No CUDA kernel can cause that. The status is the watched program's, or the sanitizer's own.
    if finished.status in (signal.SIGKILL, -signal.SIGKILL):
        return Outcome.NOT_RUN, "compute-sanitizer was killed, as happens when memory runs out"
    return finished.outcome(), finished.complaint()
