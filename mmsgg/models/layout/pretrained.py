"""Loads a `transformers` OWL-ViT checkpoint, and embeds the class names with its text encoder."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers
from tokenizers.models import BPE
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.hub import hub_file
from mmsgg.models.layout.clip import ClipEncoder
from mmsgg.models.pretrained.hub import hub_weights
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import TASK_UTILS

VISION, TEXT = "owlvit.vision_model.", "owlvit.text_model."
START, END = "<|startoftext|>", "<|endoftext|>"
CLIP_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


@TASK_UTILS.register_module()
class HubOwlViT:
    """A trained OWL-ViT, for the `OwlViT` detector.

    Args:
        descriptions: plain English for any classes whose names are not, as {"SKU-7": "red mug"}.
    """

    def __init__(self, repo: str, descriptions: Mapping[str, str] | None = None) -> None:
        self.repo = repo
        self.descriptions = dict(descriptions or {})

    def load_into(self, model: Any) -> None:
        if model.vocabulary is None:
            raise InputError(f"{self.repo} finds classes by name: call set_vocabulary")
        if unknown := self.descriptions.keys() - set(model.vocabulary.entities):
            raise InputError(
                f"model.pretrained.descriptions: the data has no class {min(unknown)!r}"
            )
        weights = hub_weights(self.repo)
        texts = [self.descriptions.get(name, name) for name in model.vocabulary.entities]
        names = embed(weights, tokenize(self.repo, texts))
        load_strictly(model.detector.encoder, picture_part(weights) | {"names": names}, self.repo)


def picture_part(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights of `OwlEncoder`, but for its names."""
    renamed = {re.sub(rf"^{VISION}(embeddings\.)?", "", k): v for k, v in weights.items()}
    return {k: v for k, v in renamed.items() if not k.startswith(("owlvit.", "position_ids"))}


def tokenize(repo: str, texts: Sequence[str]) -> list[list[int]]:
    """Each text's tokens, between the start and the end mark."""
    files = (str(hub_file(repo, name)) for name in ("vocab.json", "merges.txt"))
    tokenizer = Tokenizer(BPE.from_file(*files, end_of_word_suffix="</w>", unk_token=END))
    steps = [normalizers.NFC(), normalizers.Replace("_", " "), normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence(steps)
    words = pre_tokenizers.Split(Regex(CLIP_WORDS), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    ids = tokenizer.get_vocab()
    return [[ids[START], *tokenizer.encode(text).ids, ids[END]] for text in texts]


@torch.no_grad()
def embed(weights: Mapping[str, Tensor], texts: list[list[int]]) -> Tensor:
    """[C, text_dims] unit vectors. A text is cut to the encoder's 16 tokens."""
    own = {k.removeprefix(TEXT): v for k, v in weights.items() if k.startswith(TEXT)}
    positions = own["embeddings.position_embedding.weight"]
    layers = {k.removeprefix("encoder."): v for k, v in own.items() if k.startswith("encoder.")}
    with torch.device("meta"):
        encoder = ClipEncoder(positions.shape[1], len({name.split(".")[1] for name in layers}))
    encoder.load_state_dict(layers, assign=True)

    rows = [torch.tensor([*ids[:-1][: len(positions) - 1], ids[-1]]) for ids in texts]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    length = ids.shape[1]
    tokens = own["embeddings.token_embedding.weight"][ids] + positions[:length]
    # No token sees a later one, so padding changes nothing.
    tokens = encoder(tokens, torch.ones(length, length, dtype=torch.bool).triu(1))
    ends = tokens[range(len(rows)), [len(row) - 1 for row in rows]]
    norm = own["final_layer_norm.weight"], own["final_layer_norm.bias"]
    ends = F.layer_norm(ends, ends.shape[1:], *norm)
    return F.normalize(F.linear(ends, weights["owlvit.text_projection.weight"]))
