"""Raw replies, held to an SDK's types. The SDKs themselves build their objects without checking."""

import functools
import json
from collections.abc import Hashable, Iterator
from typing import Any

import anthropic
import httpx2
import openai
from pydantic import TypeAdapter

Json = dict[str, Any]

SCHEMA: Json = {
    "type": "object",
    "properties": {"n": {"type": "integer"}, "note": {"type": "string"}},
}
# No token can follow the first.
FAILS_MIDWAY: Json = {"grammar": 'root ::= "Nile" "~"', "logit_bias": [["~", False]]}
TOO_LONG = "x" * 2100
# What to say, which cues a script in `server/cli/tests/cli/support/scripts.rs`, and the fields
# that every API takes.
ANSWERS: list[tuple[str, Json]] = [
    ("Go", {}),
    ("Go", {"n_predict": 0}),
    ("Go", {"n_predict": 1}),
    ("Go", {"stop": ["."]}),
    ("Go", {"grammar": 'root ::= "🌊"'}),
    ("Go", {"return_progress": True, "timings_per_token": True, "verbose": True}),
    ("x" * 2000, {"ignore_eos": True}),
    ("[think]", {}),
    ("[think]", {"n_predict": 2}),
    ("[think]", {"reasoning_format": "none"}),
]
CALLS: list[tuple[str, Json]] = [
    ("[call]", {}),
    ("[call]", {"n_predict": 9}),
    ("[call]", {"stop": [";"]}),
    ("[two calls]", {}),
]


@functools.cache
def adapter(kind: Hashable) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def check(kind: Hashable, text: str) -> Json:
    adapter(kind).validate_json(text, strict=True)
    parsed: Json = json.loads(text)
    return parsed


def send(
    client: openai.OpenAI | anthropic.Anthropic, route: str, body: Json | None = None
) -> httpx2.Response:
    """The response to a request with all of the client's headers, whatever its status."""
    method, path = route.split()
    arguments = {} if body is None else {"body": body}
    try:
        response: httpx2.Response = getattr(client, method.lower())(
            path, cast_to=httpx2.Response, **arguments
        )
    except (openai.APIStatusError, anthropic.APIStatusError) as error:
        return error.response
    return response


def events(response: httpx2.Response) -> Iterator[str]:
    """The data of each event, which must be named after its type if it is named."""
    assert response.headers["content-type"] == "text/event-stream", response.text
    for event in response.text.split("\n\n"):
        fields = dict(line.split(": ", 1) for line in event.splitlines() if line[0] != ":")
        if fields and fields["data"] != "[DONE]":
            assert fields.get("event") == json.loads(fields["data"]).get("type"), event
            yield fields["data"]
