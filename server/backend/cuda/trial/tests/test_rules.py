"""What a rehearsal cannot show, since it has no card and none of NVIDIA's tools."""

import sys
import tempfile
import unittest
from pathlib import Path
from unittest.mock import patch

from gpu_trial import machine
from gpu_trial.journal import Outcome, Record
from gpu_trial.main import MINUTES_ON_A_GPU, SECONDS_TO_FINISH
from gpu_trial.plan import STAGES
from gpu_trial.programs import Finished
from gpu_trial.shapes import FULL, GIB
from gpu_trial.speeds import speed_lines
from gpu_trial.stages.models import card_bytes
from gpu_trial.stages.sanitizer import interpret


class Rules(unittest.TestCase):
    def test_every_stage_gets_its_seconds_within_nine_minutes(self) -> None:
        seconds = sum(stage.seconds for stage in STAGES) + SECONDS_TO_FINISH
        self.assertLessEqual(seconds, 60 * MINUTES_ON_A_GPU)

    def test_each_size_of_card_gets_its_shape(self) -> None:
        # Llama 3.1 8B has 8,030,261,248 weights, of which 65 norms have 4,096 each.
        self.assertEqual(FULL.shapes[0].weights(), 8_030_261_248 - 65 * 4096)
        for free, name in [(39, "Llama 3.1 8B"), (23, "Llama 3.2 3B"), (15, "Llama 3.2 1B")]:
            fitting = [shape for shape in FULL.shapes if card_bytes(shape, FULL) <= free * GIB]
            self.assertEqual(fitting[0].name, name)

    def test_nvrtc_is_taken_from_pytorchs_packages_with_its_builtins_alone(self) -> None:
        wanted = ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"]
        with tempfile.TemporaryDirectory() as site, patch.object(sys, "path", [site]):
            libraries, links = Path(site, "nvidia/cu13/lib"), Path(site, "links")
            libraries.mkdir(parents=True)
            for name in [*wanted, "libcublas.so.13"]:
                (libraries / name).touch()
            machine.link_nvrtc(links)
            found = sorted(link.readlink() for link in links.glob("*.13*"))
            self.assertEqual(found, [libraries / name for name in wanted])

    def test_a_sanitizers_finding_fails_even_if_it_ran_out_of_time(self) -> None:
        for status, output, outcome in [
            (0, "ok. 1 passed\n========= ERROR SUMMARY: 0 errors", Outcome.PASSED),
            (0, "========= RACECHECK SUMMARY: 0 hazards displayed", Outcome.PASSED),
            (0, "ok. 0 passed", Outcome.FAILED),
            (86, "========= ERROR SUMMARY: 1 error", Outcome.FAILED),
            (None, "========= Invalid __global__ read of size 4 bytes", Outcome.FAILED),
            (None, "========= Error: Race reported between Write access at", Outcome.FAILED),
            (None, "========= Warning: Race reported between Read access", Outcome.FAILED),
            (None, "========= COMPUTE-SANITIZER", Outcome.NOT_RUN),
            (9, "========= RACECHECK SUMMARY: 0 hazards displayed", Outcome.NOT_RUN),
            (9, "========= Error: Race reported between Write access at", Outcome.FAILED),
            (11, "========= Error: process didn't terminate successfully", Outcome.FAILED),
            (101, "========= Error: Device not supported.", Outcome.NOT_RUN),
        ]:
            self.assertEqual(interpret(Finished(status, output))[0], outcome, output)

    def test_a_median_is_set_beside_the_ceiling_the_target_and_the_faster_peer(self) -> None:
        load = {"load": "1 stream", "weights": "BF16"}
        ours = {
            "kernels": "tuned",
            "ceiling": "bandwidth",
            "cost_per_token": 15e9,
            "client_load": 0,
        }
        records: list[Record] = [
            {"kind": "ceiling", "name": "bandwidth", "rates": [3e12]},
            {"kind": "peer", **load, "method": "eager", "rates": [30]},
            {"kind": "peer", **load, "method": "graph", "rates": [100]},
            {"kind": "speed", **load, **ours, "rates": [135, 150, 165]},
            {"kind": "speed", **load, **ours, "rates": [130]},
        ]
        met, missed = (" ".join(line.split()) for line in speed_lines(records, False)[2:4])
        self.assertIn("150 20.0% 75.0% of bandwidth 70%: met 1.50 x 100 (graph)", met)
        self.assertIn("65.0% of bandwidth 70%: missed", missed)
