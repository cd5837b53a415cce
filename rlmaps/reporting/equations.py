"""A model's description, with its equations as MathML, which browsers and Word typeset."""

import re
from collections.abc import Iterator

from markupsafe import Markup, escape

from rlmaps.core.model import Model
from rlmaps.problem.describe import docs_of

SYMBOLS = {
    "learning_rate": "α",
    "gain_rate": "α₊",
    "loss_rate": "α₋",
    "inverse_temperature": "β",
    "forgetting_rate": "φ",
    "lapse": "ε",
    "stickiness": "κ",
}
_SIGNS = {"*": "·", "-": "−", "**": "^", "<=": "≤", ">=": "≥", "'": "′"}
_TARGET = r"(\b\w+(?:\([^()]*\))?)"
_TOKEN = re.compile(r"\d+\.?\d*|\w+|\*\*|[<>]=|\S")


def described(model: Model) -> Iterator[Markup]:
    """Paragraphs of prose, and equations."""
    for paragraph in (x for doc in docs_of(model) for x in doc.split("\n\n")):
        lines = paragraph.splitlines()
        if all(re.match(r"\S+(?: \S+){0,2} ([-+*]?=|∝) .*[^.]$", x) for x in lines):
            yield from map(_equation, lines)
        else:
            yield Markup("<p>{}</p>").format(" ".join(lines))


def _equation(line: str) -> Markup:
    line = re.sub(_TARGET + r" \*= ([^,]+)", r"\1 ← \1 * (\2)", line)
    tokens, pieces = _TOKEN.findall(re.sub(_TARGET + r" \+= ", r"\1 ← \1 + ", line)), []
    for before, token in zip(["", *tokens], tokens, strict=False):
        is_word = token[0].isalpha()
        if token[0].isalnum() and (before[:1].isalnum() or before == ")"):
            pieces.append('<mspace width="0.35em"/>')
        kind = "mi" if is_word else "mn" if token[0].isdigit() else "mo"
        text = SYMBOLS.get(token) or _SIGNS.get(token) or token
        fixed = ' stretchy="false"' * (token in "()[]|")
        pieces.append(f"<{kind}{fixed}>{escape(text)}</{kind}>")
    return Markup(f'<div class="scroll"><math display="block">{"".join(pieces)}</math></div>')
