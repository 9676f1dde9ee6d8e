// One tile of X·Cᵀ + bias per workgroup, over the `count` vec4s of each row that start at `offset`.
// mode 1 adds to `out` what mode 0 writes; the host splits long rows that way, which keeps the sums short.
//
// An invocation keeps 4 rows × 8 outputs in registers. At each step the workgroup stages `down` vec4s of each of its
// rows, and the coefficients that go with them, and fetches the next step's while it multiplies. The `down`
// invocations that share four rows are `across` sets of outputs × lanes; a lane adds every `lanes`th vec4 in order.
// The lanes are then added in order through workgroup memory, which also makes the stores contiguous.
//
// The host packs `aux` in the order of staging, so that neighbours read neighbouring banks: for each tile, for each
// step, [component][half][vec4 of the row][set], and then the tile's biases. `aux_stride` is the width of `out`.

var<workgroup> stage: array<vec4f, max(8 * THREADS, 4 * THREADS + 512)>;

fn coefficients(at: u32, size: u32) -> mat4x4f {
    return mat4x4f(stage[at], stage[at + 2 * size], stage[at + 4 * size], stage[at + 6 * size]);
}

// Adds to each of four rows of outputs, one multiply-add at a time.
fn add_product(y: mat4x4f, c: mat4x4f, u: mat4x4f) -> mat4x4f {
    return mat4x4f(
        y[0] + c[0] * u[0].x + c[1] * u[0].y + c[2] * u[0].z + c[3] * u[0].w,
        y[1] + c[0] * u[1].x + c[1] * u[1].y + c[2] * u[1].z + c[3] * u[1].w,
        y[2] + c[0] * u[2].x + c[1] * u[2].y + c[2] * u[2].z + c[3] * u[2].w,
        y[3] + c[0] * u[3].x + c[1] * u[3].y + c[2] * u[3].z + c[3] * u[3].w,
    );
}

@compute @workgroup_size(THREADS)
fn project(@builtin(local_invocation_index) t: u32, @builtin(workgroup_id) group: vec3u) {
    let teams = THREADS / p.down;
    let team = t / p.down;
    let member = t % p.down;
    let lanes = p.down / p.across;
    let lane = member / p.across;
    let part = member % p.across;
    let size = p.down * p.across;
    let steps = (p.count + p.down - 1) / p.down;
    let packed = group.x * (steps * 8 * size + 2 * p.across);
    let first_row = group.y * 4 * teams;
    let r = first_row + team + vec4u(0, 1, 2, 3) * teams;

    var left = mat4x4f();
    var right = mat4x4f();
    // Each turn fetches one step, multiplies the step before it, and then stages what it fetched.
    var step = 0u;
    for (; step <= steps; step++) {
        let column = p.offset + step * p.down + member;
        let end = select(0, p.end_row, step < steps);
        let next = mat4x4f(
            load_x(r.x, end, column), load_x(r.y, end, column), load_x(r.z, end, column), load_x(r.w, end, column),
        );
        let from_aux = packed + step * 8 * size;
        let i = from_aux + min(t + vec4u(0, 1, 2, 3) * THREADS, vec4u(select(0, 8 * size - 1, step < steps)));
        let next_coefficients = mat4x4f(aux[i.x], aux[i.y], aux[i.z], aux[i.w]);
        for (var k = lane; k < select(0, p.down, step > 0); k += lanes) {
            let at = team * p.down + k;
            let u = mat4x4f(stage[at], stage[at + THREADS], stage[at + 2 * THREADS], stage[at + 3 * THREADS]);
            let c = 4 * THREADS + k * p.across + part;
            left = add_product(left, coefficients(c, size), u);
            right = add_product(right, coefficients(c + size, size), u);
        }
        workgroupBarrier();
        if step == steps {
            break;
        }
        stage_four(t, THREADS, next);
        stage_four(4 * THREADS + t, THREADS, next_coefficients);
        // Only a workgroup of 64 has more than four each.
        for (var j = 4 * THREADS + t; j < 8 * size; j += THREADS) {
            stage[4 * THREADS + j] = aux[from_aux + j];
        }
        workgroupBarrier();
    }

    let edge = 2 * p.across;
    let tile = 4 * teams * edge;
    stage_four(lane * tile + team * edge + part, teams * edge, left);
    stage_four(lane * tile + team * edge + part + p.across, teams * edge, right);
    workgroupBarrier();
    let column = (p.first_item + group.x) * edge + t % edge;
    let bias = aux[packed + steps * 8 * size + t % edge];
    for (var i = t; i < tile; i += THREADS) {
        let row = first_row + i / edge;
        if row < p.end_row && column < p.aux_stride {
            var before = bias;
            if p.mode == 1 {
                before = out[row * p.aux_stride + column];
            }
            out[row * p.aux_stride + column] = before + lane_sum(i, tile, lanes);
        }
    }
    finish(t, step == steps);
}
