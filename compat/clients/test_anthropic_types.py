import json
import unittest

import anthropic
from anthropic.types import Message, MessageTokensCount, ModelInfo, RawMessageStreamEvent
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from anthropic.types.shared import ErrorResponse

from common import EMBEDDING_URL, KEY, MODEL, SCRIPTED_URL
from strict import ANSWERS, CALLS, FAILS_MIDWAY, SCHEMA, TOO_LONG, Json, check, events, send

client = anthropic.Anthropic(base_url=SCRIPTED_URL, api_key=KEY, max_retries=0)
MESSAGES = "POST /v1/messages"
TOOLS: Json = {"tools": [{"name": "count", "input_schema": SCHEMA}]}


def ask(said: str, fields: Json) -> Json:
    return {
        "model": MODEL,
        "max_tokens": 99,
        "messages": [{"role": "user", "content": said}],
    } | fields


def streamed(body: Json) -> list[Json]:
    """The SDK has no type for a ping, which it skips. Agents use its beta types."""
    checked = []
    for event in events(send(client, MESSAGES, body | {"stream": True})):
        kind = json.loads(event)["type"]
        if kind == "error":
            checked.append(check(ErrorResponse, event))
        elif kind != "ping":
            check(BetaRawMessageStreamEvent, event)
            checked.append(check(RawMessageStreamEvent, event))
    return checked


class Types(unittest.TestCase):
    def test_messages_and_their_events(self) -> None:
        reasons, deltas = set(), set()
        for said, fields in ANSWERS + [(said, fields | TOOLS) for said, fields in CALLS]:
            with self.subTest(said=said[:20], fields=fields):
                body = ask(said, fields)
                whole = send(client, MESSAGES, body).text
                check(BetaMessage, whole)
                reasons.add(check(Message, whole)["stop_reason"])
                stream = streamed(body)
                self.assertEqual(stream[-1]["type"], "message_stop")
                deltas |= {e["delta"]["type"] for e in stream if e["type"] == "content_block_delta"}
        limits = {"max_tokens", "model_context_window_exceeded"}
        self.assertEqual(reasons, {"end_turn", "stop_sequence", "tool_use"} | limits)
        self.assertEqual(
            deltas, {"text_delta", "thinking_delta", "signature_delta", "input_json_delta"}
        )

    def test_a_count_of_tokens(self) -> None:
        check(MessageTokensCount, send(client, f"{MESSAGES}/count_tokens", ask("Go", TOOLS)).text)

    def test_models(self) -> None:
        page = send(client, "GET /v1/models").json()
        [model] = [check(ModelInfo, json.dumps(model)) for model in page["data"]]
        self.assertEqual((page["has_more"], page["first_id"]), (False, model["id"]))
        one = check(
            ModelInfo, client.models.with_raw_response.retrieve(model["id"]).http_response.text
        )
        self.assertEqual(one["id"], model["id"])

    def test_errors(self) -> None:
        stranger, invalid = client.with_options(api_key="wrong"), "invalid_request_error"
        embedder = client.with_options(base_url=EMBEDDING_URL)
        for sender, route, body, status, kind in [
            (client, MESSAGES, {}, 400, invalid),
            (client, MESSAGES, ask(TOO_LONG, {"stream": True}), 400, invalid),
            (client, MESSAGES, ask("Go", FAILS_MIDWAY), 400, invalid),
            (client, f"{MESSAGES}/count_tokens", {}, 400, invalid),
            (client, f"{MESSAGES}/batches", {}, 404, "not_found_error"),
            (client, "GET /v1/models/other", None, 404, "not_found_error"),
            (embedder, "GET /metrics", None, 501, invalid),
            (stranger, MESSAGES, ask("Go", {}), 401, "authentication_error"),
        ]:
            with self.subTest(route=route, status=status):
                response = send(sender, route, body)
                error = check(ErrorResponse, response.text)["error"]
                self.assertEqual((response.status_code, error["type"]), (status, kind))

    def test_a_failure_in_a_stream(self) -> None:
        *before, last = streamed(ask("Go", FAILS_MIDWAY))
        self.assertEqual((before[-1]["delta"]["text"], last["type"]), ("Nile", "error"))
