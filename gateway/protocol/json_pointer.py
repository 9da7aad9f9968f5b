"""JSON Pointers (RFC 6901), as the fragment of a `$ref` writes them."""

from urllib.parse import unquote


def split_fragment(reference: str) -> list[str]:
    """The unescaped parts between the slashes of a reference's fragment. The first is empty if it is a pointer."""
    fragment = unquote(reference.partition("#")[2])
    return [part.replace("~1", "/").replace("~0", "~") for part in fragment.split("/")]


def pointer_steps(reference: str) -> list[str] | None:
    """The path that a reference names, if it is a JSON Pointer into its own document."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    return split_fragment(reference)[1:]
