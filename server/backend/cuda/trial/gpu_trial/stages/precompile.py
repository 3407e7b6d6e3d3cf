"""Compiles the suite's kernels on every core at once, so that its tests find them in the cache."""

from .. import programs
from ..context import HOME, Context, NotRun
from ..journal import objects_in


def fill_cache(context: Context) -> None:
    cards = context.recall("card")
    if not cards:
        raise NotRun("the card is unknown")
    finished = programs.run(
        context,
        programs.test("precompile::every_listed_program"),
        PROGRAMS=HOME / "programs",
        CAPABILITY=cards[0]["capability"],
    )
    context.note(f"{objects_in(finished.require())[0]['programs']} programs")
