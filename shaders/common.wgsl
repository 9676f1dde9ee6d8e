// What every kernel shares: one parameter block, one set of bindings, the weight of a row, and the proof of finishing.
//
// Rows count from the start of the piece that a dispatch works on. Widths count vec4s.
// Each kernel declares its own workgroup array `stage`.

// Invocations per workgroup: a power of two from 64 to 256.
override THREADS: u32 = 128;

struct Params {
    // The rows of this dispatch, and how many of them one workgroup sums.
    first_row: u32,
    end_row: u32,
    run: u32,
    // The item (tile, or tile and weighting) of the workgroups at x = 0.
    first_item: u32,
    // Where row 0 lies in `x`, `aux` and `rows`, and the widths of the first two.
    x_row: u32,
    aux_row: u32,
    info_row: u32,
    stride: u32,
    aux_stride: u32,
    // Invocations across and down a tile. The rest of the workgroup are lanes that share out the sum.
    across: u32,
    down: u32,
    // Tiles per weighting, and per row of tiles.
    tiles: u32,
    tiles_across: u32,
    // Each kernel's header says what these three mean to it.
    mode: u32,
    count: u32,
    offset: u32,
    // 0 if every row has weight 1, class 0 and group 0.
    has_rows: u32,
    label_bits: u32,
    // Entries per weighting in `tables`; 0 if every factor is 1.
    groups: u32,
    classes: u32,
    // Where the models' targets and the pairs of outputs start in `tables`.
    targets: u32,
    pairs: u32,
    pair_count: u32,
    // Outputs per model.
    width: u32,
    loss: u32,
    // Always 0, which the compiler cannot know.
    zero: u32,
}

struct Row {
    weight: f32,
    // The group, above `label_bits` bits of class.
    cell: u32,
}

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<storage, read_write> done: atomic<u32>;
@group(0) @binding(2) var<storage, read> x: array<vec4f>;
@group(0) @binding(3) var<storage, read> rows: array<Row>;
@group(0) @binding(4) var<storage, read> tables: array<u32>;
@group(0) @binding(5) var<storage, read> aux: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> values: array<f32>;

// Zero outside the matrix and from row `end` on.
fn load_x(row: u32, end: u32, column: u32) -> vec4f {
    if row < end && column < p.stride {
        return x[(p.x_row + row) * p.stride + column];
    }
    return vec4f();
}

fn row_at(row: u32) -> Row {
    if p.has_rows == 0 {
        return Row(1.0, 0);
    }
    return rows[p.info_row + row];
}

fn label_of(row: Row) -> u32 {
    return row.cell & ((1u << p.label_bits) - 1);
}

fn weight_of(row: Row, weighting: u32) -> f32 {
    if p.groups == 0 {
        return row.weight;
    }
    let base = weighting * (p.groups + p.classes);
    let by_group = bitcast<f32>(tables[base + (row.cell >> p.label_bits)]);
    return row.weight * by_group * bitcast<f32>(tables[base + p.groups + label_of(row)]);
}

// A row of weight 0 may hold anything, so it is dropped and not multiplied.
fn kept(value: vec4f, weight: f32) -> vec4f {
    return select(vec4f(), value, weight != 0.0);
}

fn stage_four(at: u32, step: u32, block: mat4x4f) {
    stage[at] = block[0];
    stage[at + step] = block[1];
    stage[at + 2 * step] = block[2];
    stage[at + 3 * step] = block[3];
}

// Adds `lanes` staged values that lie `step` apart, in order.
fn lane_sum(first: u32, step: u32, lanes: u32) -> vec4f {
    var sum = vec4f();
    for (var lane = 0u; lane < lanes; lane++) {
        sum += stage[first + lane * step];
    }
    return sum;
}

// The rows that a workgroup sums.
fn span_of(group: vec3u) -> vec2u {
    let start = p.first_row + group.y * p.run;
    return vec2u(start, min(start + p.run, p.end_row));
}

// Drivers can end a loop or a whole dispatch without a word, so the host counts the workgroups that got here.
fn finish(t: u32, complete: bool) {
    if t == 0 && complete {
        atomicAdd(&done, 1u);
    }
}
