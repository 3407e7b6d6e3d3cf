import unittest

import openai
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import FunctionToolParam

from common import COUNTING, GATE_SCHEMA, KEY, MODEL, URL, Gate

client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY, max_retries=0)
ASKED: list[ChatCompletionMessageParam] = [{"role": "user", "content": COUNTING}]


class ChatCompletions(unittest.TestCase):
    def test_an_answer_is_the_same_streamed(self) -> None:
        answer = client.chat.completions.create(model=MODEL, messages=ASKED, max_tokens=2)
        self.assertEqual(answer.choices[0].message.content, " two three")
        chunks = client.chat.completions.create(
            model=MODEL, messages=ASKED, max_tokens=2, stream=True
        )
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        self.assertEqual(text, " two three")

    def test_a_streamed_call_is_parsed_and_can_be_answered(self) -> None:
        with client.chat.completions.stream(
            model=MODEL,
            messages=ASKED,
            tools=[openai.pydantic_function_tool(Gate)],
            tool_choice={"type": "function", "function": {"name": "Gate"}},
        ) as stream:
            choice = stream.get_final_completion().choices[0]
        self.assertEqual(choice.finish_reason, "tool_calls")
        [call] = choice.message.tool_calls or []
        self.assertIsInstance(call.function.parsed_arguments, Gate)

        answer = client.chat.completions.create(
            model=MODEL,
            messages=[
                {"role": "user", "content": "Go"},
                choice.message,  # type: ignore[list-item]
                {"role": "tool", "tool_call_id": call.id, "content": COUNTING},
            ],
            max_tokens=2,
        )
        self.assertEqual(answer.choices[0].message.content, " two three")

    def test_structured_output_is_parsed(self) -> None:
        answer = client.chat.completions.parse(model=MODEL, messages=ASKED, response_format=Gate)
        self.assertIsInstance(answer.choices[0].message.parsed, Gate)

    def test_errors_have_their_classes(self) -> None:
        with self.assertRaisesRegex(openai.BadRequestError, "tool_choice"):
            client.chat.completions.create(model=MODEL, messages=ASKED, tool_choice="required")
        with self.assertRaises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()


class Responses(unittest.TestCase):
    def test_an_answer_that_a_limit_ends_is_incomplete(self) -> None:
        answer = client.responses.create(model=MODEL, input=COUNTING, max_output_tokens=2)
        self.assertEqual((answer.output_text, answer.status), (" two three", "incomplete"))

    def test_streamed_structured_output_is_parsed(self) -> None:
        with client.responses.stream(model=MODEL, input=COUNTING, text_format=Gate) as stream:
            text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
            self.assertEqual(
                stream.get_final_response().output_parsed, Gate.model_validate_json(text)
            )

    def test_a_streamed_call_can_be_answered(self) -> None:
        tool: FunctionToolParam = {
            "type": "function",
            "name": "set",
            "parameters": GATE_SCHEMA,
            "strict": True,
        }
        with client.responses.stream(
            model=MODEL, input="Go", tools=[tool], tool_choice={"type": "function", "name": "set"}
        ) as stream:
            [call] = stream.get_final_response().output
        assert call.type == "function_call"
        Gate.model_validate_json(call.arguments)

        answer = client.responses.create(
            model=MODEL,
            input=[
                {"role": "user", "content": "Go"},
                call,  # type: ignore[list-item]
                {"type": "function_call_output", "call_id": call.call_id, "output": COUNTING},
            ],
            max_output_tokens=2,
        )
        self.assertEqual(answer.output_text, " two three")

    def test_tokens_are_counted(self) -> None:
        count = client.responses.input_tokens.count(model=MODEL, input=COUNTING)
        self.assertEqual(count.input_tokens, 7)

    def test_a_stored_response_is_continued_until_it_is_deleted(self) -> None:
        first = client.responses.create(model=MODEL, input=COUNTING, max_output_tokens=2)
        self.assertEqual(client.responses.retrieve(first.id).output_text, " two three")
        second = client.responses.create(
            model=MODEL, input=" four", previous_response_id=first.id, max_output_tokens=2
        )
        self.assertEqual(second.output_text, " five six")
        client.responses.delete(first.id)
        with self.assertRaises(openai.NotFoundError):
            client.responses.retrieve(first.id)
