"""What both clients' tests share.

`server/cli/tests/cli/clients.rs` starts the servers and runs them. The model at `URL` knows no
language: it continues `COUNTING`, and grammars make the rest of its answers.
"""

import os
from typing import Any, Literal

from pydantic import BaseModel

URL = os.environ["PENSTOCK_URL"]
SCRIPTED_URL = os.environ["PENSTOCK_SCRIPTED_URL"]
EMBEDDING_URL = os.environ["PENSTOCK_EMBEDDING_URL"]
KEY = os.environ["PENSTOCK_API_KEY"]
MODEL = "tiny"
COUNTING = " one two three four five six one"


class Gate(BaseModel):
    state: Literal["open", "shut"]
    turns: Literal[1, 2, 3]


GATE_SCHEMA: dict[str, Any] = Gate.model_json_schema()
