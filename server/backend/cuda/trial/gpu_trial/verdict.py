"""From the results to a table and one sentence."""

from dataclasses import dataclass

from .journal import BAD, Outcome, Record, select
from .plan import Role, Stage
from .speeds import speed_lines
from .tables import table

LONGEST_DETAIL = 200


@dataclass(frozen=True)
class Verdict:
    has_passed: bool
    text: str


def judge(
    records: list[Record], stages: list[Stage], *, is_stand_in: bool, is_whole: bool
) -> Verdict:
    if refusals := select(records, "refusal"):
        return Verdict(False, f"FAIL: {refusals[0]['text']}.\n")
    unreached: Record = {
        "outcome": Outcome.TIMED_OUT,
        "seconds": 0,
        "detail": "the trial was stopped",
    }
    endings = {
        stage: next(iter(select(records, "stage", stage=stage.name)), unreached) for stage in stages
    }
    rows = [
        [stage.name, Outcome(end["outcome"]).value, f"{end['seconds']:.0f}", brief(end["detail"])]
        for stage, end in endings.items()
    ]
    outcomes = {stage: Outcome(end["outcome"]) for stage, end in endings.items()}
    failures = {
        stage: outcome
        for stage, outcome in outcomes.items()
        if counts_against(stage, outcome, is_stand_in)
    }
    if failures:
        sentence = f"FAIL: {diagnosis(records, failures)}."
    else:
        sentence = f"PASS: {praise(outcomes, is_stand_in, is_whole)}."
    lines = [
        *(card["text"] for card in select(records, "card")),
        "",
        *table(["Stage", "Result", "Seconds", ""], rows),
        *speed_lines(records, is_stand_in),
        "",
        sentence,
    ]
    return Verdict(not failures, "\n".join(lines) + "\n")


def brief(detail: str) -> str:
    detail = " ".join(detail.split())
    return detail if len(detail) <= LONGEST_DETAIL else detail[:LONGEST_DETAIL] + "..."


def counts_against(stage: Stage, outcome: Outcome, is_stand_in: bool) -> bool:
    # A rehearsal is there to show that every stage works, with whatever the machine has.
    if is_stand_in or stage.role == Role.OPTIONAL:
        return outcome in BAD
    return stage.role == Role.REQUIRED and outcome != Outcome.PASSED


def praise(outcomes: dict[Stage, Outcome], is_stand_in: bool, is_whole: bool) -> str:
    if is_stand_in:
        claim = "the rehearsal on the stand-in passed, which says nothing of any GPU"
    elif is_whole:
        claim = "Penstock gives right results on this GPU"
    else:
        claim = "the chosen stages passed, but only a whole trial qualifies a GPU"
    lacking = [stage.name for stage, outcome in outcomes.items() if outcome != Outcome.PASSED]
    return f"{claim}; there is no result from {', '.join(lacking)}" if lacking else claim


def diagnosis(records: list[Record], failures: dict[Stage, Outcome]) -> str:
    """The two sets of kernels share the host code, so who fails tells where the fault is."""
    wrong = select(records, "check", outcome=Outcome.FAILED)
    blamed = {check["kernels"] for check in wrong} | {
        stage.kernels
        for stage, outcome in failures.items()
        if outcome == Outcome.FAILED and not select(wrong, "check", stage=stage.name)
    }
    if {"tuned", "simple"} <= blamed:
        return (
            "both sets of kernels fail, so it looks like the host code, the driver or a kernel "
            "that they share"
        )
    for one, other in [("tuned", "simple"), ("simple", "tuned")]:
        if one in blamed:
            if not select(records, "check", kernels=other, outcome=Outcome.PASSED):
                return f"the {one} kernels fail, and there is no result from the {other} ones"
            return (
                f"the {one} kernels fail and the {other} ones do not, so it looks like a wrong "
                f"{one} kernel and not the host code"
            )
    names = [stage.name for stage in failures]
    if all(outcome != Outcome.FAILED for outcome in failures.values()):
        return (
            f"nothing gave a wrong result, but there is none from {', '.join(names)}; "
            f"--only {','.join(names)} tries again with more time"
        )
    # An instruction's test prints its comparison only once it has passed its own checks.
    compared = {it["test"] for it in select(records, "printed") if it["value"].get("differing")}
    rounded = [it for it in wrong if it["name"] in {"digests", *compared}]
    failed = {stage.name for stage, outcome in failures.items() if outcome == Outcome.FAILED}
    if rounded == wrong and failed <= {it["stage"] for it in rounded}:
        return (
            "some bits differ from the stand-in's, so it looks like the stand-in's model of this "
            "GPU's instructions is wrong"
        )
    return f"{', '.join(names)} did not pass, which points to neither set of kernels; see log.txt"
