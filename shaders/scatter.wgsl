// One tile of Aᵀ·diag(s)·X per workgroup, with the column sums Σ s·a and Σ s. A is `aux`.
//
// mode 0: A holds residuals and s = 1; the tiles cover a rectangle. This is the second product of a gradient.
// mode 1: A is X and s is a weighting; the tiles cover the lower triangle.
// mode 2: the same, with s read from `values`, `count` rows per weighting.
//
// An invocation keeps an 8 × 8 tile in registers. At each step the workgroup stages four vec4s of A and of X per
// invocation, and fetches the next step's while it multiplies. A lane adds every `lanes`th row of the run, in order;
// the lanes are then added in order. An invocation's two vec4s lie half a tile apart, so neighbours read
// neighbouring banks. Writes the tile by rows, then 2·`down` sums, then the weight.

var<workgroup> stage: array<vec4f, 8 * THREADS>;

fn load_a(row: u32, end: u32, column: u32) -> vec4f {
    if row < end && column < p.aux_stride {
        return aux[(p.aux_row + row) * p.aux_stride + column];
    }
    return vec4f();
}

fn tile_at(index: u32) -> vec2u {
    if p.mode == 0 {
        return vec2u(index / p.tiles_across, index % p.tiles_across);
    }
    var i = u32((sqrt(8.0 * f32(index) + 1.0) - 1.0) * 0.5);
    i -= u32(i * (i + 1) / 2 > index);
    i += u32((i + 1) * (i + 2) / 2 <= index);
    return vec2u(i, index - i * (i + 1) / 2);
}

fn add_outer(c: mat4x4f, a: vec4f, b: vec4f) -> mat4x4f {
    return mat4x4f(c[0] + a.x * b, c[1] + a.y * b, c[2] + a.z * b, c[3] + a.w * b);
}

// Adds up the lanes' copies of half a tile and writes it.
fn write_half(t: u32, base: u32, left: mat4x4f, right: mat4x4f) {
    let size = 8 * p.down * p.across;
    let at = t / p.across * 8 * p.across + t % p.across;
    stage_four(at, 2 * p.across, left);
    stage_four(at + p.across, 2 * p.across, right);
    workgroupBarrier();
    for (var i = t; i < size; i += THREADS) {
        out[base + i] = lane_sum(i, size, 8 * THREADS / size);
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn scatter(
    @builtin(local_invocation_index) t: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) grid: vec3u,
) {
    let item = p.first_item + group.x;
    let weighting = item / p.tiles;
    let edge = 2 * vec2u(p.down, p.across);
    let column = tile_at(item % p.tiles) * edge + t % edge;
    let rows_a = (t + vec4u(0, 1, 2, 3) * THREADS) / edge.x;
    let rows_b = (t + vec4u(0, 1, 2, 3) * THREADS) / edge.y;
    let step = 4 * THREADS / max(edge.x, edge.y);
    let lanes = THREADS / (p.down * p.across);
    let lane = t / (p.down * p.across);
    let mine = vec2u(t / p.across % p.down, 4 * THREADS + t % p.across);
    let span = weighted_span(t, group, weighting);

    var c00 = mat4x4f();
    var c01 = mat4x4f();
    var c10 = mat4x4f();
    var c11 = mat4x4f();
    var sums = vec4f();
    var weight = vec4f();
    // Each turn fetches the step at `row`, multiplies the step before it, and then stages what it fetched.
    var row = span.x;
    for (; row < span.y + step; row += step) {
        let end = min(row + step, span.y);
        let i = row + rows_a;
        let j = row + rows_b;
        var a = mat4x4f(
            load_a(i.x, end, column.x), load_a(i.y, end, column.x),
            load_a(i.z, end, column.x), load_a(i.w, end, column.x),
        );
        var b = mat4x4f(
            load_x(j.x, end, column.y), load_x(j.y, end, column.y),
            load_x(j.z, end, column.y), load_x(j.w, end, column.y),
        );
        var s = vec4f(1.0);
        if p.mode != 0 {
            s = four_weights(i, end, weighting);
        }
        let staged = select(0, min(step, span.y + step - row), row > span.x);
        for (var r = lane; r < staged; r += lanes) {
            let at = r * edge + mine;
            let a0 = stage[at.x];
            let a1 = stage[at.x + p.down];
            let b0 = stage[at.y];
            let b1 = stage[at.y + p.across];
            c00 = add_outer(c00, a0, b0);
            c01 = add_outer(c01, a0, b1);
            c10 = add_outer(c10, a1, b0);
            c11 = add_outer(c11, a1, b1);
        }
        workgroupBarrier();
        a = mat4x4f(kept(a[0], s.x) * s.x, kept(a[1], s.y) * s.y, kept(a[2], s.z) * s.z, kept(a[3], s.w) * s.w);
        b = mat4x4f(kept(b[0], s.x), kept(b[1], s.y), kept(b[2], s.z), kept(b[3], s.w));
        stage_four(t, THREADS, a);
        stage_four(4 * THREADS + t, THREADS, b);
        sums += (a[0] + a[1]) + (a[2] + a[3]);
        weight += s;
        workgroupBarrier();
    }

    let half = 2 * edge.x * edge.y;
    let base = (group.y * grid.x + group.x) * (2 * half + edge.x + 1);
    write_half(t, base, c00, c01);
    write_half(t, base + half, c10, c11);
    stage[t] = sums;
    stage[THREADS + t] = vec4f(dot(weight, vec4f(1.0)));
    workgroupBarrier();
    if t <= edge.x {
        out[base + 2 * half + t] = lane_sum(select(t, THREADS, t == edge.x), edge.x, THREADS / edge.x);
    }
    finish(t, row >= span.y + step);
}
