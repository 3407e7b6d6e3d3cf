"""The verdict's table of speeds, beside the peer's and the card's ceilings."""

from statistics import median

from .journal import Record, select
from .tables import table

# For the tuned kernels in BF16, as shares of each ceiling.
TARGETS = {"bandwidth": 0.7, "cuBLAS": 0.5}
# Past this share of a core, the client may have held the server back.
BUSY_CLIENT = 0.8


def speed_lines(records: list[Record], is_stand_in: bool) -> list[str]:
    speeds = select(records, "speed")
    if not speeds:
        return []
    heading = ["Model", "Load", "Tokens/s", "Spread", "Of the ceiling", "Target", "To transformers"]
    lines = ["", *table(heading, [row(records, speed) for speed in speeds]), ""]
    if is_stand_in:
        lines.append("These are a CPU's speeds, and mean nothing.")
    if any(speed["client_load"] > BUSY_CLIENT for speed in speeds):
        lines.append("The client was nearly always busy, so some rates may be too low.")
    lines.append("Q4_K_M has no peer, and transformers is slower than servers such as vLLM.")
    return lines


def row(records: list[Record], speed: Record) -> list[str]:
    rates, limit = speed["rates"], speed["ceiling"]
    rate, share_text, target_text, ratio_text = median(rates), "", "", ""
    for ceiling in select(records, "ceiling", name=limit):
        share = rate * speed["cost_per_token"] / median(ceiling["rates"])
        share_text = f"{share:.1%} of {limit}"
        if (speed["kernels"], speed["weights"]) == ("tuned", "BF16"):
            target_text = f"{TARGETS[limit]:.0%}: {'met' if share >= TARGETS[limit] else 'missed'}"
    if peers := select(records, "peer", load=speed["load"], weights=speed["weights"]):
        peer = max(peers, key=lambda it: median(it["rates"]))
        peer_rate = median(peer["rates"])
        ratio_text = f"{rate / peer_rate:.2f} x {peer_rate:,.0f} ({peer['method']})"
    return [
        f"{speed['weights']}, {speed['kernels']}",
        speed["load"],
        f"{rate:,.0f}",
        f"{(max(rates) - min(rates)) / rate:.1%}",
        share_text,
        target_text,
        ratio_text,
    ]


def prompt_load(tokens: int) -> str:
    return f"prompt of {tokens}"


def streams_load(count: int) -> str:
    return f"{count} stream{'s' * (count > 1)}"
