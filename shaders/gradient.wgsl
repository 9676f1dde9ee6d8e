// Loss and gradient of one model in one read of X. `aux` holds the coefficients and then the bias.
//
// A team of `across` invocations shares a row; each keeps four vec4s of the row, of the coefficients and of the
// gradient in registers, and neighbours read neighbouring vec4s. `team_sum` gives every member the decision value.
// A team adds every `teams`th row of the run, in order; the teams are then added in order.
// Writes 4·`across` vec4s of gradient, then the loss and the summed residual.
//
// The entry point and `team_sum` come from team_memory.wgsl or team_subgroup.wgsl.

var<workgroup> stage: array<vec4f, 4 * THREADS>;

fn coefficient(column: u32) -> vec4f {
    return select(vec4f(), aux[min(column, p.stride)], column < p.stride);
}

fn fused(t: u32, group: vec3u) -> bool {
    let teams = THREADS / p.across;
    let team = t / p.across;
    let j = t % p.across + vec4u(0, 1, 2, 3) * p.across;
    let c = mat4x4f(coefficient(j.x), coefficient(j.y), coefficient(j.z), coefficient(j.w));
    let bias = aux[p.stride].x;
    let span = span_of(group);

    var g = mat4x4f();
    var sums = vec4f();
    var start = span.x;
    for (; start < span.y; start += teams) {
        let r = start + team;
        let u = mat4x4f(
            load_x(r, span.y, j.x), load_x(r, span.y, j.y), load_x(r, span.y, j.z), load_x(r, span.y, j.w),
        );
        var row = Row();
        if r < span.y {
            row = row_at(r);
        }
        let products = (c[0] * u[0] + c[1] * u[1]) + (c[2] * u[2] + c[3] * u[3]);
        let z = team_sum(t, (products.x + products.y) + (products.z + products.w)) + bias;
        let result = derivatives(z, row, 0);
        sums += result;
        if result.y != 0.0 {
            let d = result.y;
            g = mat4x4f(g[0] + u[0] * d, g[1] + u[1] * d, g[2] + u[2] * d, g[3] + u[3] * d);
        }
    }

    let size = 4 * p.across;
    let base = group.y * (size + 1);
    stage_four(team * size + j.x, p.across, g);
    workgroupBarrier();
    for (var i = t; i < size; i += THREADS) {
        out[base + i] = lane_sum(i, size, teams);
    }
    workgroupBarrier();
    stage[t] = sums;
    workgroupBarrier();
    if t == 0 {
        out[base + size] = lane_sum(0, p.across, teams);
    }
    return start >= span.y;
}
