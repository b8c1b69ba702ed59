"""The MLP's kernels for a GPU. A program takes one member at a time, tile by tile, so any depth and width fit.

Activations pass between layers through the program's own `scratch`, which is small enough to stay in the cache. It has
a row for each example, in which a layer's outputs are followed by a 1 for the next bias, and then by zeros. A barrier
stands wherever a program reads what it wrote. Loops are `while`, since the interpreter takes no other variable bound.
"""

from dataclasses import dataclass

import triton
import triton.language as tl


@dataclass(frozen=True)
class Layer:
    """The first layer's `fan_in` is given apart, so that one compiled kernel serves any number of inputs."""

    fan_in: int
    fan_out: int
    gain: float
    slope: float
    inputs_at: int
    """The column of the scratch at which its inputs begin. Their errors lie half a row further on."""
    outputs_at: int
    in_tile: int
    out_tile: int
    row_tile: int
    """The rows of weights that a rule changes at once."""
    root: int
    """Which of the roots whitens it, or -1."""


@dataclass(frozen=True)
class Tiling:
    """`examples` are in a tile, and `stride` is the length of the scratch's rows."""

    layers: tuple[Layer, ...]
    sparse: bool
    examples: int
    stride: int
    precision: str


@triton.jit
def _zeros(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.zeros((ROWS, COLUMNS), tl.float32)


@triton.jit
def _tile(row, column, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Where a tile of a matrix starts, its places from there, and which are real. Constant places cost no registers."""
    r, c = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    return row * columns + column, r * columns + c, (r < rows - row) & (c < columns - column)


@triton.jit
def _read(matrix, row, column, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    corner, at, real = _tile(row, column, rows, columns, ROWS, COLUMNS)
    return tl.load(matrix + corner + at, real, 0.0)


@triton.jit
def _held(scratch, example, column, COLUMNS: tl.constexpr, PLAN: tl.constexpr):
    corner, at, _ = _tile(example, column, 0, PLAN.stride, PLAN.examples, COLUMNS)
    return scratch + corner + at


@triton.jit
def _entries(batch, example, entry, PLAN: tl.constexpr):
    """Of sparse inputs: one value of each example, and its column."""
    values, columns, count, width, _ = batch
    rows = example + tl.arange(0, PLAN.examples)[:, None]
    at = rows * width + entry
    return tl.load(values + at, rows < count, 0.0), tl.load(columns + at, rows < count, 0)


@triton.jit
def _inputs(batch, scratch, example, first, COLUMNS: tl.constexpr, L: tl.constexpr, PLAN: tl.constexpr):
    """A tile of the layer's inputs, the bias's 1 included."""
    LAYER: tl.constexpr = PLAN.layers[L]
    if LAYER.fan_in:
        tile = tl.load(_held(scratch, example, LAYER.inputs_at + first, COLUMNS, PLAN))
    else:
        values, _, count, width, size = batch
        places = first + tl.arange(0, COLUMNS)[None, :]
        if PLAN.sparse:
            tile, entry = _zeros(PLAN.examples, COLUMNS), 0
            while entry < width:
                value, column = _entries(batch, example, entry, PLAN)
                tile += tl.where(column == places, value, 0.0)
                entry += 1
        else:
            tile = _read(values, example, first, count, size, PLAN.examples, COLUMNS)
        tile = tl.where(places == size, 1.0, tile)
    return tile


@triton.jit
def _rows(batch, L: tl.constexpr, PLAN: tl.constexpr):
    """Of the layer's matrix."""
    LAYER: tl.constexpr = PLAN.layers[L]
    if LAYER.fan_in:
        return LAYER.fan_in + 1
    else:
        return batch[4] + 1


@triton.jit
def _outputs(weights, batch, scratch, example, first, L: tl.constexpr, PLAN: tl.constexpr):
    """A tile of gain · (x W + b)."""
    LAYER: tl.constexpr = PLAN.layers[L]
    rows, total, done = _rows(batch, L, PLAN), _zeros(PLAN.examples, LAYER.out_tile), 0
    if PLAN.sparse and not LAYER.fan_in:
        total += _read(weights, rows - 1, first, rows, LAYER.fan_out, 1, LAYER.out_tile)
        units = first + tl.arange(0, LAYER.out_tile)[None, :]
        while done < batch[3]:
            value, column = _entries(batch, example, done, PLAN)
            total += value * tl.load(weights + column * LAYER.fan_out + units, units < LAYER.fan_out, 0.0)
            done += 1
    else:
        while done < rows:
            inputs = _inputs(batch, scratch, example, done, LAYER.in_tile, L, PLAN)
            tile = _read(weights, done, first, rows, LAYER.fan_out, LAYER.in_tile, LAYER.out_tile)
            total = tl.dot(inputs, tile, total, input_precision=PLAN.precision)
            done += LAYER.in_tile
    return LAYER.gain * total


@triton.jit
def _hidden_layers(weights, batch, scratch, PLAN: tl.constexpr):
    """Fills the scratch, and returns where the last layer's weights begin."""
    for index in tl.static_range(len(PLAN.layers) - 1):
        example = 0
        while example < batch[2]:
            _activate(weights, batch, scratch, example, index, PLAN)
            example += PLAN.examples
        weights += _rows(batch, index, PLAN) * PLAN.layers[index].fan_out
        tl.debug_barrier()
    return weights


@triton.jit
def _activate(weights, batch, scratch, example, L: tl.constexpr, PLAN: tl.constexpr):
    LAYER: tl.constexpr = PLAN.layers[L]
    for first in range(0, LAYER.fan_out + 1, LAYER.out_tile):
        outputs = _outputs(weights, batch, scratch, example, first, L, PLAN)
        outputs = tl.where(outputs > 0, outputs, LAYER.slope * outputs)
        outputs = tl.where(first + tl.arange(0, LAYER.out_tile)[None, :] == LAYER.fan_out, 1.0, outputs)
        tl.store(_held(scratch, example, LAYER.outputs_at + first, LAYER.out_tile, PLAN), outputs)


@triton.jit(do_not_specialize=["runs", "members", "run_stride", "member_stride", "count", "width", "size"])
def forward(
    parameters, values, columns, out, scratches, runs, members, run_stride, member_stride, count, width, size,
    PLAN: tl.constexpr,
):  # fmt: skip
    """`out` `[R, K, count, outputs]`, for inputs `[R, count, width]`."""
    LAST: tl.constexpr = PLAN.layers[len(PLAN.layers) - 1]
    item, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(count, PLAN.examples)
    scratch = scratches + item * PLAN.examples * PLAN.stride
    while item < runs.to(tl.int64) * members * tiles:
        member, example = item // tiles, (item % tiles).to(tl.int32) * PLAN.examples
        run, rest = member // members, tl.minimum(count - example, PLAN.examples)
        start = (run * count + example) * width
        batch = values + start, columns + start, rest, width, size
        weights = parameters + run * run_stride + member % members * member_stride
        weights = _hidden_layers(weights, batch, scratch, PLAN)
        for first in range(0, LAST.fan_out, LAST.out_tile):
            _, at, real = _tile(0, first, rest, LAST.fan_out, PLAN.examples, LAST.out_tile)
            outputs = _outputs(weights, batch, scratch, 0, first, len(PLAN.layers) - 1, PLAN)
            tl.store(out + (member * count + example) * LAST.fan_out + first + at, outputs, real)
        tl.debug_barrier()
        item += tl.num_programs(0)


@triton.jit
def _output_errors(weights, batch, scratch, fit, example, L: tl.constexpr, PLAN: tl.constexpr):
    LAYER: tl.constexpr = PLAN.layers[L]
    heads, targets, row_weights, residuals = fit
    rows = example + tl.arange(0, PLAN.examples)[:, None]
    real = rows < batch[2]
    head, target = tl.load(heads + rows, real, -1).to(tl.int32), tl.load(targets + rows, real, 0.0)
    factor = LAYER.gain * tl.load(row_weights + rows, real, 0.0)
    for first in range(0, LAYER.fan_out, LAYER.out_tile):
        chosen = first + tl.arange(0, LAYER.out_tile)[None, :] == head
        misses = target - _outputs(weights, batch, scratch, example, first, L, PLAN)
        tl.store(residuals + tl.broadcast_to(rows, chosen.shape), misses, chosen)
        errors = _held(scratch, example, PLAN.stride // 2 + LAYER.outputs_at + first, LAYER.out_tile, PLAN)
        tl.store(errors, tl.where(chosen, factor * misses, 0.0))


@triton.jit
def _input_errors(weights, scratch, example, L: tl.constexpr, PLAN: tl.constexpr):
    """The derivatives by x W + b of the layer before."""
    LAYER: tl.constexpr = PLAN.layers[L]
    GAIN: tl.constexpr = PLAN.layers[L - 1].gain
    for row in range(0, LAYER.fan_in, LAYER.in_tile):
        total = _zeros(PLAN.examples, LAYER.in_tile)
        for first in range(0, LAYER.fan_out, LAYER.out_tile):
            errors = tl.load(_held(scratch, example, PLAN.stride // 2 + LAYER.outputs_at + first, LAYER.out_tile, PLAN))
            tile = _read(weights, row, first, LAYER.fan_in, LAYER.fan_out, LAYER.in_tile, LAYER.out_tile)
            total = tl.dot(errors, tl.trans(tile), total, input_precision=PLAN.precision)
        inputs = _held(scratch, example, LAYER.inputs_at + row, LAYER.in_tile, PLAN)
        tl.store(inputs + PLAN.stride // 2, total * tl.where(tl.load(inputs) > 0, GAIN, GAIN * LAYER.slope))


@triton.jit
def _gradient(batch, scratch, row, first, L: tl.constexpr, PLAN: tl.constexpr):
    LAYER: tl.constexpr = PLAN.layers[L]
    total, example = _zeros(LAYER.row_tile, LAYER.out_tile), 0
    while example < batch[2]:
        inputs = _inputs(batch, scratch, example, row, LAYER.row_tile, L, PLAN)
        errors = tl.load(_held(scratch, example, PLAN.stride // 2 + LAYER.outputs_at + first, LAYER.out_tile, PLAN))
        total = tl.dot(tl.trans(inputs), errors, total, input_precision=PLAN.precision)
        example += PLAN.examples
    return total


@triton.jit
def _times_root(root, matrix, row, first, rows, TRANSPOSED: tl.constexpr, L: tl.constexpr, PLAN: tl.constexpr):
    LAYER: tl.constexpr = PLAN.layers[L]
    total, done = _zeros(LAYER.row_tile, LAYER.out_tile), 0
    while done < rows:
        if TRANSPOSED:
            part = tl.trans(_read(root, done, row, rows, rows, LAYER.in_tile, LAYER.row_tile))
        else:
            part = _read(root, row, done, rows, rows, LAYER.row_tile, LAYER.in_tile)
        tile = _read(matrix, done, first, rows, LAYER.fan_out, LAYER.in_tile, LAYER.out_tile)
        total = tl.dot(part, tile, total, input_precision=PLAN.precision)
        done += LAYER.in_tile
    return total


@triton.jit
def _move_layer(
    moved, start, batch, scratch, spare, roots, root_counts, prior_precision, changed, read, numbers, place,
    STEP: tl.constexpr, L: tl.constexpr, PLAN: tl.constexpr,
):  # fmt: skip
    """With a root R, it takes three passes: the gradient g, the rule's change c for R g, and θ += Rᵀ c."""
    LAYER: tl.constexpr = PLAN.layers[L]
    rows = _rows(batch, L, PLAN)
    if LAYER.root >= 0:
        count = root_counts[LAYER.root]
        root, changes = roots[LAYER.root] + (place[0] * count + place[1] % count) * rows * rows, spare + place[5]
    for stage in tl.static_range(3 if LAYER.root >= 0 else 1):
        row = 0
        while row < rows:
            for first in range(0, LAYER.fan_out, LAYER.out_tile):
                corner, at, real = _tile(row, first, rows, LAYER.fan_out, LAYER.row_tile, LAYER.out_tile)
                theta = tl.load(moved + start + corner + at, real, 0.0)
                if stage == 0:
                    gradient = _gradient(batch, scratch, row, first, L, PLAN) - prior_precision * theta
                    if LAYER.root >= 0:
                        tl.store(spare + corner + at, gradient, real)
                    else:
                        change = STEP(changed, read, numbers, place, start + corner, at, real, theta, gradient)
                        tl.store(moved + start + corner + at, theta + change, real)
                elif stage == 1:
                    gradient = _times_root(root, spare, row, first, rows, False, L, PLAN)
                    tl.store(
                        changes + corner + at,
                        STEP(changed, read, numbers, place, start + corner, at, real, theta, gradient),
                        real,
                    )
                else:
                    change = _times_root(root, changes, row, first, rows, True, L, PLAN)
                    tl.store(moved + start + corner + at, theta + change, real)
            row += LAYER.row_tile
        if LAYER.root >= 0:
            tl.debug_barrier()


@triton.jit(do_not_specialize=["runs", "members", "steps", "count", "width", "size", "weighted", "total"])
def fit(
    parameters, moved, strides, values, columns, heads, targets, row_weights, residuals, due, scratches, spares,
    roots, root_counts, prior_precision, changed, read, numbers, runs, members, steps, count, width, size, weighted,
    total, STEP: tl.constexpr, PLAN: tl.constexpr,
):  # fmt: skip
    """`MLP.fit`, where the rule's changes go to `moved`. A member has `total` parameters, and `spares` twice that."""
    member = tl.program_id(0).to(tl.int64)
    scratch = scratches + member * tl.cdiv(count, PLAN.examples) * PLAN.examples * PLAN.stride
    spare = spares + member * 2 * total
    while member < runs * members:
        run, k, step = member // members, (member % members).to(tl.int32), 0
        theta, own = parameters + run * strides[0] + k * strides[1], moved + run * strides[2] + k * strides[3]
        last = tl.where(tl.load(due + run), steps, 0)
        while step < last:
            now = run * steps + step
            batch = values + now * count * width, columns + now * count * width, count, width, size
            mine, factors = (now * members + k) * count, row_weights + (now * weighted + k % weighted) * count
            wanted = heads + now * count, targets + mine, factors, residuals + mine
            weights, example = _hidden_layers(theta, batch, scratch, PLAN), 0
            while example < count:
                _output_errors(weights, batch, scratch, wanted, example, len(PLAN.layers) - 1, PLAN)
                example += PLAN.examples
            tl.debug_barrier()
            for index in tl.static_range(len(PLAN.layers) - 1, 0, -1):
                example = 0
                while example < count:
                    _input_errors(weights, scratch, example, index, PLAN)
                    example += PLAN.examples
                weights -= _rows(batch, index - 1, PLAN) * PLAN.layers[index - 1].fan_out
                tl.debug_barrier()
            start, place = 0, (run, k, step, members, steps, total)
            for index in tl.static_range(len(PLAN.layers)):
                _move_layer(
                    own, start, batch, scratch, spare, roots, root_counts, prior_precision, changed, read, numbers,
                    place, STEP, index, PLAN,
                )  # fmt: skip
                start += _rows(batch, index, PLAN) * PLAN.layers[index].fan_out
            tl.debug_barrier()
            step += 1
        member += tl.num_programs(0)
