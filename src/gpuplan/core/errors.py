"""The one error that bad input raises."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used. Each of `problems` says where it is and how to mend it."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class ClusterError(InputError):
    """No file or key is at fault, so none is named."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` before the problems raised inside."""
    try:
        yield
    except ClusterError:
        raise
    except InputError as error:
        raise InputError(*(f"{place}: {problem}" for problem in error.problems)) from None


class Problems:
    """Gathers problems, so that the user hears of them all at once."""

    def __init__(self) -> None:
        self._found: list[str] = []

    @contextmanager
    def at(self, place: str | None = None) -> Iterator[None]:
        try:
            with located(place) if place else nullcontext():
                yield
        except ClusterError:
            raise
        except InputError as error:
            self._found.extend(error.problems)

    def raise_any(self) -> None:
        if self._found:
            raise InputError(*dict.fromkeys(self._found))


def suggest(name: str, known: Iterable[str]) -> str:
    """The nearest known name as a question, or else the choices."""
    spelling = {choice.casefold(): choice for choice in known}
    nearest = get_close_matches(name.casefold(), spelling, n=1, cutoff=0.55)
    if nearest:
        return f"did you mean '{spelling[nearest[0]]}'?"
    return f"use one of: {', '.join(spelling.values())}"


def one_of(value: object, choices: Collection[str]) -> str:
    name = str(value).strip().lower().replace("-", "_").replace(" ", "_")
    if name not in choices:
        raise InputError(f"{shown(value)} is not known; {suggest(name, choices)}")
    return name


def shown(value: object) -> str:
    """A user's value, quoted and short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")
