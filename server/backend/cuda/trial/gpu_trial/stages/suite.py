"""The back end's own tests, and whether they give the bits that they gave on the stand-in."""

from collections import defaultdict
from pathlib import Path

from .. import programs
from ..context import HOME, Context, passed_if
from ..journal import Outcome, objects_in

KERNEL_SETS = ("gpu::tuned::", "gpu::simple::")
TUNED_ONLY = (
    "gpu::families::",
    "gpu::flash::",
    "gpu::formats::",
    "gpu::rows::",
    "gpu::tiles::",
    "gpu::towers::",
    "instructions::wgmma::",
)


def instructions(context: Context) -> None:
    run_outside_the_sets(context, programs.tests_under(context, "instructions::"))
    printed = [it["value"] for it in context.recall("printed", stage=context.stage)]
    same = [it for it in printed if it.get("compared") and not it["differing"]]
    context.note(f"{len(same)} of {len(printed)} comparisons give the twin's bits")


def kernel_set(context: Context, kernels: str) -> None:
    names = programs.tests_under(context, f"gpu::{kernels}::")
    programs.in_parallel(lambda name: run_test(context, name, kernels), names)
    compare_digests(context)


def rest(context: Context) -> None:
    names = [it for it in programs.tests_under(context, "gpu::") if not it.startswith(KERNEL_SETS)]
    run_outside_the_sets(context, names)


def run_outside_the_sets(context: Context, names: list[str]) -> None:
    def run(name: str) -> None:
        run_test(context, name, "tuned" if name.startswith(TUNED_ONLY) else "")

    programs.in_parallel(run, names)


def run_test(context: Context, name: str, kernels: str) -> None:
    digests = context.out / "digests.txt"
    finished = programs.run(context, programs.test(name), SUITE_DIGESTS=digests)
    for printed in objects_in(finished.output):
        context.record("printed", test=name, value=printed)
    context.check(name, finished.outcome(), finished.complaint(), kernels)


def compare_digests(context: Context) -> None:
    passed = [it["name"] for it in context.recall("check", stage=context.stage, outcome="passed")]
    capabilities = [card["capability"] for card in context.recall("card")]
    found = read_digests(context.out / "digests.txt")
    for file in sorted((HOME / "digests").glob("*.txt")):
        expected = read_digests(file)
        tests = [test for test in passed if expected[test] or found[test]]
        different = [test for test in tests if found[test] != expected[test]]
        same = f"{len(tests) - len(different)} of {len(tests)} tests"
        summary = f"{same} give the stand-in's bits for sm_{file.stem}"
        if int(file.stem) in capabilities:
            outcome = passed_if(not different) if tests else Outcome.NOT_RUN
            context.check("digests", outcome, "; not ".join([summary, *different]))
            context.note(summary)
        elif not any((HOME / f"digests/{it}.txt").exists() for it in capabilities):
            context.note(f"{summary} (not judged)")


def read_digests(file: Path) -> dict[str, list[str]]:
    """Each test's, in the order in which it dropped its models."""
    digests = defaultdict(list)
    for line in file.read_text("utf-8").splitlines() if file.exists() else []:
        test, _, digest = line.rpartition(" ")
        digests[test].append(digest)
    return digests
