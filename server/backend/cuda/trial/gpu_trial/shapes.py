"""The models' shapes, and the sizes of the work that is done on them."""

from dataclasses import astuple, dataclass

GIB = 1 << 30


@dataclass(frozen=True)
class Shape:
    name: str
    layers: int
    width: int
    hidden_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int

    def sizes(self) -> tuple[int, ...]:
        return astuple(self)[1:]

    def layer_matrices(self) -> list[tuple[int, int]]:
        """Outputs by inputs. Matrices with the same input count as one."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return [
            (queries + 2 * keys, self.width),
            (self.width, queries),
            (2 * self.hidden_width, self.width),
            (self.width, self.hidden_width),
        ]

    def layer_weights(self) -> int:
        """Of all the layers."""
        return self.layers * sum(outputs * inputs for outputs, inputs in self.layer_matrices())

    def table_weights(self) -> int:
        """Of the embedding, or of the output matrix."""
        return self.vocabulary * self.width

    def weights(self) -> int:
        return self.layer_weights() + 2 * self.table_weights()

    def cache_bytes_per_token(self) -> int:
        return self.layers * 2 * self.kv_heads * self.head_size * 2


@dataclass(frozen=True)
class Sizes:
    # The largest first.
    shapes: tuple[Shape, ...]
    # The steps in which one row must get the same bits.
    rows: tuple[int, ...]
    far_bytes: int
    # The rows of a prompt, and the streams, for the newer kinds of layer.
    released: tuple[int, int]
    prompts: tuple[int, ...]
    streams: tuple[int, ...]
    # Halfway through a stream's `generated` tokens.
    context: int
    generated: int
    sweep_rows: tuple[int, ...]
    square_product: int
    # Enough to leave nothing in the L2 cache.
    uncached_bytes: int


FULL = Sizes(
    shapes=(
        Shape("Llama 3.1 8B", 32, 4096, 14336, 32, 8, 128, 128256),
        Shape("Llama 3.2 3B", 28, 3072, 8192, 24, 8, 128, 128256),
        Shape("Llama 3.2 1B", 16, 2048, 8192, 32, 8, 64, 128256),
        Shape("a quarter of Llama 3.2 1B", 4, 2048, 8192, 32, 8, 64, 32768),
    ),
    rows=(1, 9, 25, 64, 4096),
    far_bytes=4 * GIB,
    released=(2048, 128),
    prompts=(512, 4096),
    streams=(1, 16, 64),
    context=1024,
    generated=96,
    sweep_rows=(1, 16, 64, 512, 4096),
    square_product=8192,
    uncached_bytes=GIB // 2,
)

TINY = Sizes(
    shapes=(Shape("a tiny Llama", 2, 256, 256, 4, 2, 64, 512),),
    rows=(1, 9, 70),
    far_bytes=1 << 20,
    released=(4, 2),
    prompts=(4, 17),
    streams=(1, 3),
    context=6,
    generated=2,
    sweep_rows=(1, 40),
    square_product=64,
    uncached_bytes=1 << 20,
)

# Every timing is a median of so many, after one that warms up.
ROUNDS = 5
