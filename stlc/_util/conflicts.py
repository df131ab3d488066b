"""A minimal conflict among some requirements: QuickXplain (Junker, AAAI 2004)."""

from collections.abc import Callable


def minimal_conflict[T](
    consistent: Callable[[tuple[T, ...]], bool], suspects: tuple[T, ...], kept: tuple[T, ...] = ()
) -> tuple[T, ...]:
    """A part of `suspects` that fails with `kept`, and has none to spare. Earlier suspects are preferred."""
    if len(suspects) == 1:
        return suspects
    middle = len(suspects) // 2
    left, right = suspects[:middle], suspects[middle:]
    from_right = minimal_conflict(consistent, right, kept + left) if consistent(kept + left) else ()
    from_left = minimal_conflict(consistent, left, kept + from_right) if consistent(kept + from_right) else ()
    return from_left + from_right
