"""CLIP's transformer, for images, under the weight names of `transformers`."""

from torch import Tensor, nn

from mmsgg.inference.words.text import HEAD_DIMS, QUICK_GELU
from mmsgg.models.layers.attention import attend


class ClipEncoder(nn.Module):
    """Pre-norm layers over tokens [B, K, D]."""

    def __init__(self, embed_dims: int, num_layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(embed_dims) for _ in range(num_layers))

    def forward(self, tokens: Tensor) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens)
        return tokens


class _Layer(nn.Module):
    def __init__(self, dims: int) -> None:
        super().__init__()
        self.layer_norm1, self.layer_norm2 = nn.LayerNorm(dims), nn.LayerNorm(dims)
        projections = "q_proj", "k_proj", "v_proj", "out_proj"
        self.self_attn = nn.ModuleDict({name: nn.Linear(dims, dims) for name in projections})
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(dims, 4 * dims), "fc2": nn.Linear(4 * dims, dims)}
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.layer_norm1(tokens)
        query, key, value = (
            self.self_attn[name](normed).unflatten(-1, (-1, HEAD_DIMS)).transpose(1, 2)
            for name in ("q_proj", "k_proj", "v_proj")
        )
        attended = attend(query, key, value, None).transpose(1, 2).flatten(2)
        tokens = tokens + self.self_attn["out_proj"](attended)
        wide = self.mlp["fc1"](self.layer_norm2(tokens))
        return tokens + self.mlp["fc2"](wide * (QUICK_GELU * wide).sigmoid_())
