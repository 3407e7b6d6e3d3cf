"""Pictures, as each client sends them. The model at `PENSTOCK_VISION_URL` has random weights."""

import os
import unittest

import anthropic
import openai
from anthropic.types import MessageParam
from openai.types.responses import ResponseInputParam

from common import KEY, MODEL

URL = os.environ["PENSTOCK_VISION_URL"]
PICTURE = os.environ["PENSTOCK_PICTURE"]
CUT_SHORT = PICTURE[:400]
by_openai = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY, max_retries=0)
by_anthropic = anthropic.Anthropic(base_url=URL, api_key=KEY, max_retries=0)


def chat(data: str) -> tuple[str | None, int]:
    url = f"data:image/png;base64,{data}"
    answer = by_openai.chat.completions.create(
        model=MODEL,
        messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}],
    )
    assert answer.usage
    return answer.choices[0].message.content, answer.usage.prompt_tokens


def items(data: str) -> ResponseInputParam:
    url = f"data:image/png;base64,{data}"
    return [
        {"role": "user", "content": [{"type": "input_image", "image_url": url, "detail": "auto"}]}
    ]


def blocks(data: str) -> list[MessageParam]:
    return [
        {
            "role": "user",
            "content": [
                {
                    "type": "image",
                    "source": {"type": "base64", "media_type": "image/png", "data": data},
                }
            ],
        }
    ]


class Pictures(unittest.TestCase):
    def test_each_client_gets_the_same_answer_and_count(self) -> None:
        text, tokens = chat(PICTURE)
        with by_openai.responses.stream(model=MODEL, input=items(PICTURE)) as stream:
            deltas = [it.delta for it in stream if it.type == "response.output_text.delta"]
        counted = by_openai.responses.input_tokens.count(model=MODEL, input=items(PICTURE))
        self.assertEqual(("".join(deltas), counted.input_tokens), (text, tokens))

        with by_anthropic.messages.stream(
            model=MODEL, messages=blocks(PICTURE), max_tokens=12
        ) as message:
            streamed = message.get_final_text()
        count = by_anthropic.messages.count_tokens(model=MODEL, messages=blocks(PICTURE))
        self.assertEqual((streamed, count.input_tokens), (text, tokens))

    def test_a_broken_file_raises_the_clients_own_error(self) -> None:
        with self.assertRaisesRegex(openai.BadRequestError, r"content\[0\].*broken PNG"):
            chat(CUT_SHORT)
        with self.assertRaisesRegex(openai.BadRequestError, r"input\[0\].*broken PNG"):
            by_openai.responses.create(model=MODEL, input=items(CUT_SHORT), stream=True)
        with self.assertRaisesRegex(anthropic.BadRequestError, r"content\[0\].*broken PNG"):
            by_anthropic.messages.create(
                model=MODEL, messages=blocks(CUT_SHORT), max_tokens=12, stream=True
            )
