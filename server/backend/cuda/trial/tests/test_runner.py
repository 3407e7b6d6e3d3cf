"""The runner and the verdict, with real processes."""

import io
import os
import select
import tempfile
import time
import unittest
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

from gpu_trial.context import Run
from gpu_trial.main import conduct
from gpu_trial.plan import Role, Stage

# No stage but one that hangs comes near it.
PATIENCE = 600


def mock(name: str, function: str, *arguments: str, role: Role = Role.REQUIRED) -> Stage:
    return Stage(name, PATIENCE, f"tests.mock_stages:{function}", arguments, role)


GOOD = mock("good", "check", "passed")
HANGING = replace(mock("hanging", "hang"), seconds=0.1)


class Runner(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="with spaces ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def conduct(self, *stages: Stage, is_stand_in: bool = False) -> tuple[int, str]:
        """The exit status and the verdict."""
        run = Run(Path(tempfile.mkdtemp(dir=self.folder)), self.folder, is_stand_in)
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
            status = conduct(run, list(stages), time.monotonic() + PATIENCE * len(stages))
        verdict = (run.out / "verdict.txt").read_text()
        self.assertIn(verdict, printed.getvalue())
        return status, verdict

    def test_a_stage_that_fails_or_hangs_costs_only_itself(self) -> None:
        wrong, idle = mock("wrong", "check", "FAILED"), mock("idle", "do_nothing")
        status, verdict = self.conduct(wrong, mock("crashing", "crash"), idle, HANGING, GOOD)
        self.assertEqual(status, 1)
        self.assertRegex(verdict, r"wrong +FAILED .* sums: 2 and 2 made 5")
        self.assertRegex(verdict, r"crashing +FAILED .* status 7")
        self.assertRegex(verdict, r"idle +FAILED .* checked nothing")
        self.assertRegex(verdict, r"hanging +TIMED OUT")
        self.assertRegex(verdict, r"good +passed")
        self.assertIn("\nFAIL: wrong, crashing, idle, hanging did not pass", verdict)

    def test_what_a_stage_started_ends_with_it(self) -> None:
        os.mkfifo(self.folder / "child")
        pipe = os.open(self.folder / "child", os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, pipe)
        self.assertEqual(self.conduct(mock("parent", "leave_a_child"))[0], 0)
        self.assertTrue(select.select([pipe], [], [], 60)[0], "the child still lives")

    def test_a_missing_tool_or_a_failed_measurement_is_said_and_fails_nothing(self) -> None:
        optional = mock("optional", "lack_a_tool", role=Role.OPTIONAL)
        timing = mock("timing", "crash", role=Role.MEASUREMENT)
        status, verdict = self.conduct(GOOD, optional, timing)
        self.assertEqual(status, 0)
        self.assertRegex(verdict, r"optional +not run .* there is no hammer")
        self.assertRegex(verdict, r"\nPASS: .*; there is no result from optional, timing\.")
        self.assertEqual(self.conduct(timing, is_stand_in=True)[0], 1)

    def test_only_a_rehearsal_may_pass_without_a_required_stage(self) -> None:
        oracle = mock("oracle", "lack_a_tool")
        self.assertEqual(self.conduct(oracle)[0], 1)
        status, verdict = self.conduct(oracle, is_stand_in=True)
        self.assertEqual(status, 0)
        self.assertIn("says nothing of any GPU; there is no result from oracle.", verdict)

    def test_a_refusal_is_the_whole_verdict(self) -> None:
        outcome = self.conduct(mock("card", "refuse"), GOOD)
        self.assertEqual(outcome, (1, "FAIL: this is no GPU.\n"))

    def test_the_two_sets_tell_a_wrong_kernel_from_a_wrong_host(self) -> None:
        for tuned, simple, suspect in [
            ("FAILED", "passed", "looks like a wrong tuned kernel"),
            ("passed", "FAILED", "looks like a wrong simple kernel"),
            ("FAILED", "FAILED", "looks like the host code"),
            ("FAILED", "TIMED OUT", "no result from the simple ones"),
            ("TIMED OUT", "passed", "--only one tries again"),
        ]:
            stages = mock("one", "check", tuned, "tuned"), mock("two", "check", simple, "simple")
            status, verdict = self.conduct(*stages)
            self.assertEqual(status, 1)
            self.assertIn(suspect, verdict)
        _, verdict = self.conduct(mock("suite", "check", "FAILED", "", "digests"))
        self.assertIn("the stand-in's model of this GPU's instructions is wrong", verdict)
        _, verdict = self.conduct(mock("instructions", "check", "FAILED", "", "ldmatrix"))
        self.assertIn("points to neither set of kernels", verdict)
