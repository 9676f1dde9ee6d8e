// Σ s·u and Σ s·u² of each column, and Σ s, for one weighting and one tile of columns per workgroup.
//
// An invocation keeps one vec4 of columns and adds every `lanes`th row of the run, four rows at a time so that four
// loads are in flight. Neighbours read neighbouring vec4s. The lanes are then added in order.
// Writes `across` sums, `across` sums of squares, and the weight.

var<workgroup> stage: array<vec4f, 3 * THREADS>;

@compute @workgroup_size(THREADS)
fn moments(
    @builtin(local_invocation_index) t: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) grid: vec3u,
) {
    let item = p.first_item + group.x;
    let weighting = item / p.tiles;
    let column = item % p.tiles * p.across + t % p.across;
    let lanes = THREADS / p.across;
    let span = weighted_span(t, group, weighting);

    var sums = vec4f();
    var squares = vec4f();
    var weight = 0.0;
    var row = span.x + t / p.across;
    for (; row < span.y; row += 4 * lanes) {
        let r = row + vec4u(0, 1, 2, 3) * lanes;
        let s = four_weights(r, span.y, weighting);
        let u = mat4x4f(
            kept(load_x(r.x, span.y, column), s.x), kept(load_x(r.y, span.y, column), s.y),
            kept(load_x(r.z, span.y, column), s.z), kept(load_x(r.w, span.y, column), s.w),
        );
        sums += u * s;
        squares += mat4x4f(u[0] * u[0], u[1] * u[1], u[2] * u[2], u[3] * u[3]) * s;
        weight += (s.x + s.y) + (s.z + s.w);
    }

    stage[t] = sums;
    stage[THREADS + t] = squares;
    stage[2 * THREADS + t] = vec4f(weight);
    workgroupBarrier();
    let size = 2 * p.across + 1;
    for (var i = t; i < size; i += THREADS) {
        let sum = lane_sum(i / p.across * THREADS + i % p.across, p.across, lanes);
        out[(group.y * grid.x + group.x) * size + i] = sum;
    }
    finish(t, row >= span.y);
}
