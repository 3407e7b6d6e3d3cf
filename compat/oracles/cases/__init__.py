"""The models whose logits are recorded. Each has the keys of a released config.json, at a small
width and depth."""

from . import dense, experts, gemma4, hybrid

CASES = dense.CASES + experts.CASES + gemma4.CASES + hybrid.CASES
