"""How a work-group copies one operand's tile into local memory, and how its work-items read it back."""

from functools import cached_property
from math import gcd

from clpick.kernels.codegen.arithmetic import Arithmetic
from clpick.kernels.codegen.fragments import Fragment
from clpick.kernels.codegen.indexing import Matrix, axis

CHUNK = 4  # elements in the widest access to local memory


class Stage:
    """The tile is `rows` x `depth`, stored depth-major so that a work-item's rows are one vector load."""

    def __init__(self, name: str, matrix: Matrix, block: int, owners: int, depth: int, items: int) -> None:
        self.name, self.matrix, self.depth, self.items = name, matrix, depth, items
        self.block, self.owners, self.rows = block, owners, block * owners
        self.chunk = gcd(block, CHUNK)
        self.along_depth = (matrix.columns.step == 1 and matrix.run >= CHUNK) or matrix.rows.step > CHUNK
        # The padding spreads transposed stores over the banks.
        self.pitch = -(-self.rows // CHUNK) * CHUNK + (CHUNK if self.along_depth else 0)
        view = matrix if self.along_depth else matrix.transposed()
        line = depth if self.along_depth else self.rows
        self.width = CHUNK if view.is_contiguous(CHUNK) and line % CHUNK == 0 else 1
        self._lanes = gcd(line // self.width, items)

    @property
    def owned(self) -> list[int]:
        """A work-item's rows. Its chunks lie far apart, so that neighbouring work-items read neighbouring banks."""
        return [row // self.chunk * self.chunk * self.owners + row % self.chunk for row in range(self.block)]

    @property
    def own_row(self) -> str:
        return self._line_number if self.along_depth else self._place_in_line

    @property
    def own_k(self) -> str:
        return self._place_in_line if self.along_depth else self._line_number

    @property
    def _line_number(self) -> str:
        return f"DIV(item, {self._lanes})"

    @property
    def _place_in_line(self) -> str:
        return f"MOD(item, {self._lanes}) * {self.width}"

    @cached_property
    def pieces(self) -> list[tuple[int, int]]:
        """The (row, k) of each of a work-item's loads, from its own."""
        along, across = self._lanes * self.width, self.items // self._lanes
        row_step, k_step = (across, along) if self.along_depth else (along, across)
        return [(row, k) for row in range(0, self.rows, row_step) for k in range(0, self.depth, k_step)]

    def guard(self, row: int, k: int) -> str:
        """The condition under which a piece lies in the tile, if it can fail."""
        first, lines, own = (row, self.rows, "row") if self.along_depth else (k, self.depth, "k")
        return f"{self.name}_{own} < {lines - first}" if first + self.items // self._lanes > lines else ""

    def read(self, first_row: str, first_k: str, row: int, k: int) -> str:
        matrix, name = self.matrix, self.name
        buffer, row_index, k_index = matrix.name, f"{first_row} + {name}_row + {row}", f"{first_k} + {name}_k + {k}"
        if self.along_depth:
            return f"read_{name}({buffer}, batch, {row_index}, {k_index})"
        if matrix.run % self.depth == 0:  # the whole tile is under one filter tap, so its loads share their tests
            buffer, k_index = f"{buffer} + ({name}_k + {k}) * {matrix.columns.step}", first_k
        return f"read_{name}({buffer}, batch, {k_index}, {row_index})"

    def fragment(self, math: Arithmetic) -> Fragment:
        dtype = "int32" if math.sum == "int" else "float32"
        tile = Matrix(self.name, dtype, axis(), axis((self.rows, 1)), axis((self.depth, self.pitch)), space="local")
        return Fragment(self.name, tile, [(f"{self.name}_at", row) for row in self.owned], 1, CHUNK, self.chunk)
