import unittest

import anthropic
from anthropic.types import MessageParam

from common import COUNTING, GATE_SCHEMA, KEY, MODEL, URL, Gate

client = anthropic.Anthropic(base_url=URL, api_key=KEY, max_retries=0)
ASKED: list[MessageParam] = [{"role": "user", "content": COUNTING}]


class Messages(unittest.TestCase):
    def test_an_answer_ends_at_a_stop_sequence(self) -> None:
        answer = client.messages.create(
            model=MODEL, messages=ASKED, max_tokens=9, stop_sequences=[" four"]
        )
        [block] = answer.content
        assert block.type == "text"
        self.assertEqual(block.text, " two three")
        self.assertEqual((answer.stop_reason, answer.stop_sequence), ("stop_sequence", " four"))

    def test_text_is_streamed(self) -> None:
        with client.messages.stream(model=MODEL, messages=ASKED, max_tokens=2) as stream:
            self.assertEqual(list(stream.text_stream), [" two", " three"])
            answer = stream.get_final_message()
        self.assertEqual((answer.stop_reason, answer.usage.output_tokens), ("max_tokens", 2))

    def test_a_streamed_call_can_be_answered(self) -> None:
        with client.messages.stream(
            model=MODEL,
            messages=[{"role": "user", "content": "Go"}],
            max_tokens=400,
            tools=[{"name": "set", "input_schema": GATE_SCHEMA}],
            tool_choice={"type": "any", "disable_parallel_tool_use": True},
        ) as stream:
            called = stream.get_final_message()
        self.assertEqual(called.stop_reason, "tool_use")
        [call] = called.content
        assert call.type == "tool_use"
        Gate.model_validate(call.input)

        messages: list[MessageParam] = [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "content": called.content},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": call.id, "content": COUNTING}],
            },
        ]
        with client.messages.stream(model=MODEL, messages=messages, max_tokens=2) as stream:
            self.assertEqual(stream.get_final_text(), " two three")

    def test_structured_output_is_parsed(self) -> None:
        answer = client.messages.parse(
            model=MODEL, messages=ASKED, max_tokens=400, output_format=Gate
        )
        self.assertIsInstance(answer.parsed_output, Gate)

    def test_tokens_are_counted(self) -> None:
        self.assertEqual(client.messages.count_tokens(model=MODEL, messages=ASKED).input_tokens, 7)

    def test_errors_have_their_classes(self) -> None:
        with self.assertRaisesRegex(anthropic.BadRequestError, "tool_choice"):
            client.messages.create(
                model=MODEL, messages=ASKED, max_tokens=1, tool_choice={"type": "tool", "name": "a"}
            )
        with self.assertRaises(anthropic.AuthenticationError):
            client.with_options(api_key="wrong").messages.count_tokens(model=MODEL, messages=ASKED)

    def test_a_failure_in_a_stream_is_raised(self) -> None:
        impossible = {"grammar": 'root ::= "a"', "logit_bias": [["a", False]]}
        with (
            self.assertRaisesRegex(anthropic.APIStatusError, "every token is masked"),
            client.messages.stream(
                model=MODEL, messages=ASKED, max_tokens=9, extra_body=impossible
            ) as stream,
        ):
            stream.until_done()
