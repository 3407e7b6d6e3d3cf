"""The trial that qualifies a GPU. docs/gpu-trial.md describes it."""
