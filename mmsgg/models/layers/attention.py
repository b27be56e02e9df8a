"""Pre-norm transformer layers whose attention weights can be read."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def attend(
    query: Tensor, key: Tensor, value: Tensor, hidden: Tensor | None = None, dropout: float = 0.0
) -> Tensor:
    """Attends, and returns [B, H, Q, D], from queries [B, H, Q, D'], keys [B, H, K, D'] and
    values [B, H, K, D].

    `hidden` broadcasts to [B, H, Q, K], and is true where a query may not see a key.
    """
    if query.is_cpu and query.requires_grad and torch.is_autocast_enabled("cpu"):
        # On a CPU in bf16, the fused kernel's backward pass is two to eight times slower.
        logits = query * query.shape[-1] ** -0.5 @ key.mT
        if hidden is not None:
            logits = logits + logits.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return F.dropout(logits.softmax(-1), dropout) @ value
    # The CPU kernel needs values as wide as keys, and DAB-DETR's are half as wide.
    width, seen = value.shape[-1], None if hidden is None else ~hidden
    if width == query.shape[-1]:
        return F.scaled_dot_product_attention(query, key, value, seen, dropout)
    value = F.pad(value, (0, query.shape[-1] - width))
    return F.scaled_dot_product_attention(query, key, value, seen, dropout)[..., :width]


class Attention(nn.Module):
    """Multi-head attention through the fused kernel, with its weights available on request."""

    def __init__(self, embed_dims: int, num_heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.num_heads, self.dropout = num_heads, dropout
        self.query, self.value, self.output = (nn.Linear(embed_dims, embed_dims) for _ in range(3))
        self.key = nn.Linear(embed_dims, embed_dims, bias=False)  # A softmax cancels a bias.
        for layer in self.query, self.key, self.value:
            nn.init.xavier_uniform_(layer.weight)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None = None
    ) -> Tensor:
        """[B, Q, D] queries over [B, K, D] keys and values, without those in `padding` [B, K]."""
        attended = attend(
            self.split(self.query(query)),
            self.split(self.key(key)),
            self.split(self.value(value)),
            None if padding is None else padding[:, None, None],
            self.dropout * self.training,
        )
        return self.join(attended)

    def logits(self, query: Tensor, key: Tensor) -> Tensor:
        """The attention logits [B, heads, Q, K]."""
        query = self.split(self.query(query))
        return query * query.shape[-1] ** -0.5 @ self.split(self.key(key)).mT

    def weights(self, query: Tensor, key: Tensor, padding: Tensor | None = None) -> Tensor:
        """The weights [B, heads, Q, K] that `forward` gives to the values."""
        logits = self.logits(query, key)
        if padding is not None:
            logits = logits.masked_fill(padding[:, None, None], -torch.inf)
        return logits.softmax(-1)

    def split(self, tokens: Tensor) -> Tensor:
        """Splits tokens [B, K, D] into heads: [B, heads, K, D / heads]."""
        return tokens.unflatten(-1, (self.num_heads, -1)).transpose(1, 2)

    def join(self, attended: Tensor) -> Tensor:
        """Joins the heads' results [B, heads, Q, D / heads] into the output [B, Q, D]."""
        return self.output(attended.transpose(1, 2).flatten(2))


class TransformerLayer(nn.Module):
    """A pre-norm encoder layer. A decoder layer puts its cross-attention between the two steps.

    `dropout` acts on each step's output, and `inner_dropout` on the attention weights and on the
    feed-forward network's hidden layer.
    """

    def __init__(
        self,
        embed_dims: int,
        num_heads: int,
        feedforward_dims: int,
        dropout: float,
        inner_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.self_norm = nn.LayerNorm(embed_dims)
        self.self_attention = Attention(embed_dims, num_heads, inner_dropout)
        self.feedforward = nn.Sequential(
            nn.LayerNorm(embed_dims),
            nn.Linear(embed_dims, feedforward_dims),
            nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(inner_dropout)),
            nn.Linear(feedforward_dims, embed_dims),
        )
        self.dropout = nn.Dropout(dropout)

    def attend_to_self(
        self, tokens: Tensor, position: Tensor, padding: Tensor | None = None
    ) -> Tensor:
        """The self-attention step, on tokens [B, K, D]."""
        normed = self.self_norm(tokens)
        placed = normed + position
        return tokens + self.dropout(self.self_attention(placed, placed, normed, padding))

    def feed_forward(self, tokens: Tensor) -> Tensor:
        """The feed-forward step, on tokens [B, K, D]."""
        return tokens + self.dropout(self.feedforward(tokens))
