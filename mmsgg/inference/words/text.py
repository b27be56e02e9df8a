"""OWL-ViT's text encoder in NumPy, so that every backend embeds class names with the same code."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any, cast

import numpy as np
from safetensors import safe_open
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers
from tokenizers.models import BPE

from mmsgg import hub

TEXT = "owlvit.text_model."
START, END = "<|startoftext|>", "<|endoftext|>"
CLIP_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
HEAD_DIMS = 64
QUICK_GELU = 1.702
BATCH = 512


@lru_cache(maxsize=8)
def embed(texts: tuple[str, ...], repo: str = hub.OWL_VIT) -> np.ndarray:
    """Unit vectors [len(texts), D]. A pinned model embeds each text once, and keeps it on disk."""
    if repo not in hub.PINNED:
        return _encode(texts, repo)
    path = hub.cache_folder() / f"texts-{hub.PINNED[repo][0][:12]}.sqlite"
    found: dict[str, bytes] = {}
    # A cache that is missing, read-only or damaged costs only time.
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as cache:
        for text in texts:
            found.update(cache.execute("SELECT * FROM texts WHERE text = ?", (text,)))
    if new := sorted(set(texts) - found.keys()):
        rows = {text: row.tobytes() for text, row in zip(new, _encode(new, repo), strict=True)}
        found |= rows
        with suppress(sqlite3.Error, OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path)) as cache, cache:
                cache.execute("CREATE TABLE IF NOT EXISTS texts (text PRIMARY KEY, vector)")
                cache.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", rows.items())
    return np.stack([np.frombuffer(found[text], np.float32) for text in texts])


def tokenize(repo: str, texts: Sequence[str]) -> list[list[int]]:
    """Each text's tokens, between the start and the end mark."""
    files = (_file(repo, name) for name in ("vocab.json", "merges.txt"))
    tokenizer = Tokenizer(BPE.from_file(*files, end_of_word_suffix="</w>", unk_token=END))
    steps = [normalizers.NFC(), normalizers.Replace("_", " "), normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence(steps)
    words = pre_tokenizers.Split(Regex(CLIP_WORDS), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    start, end = (cast(int, tokenizer.token_to_id(mark)) for mark in (START, END))
    return [[start, *tokenizer.encode(text).ids, end] for text in texts]


def _file(repo: str, name: str) -> str:
    return str(hub.hub_file(repo, name, hub.COPY_THE_CACHE))


def _encode(texts: Sequence[str], repo: str) -> np.ndarray:
    """A text is cut to the encoder's 16 tokens. Weights are read as needed, to save memory."""
    with safe_open(_file(repo, hub.WEIGHTS), "np") as file:
        positions = file.get_tensor(f"{TEXT}embeddings.position_embedding.weight")
        table = file.get_slice(f"{TEXT}embeddings.token_embedding.weight")
        projection = file.get_tensor("owlvit.text_projection.weight")
        rows = [[*ids[:-1][: len(positions) - 1], ids[-1]] for ids in tokenize(repo, texts)]
        lengths = np.array([len(row) for row in rows])
        vectors = np.empty((len(rows), len(projection)), np.float32)
        # Texts of one length run together, so nothing is padded.
        for length in np.unique(lengths):
            same = np.flatnonzero(lengths == length)
            for batch in np.split(same, range(BATCH, len(same), BATCH)):
                tokens = np.array([[table[i : i + 1][0] for i in rows[row]] for row in batch])
                vectors[batch] = _last_token(file, tokens + positions[:length]) @ projection.T
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _last_token(file: Any, tokens: np.ndarray) -> np.ndarray:
    """Runs CLIP's causal transformer on tokens [B, K, D], and returns the last of each, [B, D]."""
    batch, length, dims = tokens.shape
    tokens = tokens.reshape(-1, dims)
    later = np.triu(np.full((length, length), -np.inf, np.float32), 1)

    def linear(name: str, values: np.ndarray) -> np.ndarray:
        return values @ file.get_tensor(f"{name}.weight").T + file.get_tensor(f"{name}.bias")

    def norm(name: str, values: np.ndarray) -> np.ndarray:
        values = (values - values.mean(1, keepdims=True)) / (values.var(1)[:, None] + 1e-5) ** 0.5
        return values * file.get_tensor(f"{name}.weight") + file.get_tensor(f"{name}.bias")

    names = file.keys()
    for index in range(sum(n.startswith(TEXT) and n.endswith("fc1.bias") for n in names)):
        layer = f"{TEXT}encoder.layers.{index}"
        normed = norm(f"{layer}.layer_norm1", tokens)
        query, key, value = (
            linear(f"{layer}.self_attn.{part}_proj", normed)
            .reshape(batch, length, -1, HEAD_DIMS)
            .swapaxes(1, 2)
            for part in "qkv"
        )
        logits = query @ key.swapaxes(2, 3) / HEAD_DIMS**0.5 + later
        weights = np.exp(logits - logits.max(3, keepdims=True))
        attended = (weights / weights.sum(3, keepdims=True) @ value).swapaxes(1, 2)
        tokens = tokens + linear(f"{layer}.self_attn.out_proj", attended.reshape(-1, dims))
        wide = linear(f"{layer}.mlp.fc1", norm(f"{layer}.layer_norm2", tokens))
        wide *= (1 + np.tanh(QUICK_GELU / 2 * wide)) / 2  # A sigmoid that cannot overflow.
        tokens = tokens + linear(f"{layer}.mlp.fc2", wide)
    return norm(f"{TEXT}final_layer_norm", tokens[length - 1 :: length])
