"""Questions about conditions on sizes. A size always has a value, so the answer is known."""

__all__ = ["guard_or_false", "guard_or_true", "statically_known_true"]

guard_or_false = guard_or_true = statically_known_true = bool
