"""The paper's encoder E: a Transformer encoder over the single pooled token."""

from torch import Tensor, nn

from rual_core.layers import Dropout


class OneTokenLayer(nn.Module):
    """`nn.TransformerEncoderLayer` on a sequence of length one.

    The attention weight of a single token is always 1, so the query and key are omitted.
    Only the attention dropout remains, and it drops entire heads.
    """

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = Dropout(dropout)
        self.value, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        # Zero-initialized residual branches keep dropout noise from dominating the token.
        for parameter in *self.output.parameters(), *self.contract.parameters():
            nn.init.zeros_(parameter)

    def forward(self, token: Tensor) -> Tensor:
        """Map (tokens, width) to the same shape. Each row is a separate sequence."""
        attention = self.dropout(token.new_ones(len(token), self.heads, 1))
        heads = attention * self.value(token).unflatten(1, (self.heads, -1))
        token = self.first_norm(token + self.dropout(self.output(heads.flatten(1))))
        hidden = self.dropout(self.expand(token).relu())
        return self.second_norm(token + self.dropout(self.contract(hidden)))
