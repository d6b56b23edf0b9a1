"""Builds the decoders that have a static KV cache: Llama 3.2 1B and Whisper tiny.

They are written for torch.compile, with merged projections and a cache that is written in place. They return only the
logits. In PyTorch's favour, attention's length is compiled in, so it reads only the positions present. An int4 row's
peer runs in bfloat16, the only type that PyTorch's int4 kernel takes on CUDA.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from runners.zoo import ZooRow
from runners.zoo.feeds import LLAMA_1B, WHISPER, CachedDecoder, NextToken, Prompt

_BLOCK = 32  # weights that share a scale
_INNER_TILES = 8  # the widest packing of PyTorch's int4 kernel
# That kernel reads its weights again for every 16 rows. With more rows than this, unpacking them first does less work.
_MOST_INT4_KERNEL_ROWS = 64


def has_cache(row: ZooRow) -> bool:
    return isinstance(row.recipe.feeds[0], Prompt | NextToken)


def is_int4(row: ZooRow) -> bool:
    return row.recipe.function.endswith("_int4")


def build(row: ZooRow) -> nn.Module:
    """Build the row's model with float weights."""
    feed = row.recipe.feeds[0]
    assert isinstance(feed, Prompt | NextToken)
    past = feed.past if isinstance(feed, NextToken) else 0
    return _Whisper(past) if feed.decoder == WHISPER else _Llama(past)


def quantise(model: nn.Module, tokens: int) -> None:
    """Replace each linear layer with random int4 weights. The head multiplies one row for each sequence."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                is_short = name == "head" or tokens <= _MOST_INT4_KERNEL_ROWS
                setattr(parent, name, (_Int4Linear if is_short else _UnpackingLinear)(layer.weight))


def _random_int4(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return packed levels and their scales, for weights of this shape."""
    outputs, inputs = like.shape
    levels = torch.randint(256, (outputs, inputs // 2), dtype=torch.uint8, device=like.device)
    return levels, like.new_empty(outputs, inputs // _BLOCK).uniform_(-1, 1) / (4 * math.sqrt(inputs))


class _Int4Linear(nn.Module):
    """Calls PyTorch's own int4 kernel."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        levels, scales = _random_int4(like)
        self.levels = nn.Buffer(torch._convert_weight_to_int4pack(levels, _INNER_TILES))
        self.scales_and_zeros = nn.Buffer(torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous())

    def forward(self, x: Tensor) -> Tensor:
        y = torch._weight_int4pack_mm(x.flatten(0, -2).contiguous(), self.levels, _BLOCK, self.scales_and_zeros)
        return y.unflatten(0, x.shape[:-1])


class _UnpackingLinear(nn.Module):
    """Unpacks its weights on each call, and multiplies them as floats."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.levels, self.scales = map(nn.Buffer, _random_int4(like))

    def forward(self, x: Tensor) -> Tensor:
        # The shifts depend on the input, or else torch.compile would fold the weights and keep them unpacked.
        shifts = torch.arange(0, 8, 4, dtype=torch.uint8, device=x.device) + x[0, 0, 0].isnan()
        levels = (self.levels[..., None] >> shifts & 15).view(*self.scales.shape, _BLOCK)
        return functional.linear(x, ((levels.to(x.dtype) - 8) * self.scales[..., None]).flatten(1))


class _Positions:
    """The places of a step's new tokens in each sequence's cache, of which the longest holds `past` tokens."""

    def __init__(self, ids: Tensor, mask: Tensor, past: int) -> None:
        batch, new = ids.shape
        self.past, self.sequences = past, torch.arange(batch, device=ids.device)[:, None]
        self.places = mask.sum(1, keepdim=True) + torch.arange(-new, 0, device=ids.device)
        self.visible = mask[:, None, None, : past + new].bool() if batch > 1 else None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, cache: Sequence[Tensor]) -> Tensor:
        """Cache the new keys and values, and attend. Each is [batch, tokens, heads, depth]."""
        for buffer, new in zip(cache, (key, value), strict=True):
            buffer[self.sequences, :, self.places] = new
        if not self.past:
            heads = (x.transpose(1, 2) for x in (query, key, value))
            context = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
            return context.transpose(1, 2).flatten(2)
        # The query heads of a group become the rows of one head, which every fused kernel takes, even with a mask.
        batch, _, key_heads, depth = key.shape
        keys, values = (buffer[:, :, : self.past + 1] for buffer in cache)
        grouped = query.reshape(batch, key_heads, -1, depth)
        return functional.scaled_dot_product_attention(grouped, keys, values, self.visible).reshape(batch, 1, -1)


class _LlamaLayer(nn.Module):
    def __init__(self, sizes: CachedDecoder, heads: int, inner_width: int) -> None:
        super().__init__()
        width, self.heads = heads * sizes.head_width, [heads, sizes.key_heads, sizes.key_heads]
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.qkv = nn.Linear(width, sum(self.heads) * sizes.head_width, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.gate_and_up = nn.Linear(width, 2 * inner_width, bias=False)
        self.down = nn.Linear(inner_width, width, bias=False)

    def forward(self, x: Tensor, positions: _Positions, rotation: Sequence[Tensor], cache: Sequence[Tensor]) -> Tensor:
        query, key, value = self.qkv(self.attention_norm(x)).unflatten(2, (sum(self.heads), -1)).split(self.heads, 2)
        x = x + self.out(positions.attend(_rotate(query, *rotation), _rotate(key, *rotation), value, cache))
        gate, up = self.gate_and_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class _Llama(nn.Module):
    def __init__(self, past: int, heads: int = 32, inner_width: int = 8192, positions: int = 131_072) -> None:
        super().__init__()
        width, half, self.past = heads * LLAMA_1B.head_width, LLAMA_1B.head_width // 2, past
        self.layers = nn.ModuleList(_LlamaLayer(LLAMA_1B, heads, inner_width) for _ in range(LLAMA_1B.layers))
        self.norm, self.head = nn.RMSNorm(width, 1e-5), nn.Linear(width, LLAMA_1B.words, bias=False)
        self.embedding = self.head.weight
        angles = torch.outer(torch.arange(positions), 500_000 ** (-torch.arange(half) / half))
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, ids: Tensor, mask: Tensor, *cache: Tensor) -> Tensor:
        x, positions = functional.embedding(ids, self.embedding), _Positions(ids, mask, self.past)
        rotation = [table[positions.places][:, :, None] for table in (self.cos, self.sin)]
        for number, layer in enumerate(self.layers):
            x = layer(x, positions, rotation, cache[2 * number : 2 * number + 2])
        return self.head(self.norm(x[:, -1:]))


class _WhisperLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own_norm, self.cross_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.biases = nn.Parameter(torch.randn(2, WHISPER.key_heads, WHISPER.head_width) / 50)  # the keys have none
        self.own_out, self.cross_query, self.cross_out = (nn.Linear(width, width) for _ in range(3))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, positions: _Positions, cache: Sequence[Tensor], audio: Sequence[Tensor]) -> Tensor:
        query, key, value = self.qkv(self.own_norm(x)).unflatten(2, (3, WHISPER.key_heads, -1)).unbind(2)
        x = x + self.own_out(positions.attend(query + self.biases[0], key, value + self.biases[1], cache))
        query = self.cross_query(self.cross_norm(x)).view(len(x), WHISPER.key_heads, 1, -1)
        x = x + self.cross_out(functional.scaled_dot_product_attention(query, *audio).reshape(x.shape))
        return x + self.mlp(x)


class _Whisper(nn.Module):
    def __init__(self, past: int, positions: int = 448) -> None:
        super().__init__()
        width, self.past = WHISPER.key_heads * WHISPER.head_width, past
        self.words, self.places = nn.Embedding(WHISPER.words, width), nn.Embedding(positions, width)
        self.layers = nn.ModuleList(_WhisperLayer(width) for _ in range(WHISPER.layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor, mask: Tensor, *keys_and_values: Tensor) -> Tensor:
        positions, pairs = (
            _Positions(ids, mask, self.past),
            [*zip(keys_and_values[::2], keys_and_values[1::2], strict=True)],
        )
        x = self.words(ids) + self.places(positions.places)
        for layer, cache, audio in zip(self.layers, pairs[: WHISPER.layers], pairs[WHISPER.layers :], strict=True):
            x = layer(x, positions, cache, audio)
        return functional.linear(self.norm(x), self.words.weight)
