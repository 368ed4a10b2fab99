"""Text to features."""

import re
import unicodedata
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.utils._set_output import _get_output_config

from nearfit.encoding.checkpoint import Checkpoint
from nearfit.encoding.media import MediaEncoder, column_items
from nearfit.encoding.recipes import TextRecipe
from nearfit.encoding.text_network import TextNetwork, choose_text_recipe, load_text_network
from nearfit.runtime import progress
from nearfit.runtime.arrays import Floats, Ints, Matrix, Sparse, UserData, spans
from nearfit.runtime.stored import MayBeAbsent, Shape

# Words and word pairs are hashed into this many columns, and character runs into as many more.
_N_BUCKETS = 1 << 21
_CHARACTERS_COUNTED_AT_ONCE = 1 << 23
_LONG_TEXT_CHARACTERS = 300
_STEM_LETTERS = 5
_LONGEST_WORD = 24
_WORD = r"\w+"
# Thai, Lao, Myanmar and Khmer, and Japanese and Chinese, put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
MAX_FRAME_CELLS = 250_000_000


class TextEncoder(MediaEncoder):
    """Turn texts into unit vectors, for cosine distance or a linear model.

    The built-in features are sparse TF-IDF of words, word pairs and runs of 2 to 5 characters, and need no download.
    If the training texts average over 300 characters, each word's first five letters replace the runs, which would
    cost ten times as much and say little more. Text without spaces is still cut into pairs and triples.
    A pretrained network follows the pooling, length, prompt and dense layers that it declares for
    sentence-transformers, and its vectors are cached on disk. A missing text counts as empty, and a number as its
    digits.

    Parameters
    ----------
    encoder : str, path or None, default=None
        None for the built-in features; "pretrained" for sentence-transformers/all-MiniLM-L6-v2; or the name of a model
        on the Hugging Face hub, or a local folder. All but None need the ``embed`` extra.

    Attributes
    ----------
    encoder_ : str or None
        The network's hub name or full path. None for the built-in features.
    revision_ : str or None
        The hub's commit, or a digest of the folder. `transform` refuses any other.
    recipe_ : TextRecipe or None
        The network's pooling, length, prefix and later layers, as they were at fitting.
    terms_ : ndarray of shape (n_features_out,) or None
        The hashes of the terms seen in fitting, in the order of the features. None with a network.
    idf_ : ndarray of shape (n_features_out,) or None
        Each term's inverse document frequency. None with a network.
    n_samples_fit_ : int
        The number of texts seen in fitting.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from nearfit import KNeighborsClassifier, TextEncoder
    >>> texts = ["my card was declined", "I lost my card", "where is my parcel", "the parcel came late"]
    >>> model = make_pipeline(TextEncoder(), KNeighborsClassifier(1, metric="cosine"))
    >>> model.fit(texts, ["bank", "bank", "post", "post"]).predict(["two late parcels"]).tolist()
    ['post']
    """

    kind: ClassVar[str] = "text"
    built_in: ClassVar[str] = "TF-IDF of words and character runs"

    recipe_: TextRecipe | None
    terms_: Annotated[Ints, Shape("n_terms")] | None
    idf_: Annotated[Floats, Shape("n_terms")] | None
    _is_long: Annotated[bool, MayBeAbsent] = False  # fixed by the first `extract`, as the recipe is

    @property
    def description(self) -> str:
        """The features in a few words: the built-in method, or the network and its revision."""
        return "TF-IDF of words and their stems" if self._is_long and self.encoder_ is None else super().description

    def extract(self, X: UserData) -> Matrix:
        """The slow step of encoding: a network's vectors, or 1 + log(count) for each hashed term of each text."""
        texts = [_as_text(item, row) for row, item in enumerate(column_items(X))]
        mean_length = sum(map(len, texts)) // len(texts)
        if "recipe_" not in vars(self):
            self._is_long = mean_length > _LONG_TEXT_CHARACTERS
        network = self._network()
        if network is not None:
            return self._embed(texts, network)
        count_terms = _counts_in_long_texts if self._is_long else _counts_in_short_texts
        parts = [
            count_terms(texts[span]) for span in spans(len(texts), _CHARACTERS_COUNTED_AT_ONCE // (mean_length + 1))
        ]
        counts = sparse.csr_array(sparse.vstack(parts))
        counts.sort_indices()
        counts.data = 1 + np.log(counts.data)
        return counts

    def learn(self, extracted: Matrix) -> Self:
        """Fit on some rows of what `extract` returned: find their terms, and how rare each is."""
        self.terms_ = None
        self.idf_ = None
        if not isinstance(extracted, np.ndarray):
            n_texts = extracted.shape[0]
            n_texts_with_term = np.bincount(extracted.indices, minlength=1)
            # If every text is empty, one column of zeros stands in.
            self.terms_ = np.flatnonzero(n_texts_with_term) if extracted.nnz else np.zeros(1, np.int64)
            self.idf_ = 1 + np.log((1 + n_texts) / (1 + n_texts_with_term[self.terms_]))
        return super().learn(extracted)

    def finish(self, extracted: Matrix) -> Matrix:
        """The unit vectors, (n_rows, n_features_out), of some rows of what `extract` returned."""
        if self.terms_ is None or self.idf_ is None or isinstance(extracted, np.ndarray):
            return extracted
        n_texts = extracted.shape[0]
        places = np.searchsorted(self.terms_, extracted.indices).clip(max=len(self.terms_) - 1)
        values = np.where(self.terms_[places] == extracted.indices, extracted.data * self.idf_[places], 0)
        texts = np.repeat(np.arange(n_texts), np.diff(extracted.indptr))
        # Words and character runs get equal say, though there are many more of the second.
        halves = 2 * texts + (extracted.indices >= _N_BUCKETS)
        values = _at_unit_length(_at_unit_length(values, halves), texts)
        features = sparse.csr_array(
            (values, places.astype(extracted.indices.dtype), extracted.indptr.copy()), (n_texts, len(self.terms_))
        )
        features.eliminate_zeros()
        return features

    def _choose_recipe(self, checkpoint: Checkpoint | None) -> TextRecipe | None:
        return None if checkpoint is None else choose_text_recipe(checkpoint)

    def _network(self) -> TextNetwork | None:
        checkpoint = self._checkpoint()
        return None if checkpoint is None else load_text_network(checkpoint, self.recipe_)

    def _embed(self, texts: list[str], network: TextNetwork) -> Floats:
        """Vectors of shape (n_texts, n_features). Each distinct text is encoded at most once."""
        with self._open_cache() as cache:
            vectors = {text: cache.get(text.encode()) for text in dict.fromkeys(texts)}
            uncached = [text for text, vector in vectors.items() if vector is None]
            with progress.task("Encoding text", len(uncached)) as advance:
                for batch, batch_vectors in network.embed_in_batches(uncached):
                    vectors.update(zip(batch, batch_vectors, strict=True))
                    cache.put([text.encode() for text in batch], batch_vectors)
                    advance(len(batch))
        return np.array([vectors[text] for text in texts], np.float32)

    def _count_features(self) -> int:
        if self.terms_ is not None:
            return len(self.terms_)
        return int(self.extract([""]).shape[1])

    def _for_output(self, features: Matrix) -> Matrix:
        wants_frame = _get_output_config("transform", self)["dense"] != "default"
        if isinstance(features, np.ndarray) or not wants_frame:
            return features
        n_texts, n_terms = features.shape
        if n_texts * n_terms > MAX_FRAME_CELLS:
            raise ValueError(
                f"A data frame of {n_texts:,} texts by {n_terms:,} terms would pass the limit of {MAX_FRAME_CELLS:,} "
                "cells. Call set_output(transform='default') on the TextEncoder to get a sparse array."
            )
        return features.toarray()

    def _check_state(self) -> None:
        super()._check_state()
        if (self.encoder_ is None) != (self.recipe_ is None):
            raise ValueError("a text encoder must have both a network and a recipe, or neither")
        has_no_terms = self.terms_ is None or self.idf_ is None or not len(self.terms_)
        if self.encoder_ is None and self.__sklearn_is_fitted__() and has_no_terms:
            raise ValueError("a text encoder has no terms")


def _at_unit_length(values: Floats, owners: Ints) -> Floats:
    """Scaled so that the squares of each owner's values add up to 1."""
    lengths = np.sqrt(np.bincount(owners, np.square(values)))
    scaled: Floats = values / np.where(lengths > 0, lengths, 1)[owners]
    return scaled


def _as_text(item: object, row: int) -> str:
    """An item as valid Unicode in one normal form, so that texts that look alike are alike."""
    if isinstance(item, str):
        if item.isascii():
            return item
        without_surrogates = item.encode(errors="replace").decode()
        return unicodedata.normalize("NFC", without_surrogates)
    if np.iterable(item):
        raise ValueError(f"Expected a text in row {row}, but got {type(item).__name__}.")
    # NaN and NaT differ from themselves, and comparing pandas' NA gives no boolean at all.
    equals_itself = item == item
    is_present = item is not None and isinstance(equals_itself, (bool, np.bool_)) and equals_itself
    return str(item) if is_present else ""


def _counts_in_short_texts(texts: list[str]) -> Sparse:
    """Counts of words and word pairs, then of character runs within words: (n_texts, 2 * _N_BUCKETS)."""
    word_counts = _hashed_counts(texts, ngram_range=(1, 2), token_pattern=_WORD)
    # Cutting a word into runs is slow, so each distinct word is cut up only once.
    uses, words = _word_uses([text.lower().split() for text in texts])
    runs_in_words = _hashed_counts(words, analyzer="char_wb", ngram_range=(2, 5))
    return sparse.hstack([word_counts, uses @ runs_in_words], format="csr")


def _pieces(word: str) -> list[str]:
    """A word's stem or, if it is really a run of many, its pairs and triples of characters."""
    if len(word) <= _LONGEST_WORD and not _UNSPACED.search(word):
        return [word[:_STEM_LETTERS]]
    return [word[start : start + size] for size in (2, 3) for start in range(max(1, len(word) - size + 1))]


def _counts_in_long_texts(texts: list[str]) -> Sparse:
    """The same with the words' pieces in place of their character runs."""
    word_counts = _hashed_counts(texts, ngram_range=(1, 2), token_pattern=_WORD)
    uses, words = _word_uses([re.findall(_WORD, text.lower()) for text in texts])
    return sparse.hstack([word_counts, uses @ _hashed_counts(words, analyzer=_pieces)], format="csr")


def _word_uses(texts: list[list[str]]) -> tuple[Sparse, list[str]]:
    """How often each text uses each distinct word, (n_texts, n_words), and those words."""
    column_of = {"": 0}  # The empty word keeps the list from ever being empty.
    columns: list[int] = []
    row_starts = [0]
    for text in texts:
        columns += [column_of.setdefault(word, len(column_of)) for word in text]
        row_starts.append(len(columns))
    ones = np.ones(len(columns))
    uses = sparse.csr_array((ones, np.array(columns, np.int64), row_starts), (len(texts), len(column_of)))
    return uses, list(column_of)


def _hashed_counts(texts: list[str], **options: object) -> Sparse:
    return HashingVectorizer(n_features=_N_BUCKETS, alternate_sign=False, norm=None, **options).transform(texts)
