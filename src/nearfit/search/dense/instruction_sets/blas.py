"""Any processor: BLAS has already multiplied a block of rows in float32, and a strip only loads its products."""

from collections.abc import Iterator

from nearfit.runtime.llvm import I64, Builder
from nearfit.search.dense.screen import Costs
from nearfit.search.dense.tiles import (
    FLOATS,
    TILE,
    WORD_BYTES,
    InstructionSet,
    Products,
    Strip,
    stored_products,
    strip_source,
)


def _product(builder: Builder, strip: Strip) -> Iterator[Products]:
    address = builder.add(strip_source(builder, strip), builder.mul(strip.tile, I64(WORD_BYTES * TILE)))
    yield stored_products(builder, address, strip.stride, FLOATS)


BLAS = InstructionSet("blas", is_available=lambda: True, packing=None, product=_product, costs=Costs(per_cell=0.012))
