"""A bar chart as SVG."""

from collections.abc import Mapping
from html import escape

_WIDTH, _LABELS, _LONGEST, _ROW = 680, 250, 370, 26


def bars(title: str, values: Mapping[str, float], highlight: str) -> str:
    """The bars whose label starts with `highlight` stand out."""
    height = _ROW * (len(values) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" role="img" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="12" y="22" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (label, value) in enumerate(sorted(values.items(), key=lambda item: -item[1])):
        top, length = 40 + row * _ROW, _LONGEST * value / max(values.values())
        colour = "#0969da" if label.startswith(highlight) else "#afb8c1"
        parts += [
            f'<text x="{_LABELS - 8}" y="{top + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{length:.0f}" height="19" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 6:.0f}" y="{top + 14}">{value:,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
