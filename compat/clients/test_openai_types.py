import base64
import json
import struct
import unittest

import openai
from openai.types import Completion, CreateEmbeddingResponse, ErrorObject, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import InputTokenCountResponse, Response, ResponseStreamEvent

from common import EMBEDDING_URL, KEY, MODEL, SCRIPTED_URL
from strict import ANSWERS, CALLS, FAILS_MIDWAY, SCHEMA, TOO_LONG, Json, check, events, send

client = openai.OpenAI(base_url=f"{SCRIPTED_URL}/v1", api_key=KEY, max_retries=0)
CHAT, TEXT, RESPONSES = "POST /chat/completions", "POST /completions", "POST /responses"
FUNCTION: Json = {"name": "count", "parameters": SCHEMA}


def ask(route: str, said: str, fields: Json) -> Json:
    bodies: dict[str, Json] = {
        CHAT: {"messages": [{"role": "user", "content": said}]},
        TEXT: {"prompt": said},
        RESPONSES: {"input": said},
    }
    return {"model": MODEL} | bodies[route] | fields


def streamed(route: str, body: Json) -> list[str]:
    return list(events(send(client, route, body | {"stream": True})))


def check_text(text: str, is_chunk: bool) -> Json:
    """OpenAI sends two nulls that its own type forbids: the reason in a chunk that is not the last,
    and the scores of the first token of an echo. Those alone are filled in."""
    completion: Json = json.loads(text)
    for choice in completion["choices"]:
        if is_chunk and choice["finish_reason"] is None:
            choice["finish_reason"] = "stop"
        scores = choice["logprobs"] or {}
        if scores.get("token_logprobs", [])[:1] == [None] and scores["text_offset"][0] == 0:
            scores["token_logprobs"][0], scores["top_logprobs"][0] = 0.0, {}
    return check(Completion, json.dumps(completion))


def check_error(text: str) -> Json:
    return check(ErrorObject, json.dumps(json.loads(text)["error"]))


class Types(unittest.TestCase):
    def test_chat_completions_and_their_chunks(self) -> None:
        tools: Json = {"tools": [{"type": "function", "function": FUNCTION}]}
        cases = ANSWERS + [(said, fields | tools) for said, fields in CALLS]
        cases += [(said, fields | {"functions": [FUNCTION]}) for said, fields in CALLS]
        extras: list[Json] = [
            {},
            {"n": 2, "return_token_ids": True, "stream_options": {"include_usage": True}},
            {"logprobs": True, "top_logprobs": 0},
            {"logprobs": True, "top_logprobs": 2},
            {"logprobs": True, "post_sampling_probs": True},
        ]
        reasons = set()
        for (said, fields), extra in ((case, extra) for case in cases for extra in extras):
            with self.subTest(said=said[:20], fields=fields, extra=extra):
                body = ask(CHAT, said, fields | extra)
                choice = check(ChatCompletion, send(client, CHAT, body).text)["choices"][0]
                reasons.add(choice["finish_reason"])
                if "logprobs" in extra and fields.get("n_predict") != 0:
                    self.assertTrue(choice["logprobs"]["content"])
                for chunk in streamed(CHAT, body):
                    check(ChatCompletionChunk, chunk)
        self.assertEqual(reasons, {"stop", "length", "tool_calls", "function_call"})

    def test_completions_and_their_chunks(self) -> None:
        extras: list[Json] = [
            {},
            {"n": 2, "return_token_ids": True, "stream_options": {"include_usage": True}},
            {"logprobs": 0},
            {"logprobs": 2, "echo": True},
        ]
        for (said, fields), extra in ((case, extra) for case in ANSWERS for extra in extras):
            with self.subTest(said=said[:20], fields=fields, extra=extra):
                body = ask(TEXT, said, fields | extra)
                choice = check_text(send(client, TEXT, body).text, is_chunk=False)["choices"][0]
                if "logprobs" in extra and fields.get("n_predict") != 0:
                    self.assertTrue(choice["logprobs"]["token_logprobs"])
                for chunk in streamed(TEXT, body):
                    check_text(chunk, is_chunk=True)

    def test_responses_and_their_events(self) -> None:
        function: Json = {"type": "function"} | FUNCTION
        group = {"type": "namespace", "name": "maths", "description": "Sums", "tools": [function]}
        cases = ANSWERS + [(said, fields | {"tools": [function]}) for said, fields in CALLS]
        cases += [
            ("[call]", {"tools": [group, {"type": "web_search"}]}),
            ("[patch]", {"tools": [{"type": "custom", "name": "patch"}]}),
            ("[json]", {"text": {"format": {"type": "json_object"}}, "metadata": {"a": "b"}}),
            ("Go", {"instructions": "Be brief", "truncation": "auto", "store": False}),
            ("Go", {"tools": None, "tool_choice": None, "parallel_tool_calls": None}),
            ("Go", {"top_logprobs": 2, "post_sampling_probs": True}),
        ]
        included = ["message.output_text.logprobs", "reasoning.encrypted_content"]
        extras: list[Json] = [{}, {"include": included, "top_logprobs": 2}]
        kinds, items = set(), []
        for (said, fields), extra in ((case, extra) for case in cases for extra in extras):
            with self.subTest(said=said[:20], fields=fields, extra=extra):
                body = ask(RESPONSES, said, fields | extra)
                items += check(Response, send(client, RESPONSES, body).text)["output"]
                stream = [check(ResponseStreamEvent, event) for event in streamed(RESPONSES, body)]
                self.assertEqual([e["sequence_number"] for e in stream], list(range(len(stream))))
                kinds |= {event["type"].removeprefix("response.") for event in stream}
        texts = [
            "output_text",
            "reasoning_text",
            "function_call_arguments",
            "custom_tool_call_input",
        ]
        self.assertLessEqual(
            {f"{text}.done" for text in texts} | {"completed", "incomplete"}, kinds
        )
        self.assertIn("maths", [item.get("namespace") for item in items])
        self.assertTrue(any(item.get("encrypted_content") for item in items))
        self.assertTrue(any(part.get("logprobs") for it in items for part in it.get("content", [])))

    def test_stored_responses(self) -> None:
        first = send(client, RESPONSES, ask(RESPONSES, "[think]", {})).json()
        path = f"/responses/{first['id']}"
        self.assertEqual(check(Response, send(client, f"GET {path}").text), first)
        following = ask(RESPONSES, "Go", {"previous_response_id": first["id"]})
        check(Response, send(client, RESPONSES, following).text)
        self.assertTrue(send(client, f"DELETE {path}").json()["deleted"])
        for gone in send(client, f"GET {path}"), send(client, RESPONSES, following):
            self.assertIn(first["id"], check_error(gone.text)["message"])

    def test_a_count_of_tokens(self) -> None:
        count = send(client, f"{RESPONSES}/input_tokens", ask(RESPONSES, "Go", {}))
        check(InputTokenCountResponse, count.text)

    def test_embeddings(self) -> None:
        embedder = client.with_options(base_url=f"{EMBEDDING_URL}/v1")
        body: Json = {"model": MODEL, "input": ["one", "two"]}
        floats = check(CreateEmbeddingResponse, send(embedder, "POST /embeddings", body).text)
        # The SDK asks for base64 unless told otherwise, and decodes it before it builds its type.
        packed = send(embedder, "POST /embeddings", body | {"encoding_format": "base64"}).json()
        for item in packed["data"]:
            raw = base64.b64decode(item["embedding"])
            item["embedding"] = [number for (number,) in struct.iter_unpack("<f", raw)]
        check(CreateEmbeddingResponse, json.dumps(packed))
        self.assertAlmostEqual(packed["data"][1]["embedding"][0], floats["data"][1]["embedding"][0])

    def test_models(self) -> None:
        page = send(client, "GET /models").json()
        [model] = [check(Model, json.dumps(model)) for model in page["data"]]
        one = check(Model, client.models.with_raw_response.retrieve(model["id"]).http_response.text)
        self.assertEqual((page["object"], one["id"]), ("list", model["id"]))

    def test_errors(self) -> None:
        stranger = client.with_options(api_key="wrong")
        cases: list[tuple[openai.OpenAI, str, Json | None, int, str | None]] = [
            (client, "GET /models/other", None, 404, None),
            (client, "POST /embeddings", {"input": "a"}, 501, None),
        ]
        for route in CHAT, TEXT, RESPONSES:
            cases += [
                (client, route, {}, 400, None),
                (client, route, ask(route, TOO_LONG, {}), 400, "context_length_exceeded"),
                (stranger, route, ask(route, "Go", {}), 401, "invalid_api_key"),
            ]
        for sender, route, body, status, code in cases:
            with self.subTest(route=route, status=status):
                response = send(sender, route, body)
                self.assertEqual(
                    (response.status_code, check_error(response.text)["code"]), (status, code)
                )

    def test_a_failure_in_a_stream(self) -> None:
        for route in CHAT, TEXT:
            *before, last = streamed(route, ask(route, "Go", FAILS_MIDWAY))
            self.assertIn("Nile", before[-1])
            self.assertIn("masked", check_error(last)["message"])
        stream = streamed(RESPONSES, ask(RESPONSES, "Go", FAILS_MIDWAY))
        last_event = [check(ResponseStreamEvent, event) for event in stream][-1]
        self.assertEqual(
            (last_event["type"], last_event["sequence_number"]), ("error", len(stream) - 1)
        )
