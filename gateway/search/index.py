"""A BM25 index of what one group may call. Every statistic comes from those tools alone."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from rank_bm25 import BM25Okapi  # type: ignore[import-untyped]

from gateway.catalog.server_tools import AllowedTools, ExposedTool
from gateway.catalog.tool import Tool
from gateway.search.query import Query
from gateway.search.tokenizer import terms

Scores = NDArray[np.float64]
# Unit vectors as float32 bytes: the query's, and one for each of an index's tools, in order.
Vectors = tuple[bytes, Sequence[bytes]]

_NAME_WEIGHT = 3
_MAX_FIELD_LENGTH = 4000
_KEYWORD_WEIGHT = 0.25
# A tool that has no word in common with the query needs this cosine to count as a match.
_MIN_SIMILARITY = 0.15
_MIN_SCORE = 1e-6

_documents: WeakKeyDictionary[Tool, list[str]] = WeakKeyDictionary()


class Hit(NamedTuple):
    """A matching tool and its score."""

    exposed: ExposedTool
    score: float


class _Bm25(BM25Okapi):  # type: ignore[misc]
    def _calc_idf(self, nd: dict[str, int]) -> None:
        """Lucene's IDF. The stock one is zero or less for a word that half of the tools have."""
        self.idf = {term: math.log1p((self.corpus_size - n + 0.5) / (n + 0.5)) for term, n in nd.items()}
        self.doc_len: NDArray[np.int64] = np.array(self.doc_len)  # else converted for every term scored


class Index:
    """A search index of one group's tools. Building and searching block, and may run in any thread."""

    def __init__(self, allowed_tools: Sequence[AllowedTools]) -> None:
        self._exposed = [exposed for allowed in allowed_tools for exposed in allowed.for_model]
        self.tools = [exposed.tool for exposed in self._exposed]
        documents = [_document(tool) for tool in self.tools]
        self._bm25 = _Bm25(documents) if documents else None
        self._postings: dict[str, list[int]] = defaultdict(list)
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._term_scores: dict[str, tuple[NDArray[np.intp], Scores]] = {}
        for position, (exposed, document) in enumerate(zip(self._exposed, documents, strict=True)):
            for term in set(document):
                self._postings[term].append(position)
            for name in {name.casefold() for name in _names(exposed)}:
                self._by_name[name].append(position)

    def search(self, query: Query, vectors: Vectors | None = None) -> list[Hit]:
        """Best first. Equal scores keep the order of the list."""
        scores = self._keyword_scores(query.text)
        if vectors and self.tools:
            scores = _blend(scores, *vectors)
        self._boost_exact_names(scores, query.text.strip("`'\""))
        matches = np.flatnonzero(scores)
        best = matches[np.argsort(-scores[matches], kind="stable")[: min(query.limit, len(matches))]]
        return [Hit(self._exposed[at], max(round(float(scores[at]), 6), _MIN_SCORE)) for at in best]

    def _keyword_scores(self, text: str) -> Scores:
        scores = np.zeros(len(self.tools))
        for term in dict.fromkeys(terms(text)):
            if self._bm25 and (postings := self._postings.get(term)):
                if term not in self._term_scores:
                    scored = self._bm25.get_batch_scores([term], postings)
                    self._term_scores[term] = np.array(postings), np.array(scored)
                positions, values = self._term_scores[term]
                scores[positions] += values
        return scores

    def _boost_exact_names(self, scores: Scores, name: str) -> None:
        """The listed name comes first, then other spellings of it, then those that differ in case."""
        step = scores.max(initial=0) + 1
        for position in self._by_name.get(name.casefold(), ()):
            exposed = self._exposed[position]
            scores[position] += step * (1 + (name in _names(exposed)) + (name == exposed.name))


def _names(exposed: ExposedTool) -> tuple[str, ...]:
    return exposed.name, exposed.tool.dotted, exposed.tool.name


def _document(tool: Tool) -> list[str]:
    if (document := _documents.get(tool)) is None:
        definition = tool.definition
        title = definition.get("title") or definition.get("annotations", {}).get("title", "")
        arguments = " ".join(definition["inputSchema"].get("properties", ()))
        fields = tool.server, title, definition.get("description", ""), arguments
        rest = " ".join(field[:_MAX_FIELD_LENGTH] for field in fields)
        document = _documents[tool] = terms(tool.name) * _NAME_WEIGHT + terms(rest)
    return document


def _blend(keywords: Scores, query_vector: bytes, tool_vectors: Sequence[bytes]) -> Scores:
    """Each side is scaled to the range it has for this query, as models differ in their range of cosines."""
    query = np.frombuffer(query_vector, "<f4")
    cosines = np.array([np.frombuffer(tool, "<f4").dot(query) for tool in tool_vectors], np.float64)
    similarity = (cosines - cosines.min()) / spread if (spread := np.ptp(cosines)) else np.ones_like(cosines)
    blended = _KEYWORD_WEIGHT * keywords / (keywords.max() or 1) + (1 - _KEYWORD_WEIGHT) * similarity
    return np.where((keywords > 0) | (cosines >= _MIN_SIMILARITY), np.maximum(blended, _MIN_SCORE), 0)
