"""Compiles the suite's kernels on every core at once, so that its tests find them in the cache."""

from .. import programs
from ..context import HOME, Context, NotRun
from ..journal import objects_in


def fill_cache(context: Context) -> None:
    cards = context.recall("card")
    if not cards:
        raise NotRun("the card is unknown")
    capability = cards[0]["capability"]
    # Some kernels depend on the card's shared memory. Most of another card's list still serves.
    nearest = min((HOME / "programs").iterdir(), key=lambda it: abs(int(it.name) - capability))
    command = programs.test("precompile::every_listed_program")
    finished = programs.run(context, command, PROGRAMS=nearest, CAPABILITY=capability)
    context.note(f"{objects_in(finished.require())[0]['programs']} programs")
