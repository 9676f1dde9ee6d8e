// One tile of a product that sums over rows, per workgroup and run of rows. PRODUCT is one of these.

// Rᵀ·X, with the residuals R in `values`. The tiles cover a rectangle.
const RESIDUALS = 0u;
// Xᵀ·diag(s)·X, as the product of √s·X with itself, for each of several sets of weights s. The tiles cover the lower
// triangle. s is a weighting, a column of `values`, or a pair of a softmax's chances there.
const WEIGHTINGS = 1u;
const CURVATURES = 2u;
const CHANCES = 3u;

// The workgroup fetches the next STEP rows while it multiplies. It writes the tile by rows; then two sums for each of
// A's columns; then Σ s. The first sum is Σ s·a. The host checks matrix units by the second: Σ s·a² by plain arithmetic,
// or the number of residuals that overflow.

struct Params {
    // Tiles per set, and per row of a rectangle.
    tiles: u32,
    tiles_across: u32,
    // Quads per row of `values`, and outputs per model.
    value_quads: u32,
    width: u32,
    // Where the pairs of outputs start in `tables`, and their number.
    pairs: u32,
    pair_count: u32,
    // Powers of two that bring A and B into the range of f16. The host divides by them.
    a_gain: f32,
    b_gain: f32,
}

@group(0) @binding(6) var<storage, read> values: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> parts: array<vec4f>;

const PADDING = 0u;
const A_QUADS = HEIGHT / 4;
const B_QUADS = WIDTH / 4;
const A_LOADS = (STEP * A_QUADS + THREADS - 1) / THREADS;
const B_LOADS = (STEP * B_QUADS + THREADS - 1) / THREADS;

fn value_at(row: u32, output: u32) -> f32 {
    return values[row * params.value_quads + output / 4][output % 4];
}

fn weight_at(row: u32, end: u32, index: u32) -> f32 {
    if PRODUCT == WEIGHTINGS {
        return weight_of(row_at(row, end), index);
    }
    if PRODUCT == RESIDUALS || row >= end {
        return f32(row < end);
    }
    if PRODUCT == CURVATURES {
        return value_at(row, index);
    }
    // The likeliest class holds p − 1, which keeps its 1 − p accurate.
    let model = index / params.pair_count;
    let pair = params.pairs + 2 * (index % params.pair_count);
    let held = vec2f(value_at(row, model * params.width + tables[pair]), value_at(row, model * params.width + tables[pair + 1]));
    let chance = select(held, 1.0 + held, held < vec2f());
    let other = select(chance.y, select(1.0 - held.x, -held.x, held.x < 0.0), tables[pair] == tables[pair + 1]);
    let weight = weight_of(row_at(row, end), weighting_of(model));
    return select(0.0, weight * chance.x * other, weight != 0.0);
}

fn load_a(row: u32, quad: u32) -> vec4f {
    if PRODUCT != RESIDUALS {
        return nearest_x(row, quad);
    }
    return values[min(row, piece.end_row - 1) * params.value_quads + min(quad, params.value_quads - 1)];
}

fn tile_at(index: u32) -> vec2u {
    if PRODUCT == RESIDUALS {
        return vec2u(index / params.tiles_across, index % params.tiles_across);
    }
    var i = u32((sqrt(8.0 * f32(index) + 1.0) - 1.0) * 0.5);
    i -= u32(i * (i + 1) / 2 > index);
    i += u32((i + 1) * (i + 2) / 2 <= index);
    return vec2u(i, index - i * (i + 1) / 2);
}

// The workgroup's run, or none of it if no row has weight: unshuffled folds then cost one pass between them.
fn weighted_run(t: u32, group: vec3u, index: u32) -> vec2u {
    let run = run_of(group);
    if PRODUCT != WEIGHTINGS || piece.groups == 0 {
        return run;
    }
    var found = 0.0;
    for (var row = run.x + t; row < run.y; row += THREADS) {
        found += f32(weight_at(row, run.y, index) != 0.0);
    }
    let total = lane_sum(t, vec4f(found), 1);
    if t == 0 {
        put(0, total);
    }
    return select(run, run.xx, workgroupUniformLoad(&stage[0]).x == 0.0);
}

@compute @workgroup_size(THREADS)
fn scatter(invocation: Invocation, @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let t = number(invocation);
    let item = piece.first_item + group.x;
    let index = item / params.tiles;
    let quads = tile_at(item % params.tiles) * vec2u(A_QUADS, B_QUADS) + t % vec2u(A_QUADS, B_QUADS);
    let run = weighted_run(t, group, index);
    let gains = select(vec2f(params.a_gain, params.b_gain), vec2f(1.0), SIDE == 0);

    var a: array<vec4f, A_LOADS>;
    var b: array<vec4f, B_LOADS>;
    var s: array<f32, A_LOADS>;
    var sums = vec4f();
    var squares = vec4f();
    var weight = 0.0;
    // Each turn fetches the step at `row`, multiplies the step before it, and then stages what it fetched.
    var row = run.x;
    loop {
        for (var i = 0u; i < A_LOADS; i++) {
            a[i] = load_a(row + t / A_QUADS + i * (THREADS / A_QUADS), quads.x);
            s[i] = weight_at(row + t / A_QUADS + i * (THREADS / A_QUADS), min(row + STEP, run.y), index);
        }
        for (var i = 0u; i < B_LOADS * u32(!DIAGONAL); i++) {
            b[i] = nearest_x(row + t / B_QUADS + i * (THREADS / B_QUADS), quads.y);
        }
        if row > run.x {
            multiply(t);
        }
        if row >= run.y {
            break;
        }
        workgroupBarrier();
        for (var i = 0u; i < A_LOADS; i++) {
            s[i] = select(sqrt(s[i]), s[i], PRODUCT == RESIDUALS);
            let value = a[i] * (s[i] * gains.x);
            if PRODUCT == RESIDUALS {
                sums += value;
                squares += select(vec4f(overflows(value)), vec4f(), SIDE == 0);
            } else {
                sums += rounded(value) * s[i];
                squares += select(value * value, vec4f(), SIDE == 0);
                weight += s[i] * s[i];
            }
            if STEP * A_QUADS >= THREADS || t < STEP * A_QUADS {
                stage_a(t / A_QUADS + i * (THREADS / A_QUADS), t % A_QUADS, value);
            }
        }
        for (var i = 0u; i < B_LOADS * u32(!DIAGONAL); i++) {
            if STEP * B_QUADS >= THREADS || t < STEP * B_QUADS {
                let value = b[i] * (select(s[i % A_LOADS], 1.0, PRODUCT == RESIDUALS) * gains.y);
                stage_b(t / B_QUADS + i * (THREADS / B_QUADS), t % B_QUADS, value);
            }
        }
        workgroupBarrier();
        row += STEP;
    }

    var at = (group.y * grid.x + group.x) * (HEIGHT * B_QUADS + 2 * A_QUADS + 1);
    for (var band = 0u; band < HEIGHT / BAND; band++) {
        next_band(t, band);
        for (var i = t; i < BAND * B_QUADS; i += THREADS) {
            parts[at + i] = band_at(i / B_QUADS, i % B_QUADS);
        }
        at += BAND * B_QUADS;
    }
    let totals = mat3x4f(lane_sum(t, sums, A_QUADS), lane_sum(t, squares, A_QUADS), lane_sum(t, vec4f(weight), A_QUADS));
    if t < A_QUADS {
        parts[at + t] = totals[0];
        parts[at + A_QUADS + t] = totals[1];
    }
    if t == 0 {
        parts[at + 2 * A_QUADS] = totals[2];
    }
    finish(t, row >= run.y);
}
