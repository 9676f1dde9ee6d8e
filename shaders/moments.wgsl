// Three sums of each column, for one weighting and one tile of columns per workgroup. MEASURE is one of these.

// Σ s, Σ s·u and Σ s·u², over the values that are not NaN.
const MOMENTS = 0u;
// How many values are not 0, how many of those f16 carries well, and how many it cannot hold.
const RANGE = 1u;

// An invocation keeps one quad of columns and adds every `lanes`th row of the run, with four loads in flight.
// Neighbours read neighbouring quads. The lanes are then added in order. Writes `across` quads of each sum.

struct Params {
    // Quads per tile, and tiles per weighting.
    across: u32,
    tiles: u32,
    // The range that f16 carries well.
    least: f32,
    most: f32,
}

@group(0) @binding(7) var<storage, read_write> parts: array<vec4f>;

const STAGE_QUADS = THREADS;

fn terms(u: vec4f, weight: f32) -> mat3x4f {
    if MEASURE == RANGE {
        return mat3x4f(vec4f(u != vec4f()), vec4f(abs(u) >= vec4f(params.least)), vec4f(abs(u) > vec4f(params.most)));
    }
    // Fast math may assume that no float is NaN, so this looks at the bits.
    let s = select(vec4f(weight), vec4f(), (bitcast<vec4u>(u) & vec4u(0x7fffffff)) > vec4u(0x7f800000));
    let kept = select(vec4f(), u, s != vec4f());
    return mat3x4f(s, s * kept, s * kept * kept);
}

@compute @workgroup_size(THREADS)
fn moments(invocation: Invocation, @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let t = number(invocation);
    let item = piece.first_item + group.x;
    let quad = item % params.tiles * params.across + t % params.across;
    let lanes = THREADS / params.across;
    let run = run_of(group);

    var sums = mat3x4f();
    var first = run.x + t / params.across;
    for (; first < run.y; first += 4 * lanes) {
        var u: mat4x4f;
        var s: vec4f;
        for (var i = 0u; i < 4; i++) {
            s[i] = weight_of(row_at(first + i * lanes, run.y), item / params.tiles);
        }
        // Rows without weight are not read, so the folds of a search cost one pass between them.
        for (var i = 0u; i < 4; i++) {
            u[i] = load_x(first + i * lanes, select(0, run.y, s[i] != 0.0), quad);
        }
        sums += (terms(u[0], s[0]) + terms(u[1], s[1])) + (terms(u[2], s[2]) + terms(u[3], s[3]));
    }

    for (var i = 0u; i < 3; i++) {
        let sum = lane_sum(t, sums[i], params.across);
        if t < params.across {
            parts[((group.y * grid.x + group.x) * 3 + i) * params.across + t] = sum;
        }
    }
    finish(t, first >= run.y);
}
