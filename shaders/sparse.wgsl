// The product of sparse lines with a dense matrix that has a short row for each of their places: X·W from the rows of X,
// and Xᵀ·R from its columns.
//
// The host cuts long lines into pieces, so no invocation adds more than a few dozen terms however unequal the lines are.
// An invocation adds one piece's terms for one quad of outputs, in order, and neighbours read neighbouring quads. Further
// dispatches add each line's pieces in the same way.

struct Params {
    // Where the lines' starts lie in `tables`, and their pairs of place and value. With no pairs, term k is row k.
    starts: u32,
    pairs: u32,
    // Quads per row of `dense` and of `out`.
    quads: u32,
}

@group(0) @binding(6) var<storage, read> dense: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> out: array<vec4f>;

fn term(k: u32, quad: u32) -> vec4f {
    if params.pairs == 0 {
        return dense[k * params.quads + quad];
    }
    let pair = params.pairs + 2 * k;
    return bitcast<f32>(tables[pair + 1]) * dense[tables[pair] * params.quads + quad];
}

@compute @workgroup_size(THREADS)
fn sparse(invocation: Invocation, @builtin(workgroup_id) group: vec3u) {
    let t = number(invocation);
    let run = run_of(group) * params.quads;
    var i = run.x + t;
    for (; i < run.y; i += THREADS) {
        let line = params.starts + i / params.quads;
        var sum = vec4f();
        for (var k = tables[line]; k < tables[line + 1]; k++) {
            sum += term(k, i % params.quads);
        }
        out[i] = sum;
    }
    finish(t, i >= run.y);
}
