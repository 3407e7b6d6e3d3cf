"""The server's loads on transformers, with a static cache, called directly and from a graph."""

from ..context import Context
from ..shapes import ROUNDS, Shape
from ..speeds import prompt_load, streams_load
from .pytorch import Device, torch

# In each round.
STEPS = 4


def measure(context: Context) -> None:
    device, (folder, shape) = Device(context), context.model("BF16")
    model = device.load(folder)
    for length in context.sizes.prompts:
        time_prompt(context, device, model, shape, length)
    for streams in context.sizes.streams:
        time_streams(context, device, model, shape, streams)
    context.note("transformers in BF16, with no server")


def time_prompt(
    context: Context, device: Device, model: torch.nn.Module, shape: Shape, length: int
) -> None:
    prompt = torch.randint(shape.vocabulary, (1, length), device=device.name)
    seconds = device.time(lambda: model(prompt, logits_to_keep=1).logits.argmax())
    rates = [length / it for it in seconds]
    context.record("peer", load=prompt_load(length), weights="BF16", method="eager", rates=rates)


def time_streams(
    context: Context, device: Device, model: torch.nn.Module, shape: Shape, streams: int
) -> None:
    from transformers import StaticCache

    # Every step attends to the whole cache, so it is no longer than the server's context.
    steps = 2 * (1 + ROUNDS) * STEPS + 1
    length = max(context.sizes.context, steps + 1)
    cache = StaticCache(config=model.config, max_cache_len=length)
    past = device.random(streams, shape.kv_heads, length - steps, shape.head_size)
    for layer in range(shape.layers):
        cache.update(past, past, layer)
    tokens = torch.randint(shape.vocabulary, (streams, 1), device=device.name)
    position = torch.full((1, 1), length - steps, device=device.name)
    places = torch.arange(length, device=device.name)

    def step() -> None:
        # With a mask that is ready, transformers reads nothing back, which a graph could not.
        mask = (places <= position).view(1, 1, 1, length).repeat(streams, 1, 1, 1)
        output = model(tokens, attention_mask=mask, position_ids=position, past_key_values=cache)
        tokens.copy_(output.logits.argmax(dim=-1))
        position.add_(1)

    for method in ("eager", "graph"):
        seconds = device.time(device.captured(step) if method == "graph" else step, STEPS)
        if method == "graph":
            assert int(position) == int(cache.get_seq_length()) == length, "steps were lost"
        rates = [streams / it for it in seconds]
        context.record(
            "peer", load=streams_load(streams), weights="BF16", method=method, rates=rates
        )
