"""Text to features."""

import unicodedata
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from nearfit.encoding.cache import FeatureCache
from nearfit.encoding.media import MediaEncoder, items_of
from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, spans

_BUCKETS = 1 << 21
_TOKENS_PER_BATCH = 2048
_TEXTS_AT_ONCE = 1 << 16


def _hashed(texts: list[str], **options: Any) -> Any:
    return HashingVectorizer(n_features=_BUCKETS, alternate_sign=False, norm=None, **options).transform(texts)


def _term_counts(texts: list[str]) -> Any:
    """Words, then runs of 2 to 5 characters within words. Each distinct word is cut up only once."""
    numbers: dict[str, int] = {}
    words = [[numbers.setdefault(word, len(numbers)) for word in text.lower().split()] for text in texts]
    columns, starts = (
        np.fromiter((number for own in words for number in own), np.int64),
        np.cumsum([0, *map(len, words)]),
    )
    uses = sparse.csr_array((np.ones(len(columns)), columns, starts), (len(texts), len(numbers) + 1))
    pieces = uses @ _hashed([*numbers, ""], analyzer="char_wb", ngram_range=(2, 5))
    return sparse.hstack([_hashed(texts, ngram_range=(1, 2), token_pattern=r"\w+"), pieces], format="csr")


class TextEncoder(MediaEncoder):
    """Texts to unit vectors, for cosine distance. A missing text counts as empty.

    By default, sparse TF-IDF of words, word pairs and character runs. `encoder` may instead be "pretrained"
    for all-MiniLM-L6-v2, a hub name or a local folder; those need the `embed` extra.
    """

    kind, built_in = "text", "TF-IDF of words and character runs"

    def extract(self, X: Any) -> Any:
        texts = [unicodedata.normalize("NFC", item) if isinstance(item, str) else "" for item in items_of(X)]
        if not texts:
            raise ValueError("There are no texts to encode.")
        if self.encoder is not None:
            return self._embed(texts)
        counts = sparse.csr_array(
            sparse.vstack([_term_counts(texts[some]) for some in spans(len(texts), _TEXTS_AT_ONCE)])
        )
        counts.data = 1 + np.log(counts.data)
        return counts

    def _embed(self, texts: list[str]) -> Array:
        network = self._network()
        with FeatureCache(f"{self.encoder_} {self.revision_}") as cache:
            keys = {text: cache.key(text.encode(errors="replace")) for text in texts}
            features = {text: cache.get(key) for text, key in keys.items()}
            unknown = [text for text, known in features.items() if known is None]
            with progress.task("Encoding text", len(unknown)) as advance:
                for some in spans(len(unknown), _TEXTS_AT_ONCE):
                    # Longest first and batched by length, so that little is padding.
                    waiting = sorted(
                        zip(network.tokens(unknown[some]), unknown[some], strict=True), key=lambda pair: len(pair[0])
                    )
                    while waiting:
                        size = max(1, _TOKENS_PER_BATCH // max(1, len(waiting[-1][0])))
                        tokens, batch = zip(*waiting[-size:], strict=True)
                        del waiting[-size:]
                        embedded = network.embed_tokens(list(tokens))
                        features.update(zip(batch, embedded, strict=True))
                        cache.put([keys[text] for text in batch], embedded)
                        advance(len(batch))
        return np.array([features[text] for text in texts], np.float32)

    def learn(self, extracted: Any) -> Self:
        if self.encoder is None:
            counts = np.bincount(extracted.indices, minlength=1)
            self.terms_ = np.flatnonzero(counts) if counts.any() else np.zeros(1, np.int64)
            self.idf_ = 1 + np.log((1 + extracted.shape[0]) / (1 + counts[self.terms_]))
        return super().learn(extracted)

    def finish(self, extracted: Any) -> Any:
        if self.encoder is not None:
            return extracted
        weighted = extracted[:, self.terms_] * self.idf_
        # Words and character runs get equal say, though there are many more of the second.
        words = int(np.searchsorted(self.terms_, _BUCKETS))
        halves = [
            normalize(half) for half in (weighted.tocsr()[:, :words], weighted.tocsr()[:, words:]) if half.shape[1]
        ]
        return normalize(sparse.hstack(halves, format="csr"))
