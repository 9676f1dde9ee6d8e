// Copies rows from one layout to another, picking rows or columns and changing coordinates on the way.
// Neighbours write neighbouring values. Positions count words, not quads.

// What the words of the source hold.
const F32 = 0u;
const F16 = 1u;
const BF16 = 2u;
const U8 = 3u;
const I8 = 4u;

struct Params {
    source_start: u32,
    source_pitch: u32,
    out_start: u32,
    out_pitch: u32,
    // Values written to each row. Those from `columns` on are 0.
    width: u32,
    columns: u32,
    // Where these start in `tables`, or 0 for none: the rows to take, the columns to take, and each column's shift and
    // scale.
    row_list: u32,
    column_list: u32,
    frame: u32,
    // Whether to write whole numbers as u32, and whether NaN may pass.
    as_integers: u32,
    keeps_nan: u32,
    format: u32,
}

@group(0) @binding(6) var<storage, read> source: array<u32>;
@group(0) @binding(7) var<storage, read_write> out: array<u32>;

fn listed(list: u32, index: u32) -> u32 {
    if list == 0 {
        return index;
    }
    return tables[list + index];
}

// `unpack2x16float` may flush the least values to 0, so this works on the bits.
fn widened(half: u32) -> u32 {
    let size = half & 0x7fff;
    let normal = (size << 13) + select(112u << 23, 224u << 23, size >= 0x7c00);
    return ((half & 0x8000) << 16) | select(normal, bitcast<u32>(f32(size) / 16777216.0), size < 0x400);
}

// The bits of a value as f32, in the row that starts at word `at`.
fn stored(at: u32, column: u32) -> u32 {
    if params.format == F32 {
        return source[at + column];
    }
    if params.format <= BF16 {
        let half = extractBits(source[at + column / 2], column % 2 * 16, 16);
        return select(half << 16, widened(half), params.format == F16);
    }
    let byte = i32(extractBits(source[at + column / 4], column % 4 * 8, 8));
    return bitcast<u32>(f32(select(byte, byte - 256, params.format == I8 && byte > 127)));
}

fn convert(row: u32, column: u32) -> u32 {
    let at = params.source_start + listed(params.row_list, row) * params.source_pitch;
    let bits = stored(at, listed(params.column_list, column));
    if params.keeps_nan != 0 && (bits & 0x7fffffff) > 0x7f800000 {
        return bits;
    }
    var value = bitcast<f32>(bits);
    if params.frame != 0 {
        value = (value - bitcast<f32>(tables[params.frame + 2 * column])) * bitcast<f32>(tables[params.frame + 2 * column + 1]);
        expect_finite(value);
    }
    return select(bitcast<u32>(value), u32(value), params.as_integers != 0);
}

@compute @workgroup_size(THREADS)
fn gather(invocation: Invocation, @builtin(workgroup_id) group: vec3u) {
    let t = number(invocation);
    let run = run_of(group);
    var i = t;
    for (; i < (run.y - run.x) * params.width; i += THREADS) {
        let row = run.x + i / params.width;
        let column = i % params.width;
        var bits = 0u;
        if column < params.columns {
            bits = convert(row, column);
        }
        out[params.out_start + row * params.out_pitch + column] = bits;
    }
    finish(t, i >= (run.y - run.x) * params.width);
}
