"""A stage's process: python -m gpu_trial.stage ORDER, where the runner writes ORDER in JSON."""

import importlib
import json
import sys
import traceback
from pathlib import Path

from .context import Context, NotRun, Problem
from .journal import Outcome


def main() -> None:
    order = json.loads(sys.argv[1])
    folders = Path(order["out"]), Path(order["scratch"])
    context = Context(*folders, order["is_stand_in"], order["stage"], order["deadline"])
    module, function = order["function"].split(":")
    try:
        getattr(importlib.import_module(module), function)(context, *order["arguments"])
    except NotRun as reason:
        context.record("end", outcome=Outcome.NOT_RUN, detail=str(reason))
    except TimeoutError as reason:
        context.record("end", outcome=Outcome.TIMED_OUT, detail=str(reason))
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        detail = str(error) if isinstance(error, Problem) else f"{type(error).__name__}: {error}"
        context.record("end", outcome=Outcome.FAILED, detail=detail)
    else:
        context.record("end", outcome=Outcome.PASSED, detail="")


if __name__ == "__main__":
    main()
