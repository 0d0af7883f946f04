"""Text for messages and reports."""


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or regular plural of `noun`, such as "1,200 samples"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
