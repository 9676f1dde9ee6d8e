// What every kernel shares: the piece of rows that it works on, the weight of a row, and the proof of finishing.
//
// The host puts a kernel's constants, in capitals, before its files. Each kernel declares its own `Params`.
// A quad is four neighbouring columns, and rows count from the start of the piece.

struct Piece {
    // The rows of this dispatch, and how many of them one workgroup sums.
    first_row: u32,
    end_row: u32,
    run: u32,
    // The item (a tile, say) of the workgroups at x = 0.
    first_item: u32,
    // Where row 0 lies in `x` and in `rows`, and the quads in a row of `x`.
    x_row: u32,
    info_row: u32,
    quads: u32,
    // 0 if every row has weight 1, class 0 and group 0.
    has_rows: u32,
    label_bits: u32,
    // Factors per weighting in `tables`; 0 where all are 1.
    groups: u32,
    classes: u32,
    // Where the models' targets start in `tables`.
    targets: u32,
    // An odd number that no other recent dispatch has.
    serial: u32,
    // Always 0, which the compiler cannot know.
    zero: u32,
}

struct Row {
    weight: f32,
    // The group, above `label_bits` bits of class.
    cell: u32,
}

struct Done {
    serials: atomic<u32>,
    // 1 once a workgroup's subgroups were not as its kernel needs them, and once a value was not finite.
    misshapen: atomic<u32>,
    not_finite: atomic<u32>,
}

@group(0) @binding(0) var<uniform> piece: Piece;
@group(0) @binding(1) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> done: Done;
@group(0) @binding(3) var<storage, read> x: array<vec4f>;
@group(0) @binding(4) var<storage, read> rows: array<Row>;
@group(0) @binding(5) var<storage, read> tables: array<u32>;

// Zero outside the matrix and from row `end` on.
fn load_x(row: u32, end: u32, quad: u32) -> vec4f {
    if row < end && quad < piece.quads {
        return x[(piece.x_row + row) * piece.quads + quad];
    }
    return vec4f();
}

// The nearest quad inside the piece, for kernels that multiply what lies outside by 0 or never use it.
fn nearest_x(row: u32, quad: u32) -> vec4f {
    return x[(piece.x_row + min(row, piece.end_row - 1)) * piece.quads + min(quad, piece.quads - 1)];
}

// Rows from `end` on have no weight.
fn row_at(row: u32, end: u32) -> Row {
    if row < end && piece.has_rows != 0 {
        return rows[piece.info_row + row];
    }
    return Row(f32(row < end), 0);
}

fn label_of(row: Row) -> u32 {
    return row.cell & ((1u << piece.label_bits) - 1);
}

fn weight_of(row: Row, weighting: u32) -> f32 {
    let first = weighting * (piece.groups + piece.classes);
    var weight = row.weight;
    if piece.groups != 0 {
        weight *= bitcast<f32>(tables[first + (row.cell >> piece.label_bits)]);
    }
    if piece.classes != 0 {
        weight *= bitcast<f32>(tables[first + piece.groups + label_of(row)]);
    }
    return weight;
}

// The targets of a quad of models are three quads, of which the first is their weightings.
fn weighting_of(model: u32) -> u32 {
    return tables[piece.targets + 12 * (model / 4) + model % 4];
}

// log(1 + e) for e from 0 to 1, by the series of 2·atanh: WGSL's `log` has only absolute accuracy near 1.
fn log_one_plus(e: vec4f) -> vec4f {
    let s = e / (2.0 + e);
    let q = s * s;
    let tail = 2.0 / 9 + q * (2.0 / 11 + q * (2.0 / 13 + q * (2.0 / 15)));
    return s * (2.0 + q * (2.0 / 3 + q * (2.0 / 5 + q * (2.0 / 7 + q * tail))));
}

// Fast math may assume that every float is finite, so this looks at the bits.
fn expect_finite(value: f32) {
    if (bitcast<u32>(value) & 0x7f800000) == 0x7f800000 {
        atomicStore(&done.not_finite, 1u);
    }
}

// Whether f16 cannot hold a value. A driver may then give its largest number and not infinity.
fn overflows(value: vec4f) -> vec4<bool> {
    return abs(value) > vec4f(65000.0);
}

// The rows that a workgroup sums.
fn run_of(group: vec3u) -> vec2u {
    let start = piece.first_row + group.y * piece.run;
    return vec2u(start, min(start + piece.run, piece.end_row));
}

// Drivers can end a loop, or skip a dispatch or the writing of its parameters, without a word. So each workgroup that
// gets here adds its serial number, and the host checks the sum.
fn finish(t: u32, complete: bool) {
    if t == 0 && complete {
        atomicAdd(&done.serials, piece.serial);
    }
}
