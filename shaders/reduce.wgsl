// Adds `count` partial results of `stride` vec4s each, from `x`, to running totals at `offset` in `out`.
//
// Each vec4 has `tiles` totals, so that small results still fill the device; the host adds those in f64. A total is a
// pair (sum, rounding errors), so it is as good as f64 however many rows pass through it. An invocation adds every
// (lanes · tiles)th part in order; the first lane then adds the others in order.

var<workgroup> stage: array<vec4f, 2 * THREADS>;

struct Total {
    high: vec4f,
    low: vec4f,
}

// Compilers would simplify the error term below to 0 if they could see through this.
fn opaque(value: vec4f) -> vec4f {
    return bitcast<vec4f>(bitcast<vec4u>(value) ^ vec4u(p.zero));
}

// Knuth's two-sum.
fn add(total: Total, high: vec4f, low: vec4f) -> Total {
    let sum = opaque(total.high + high);
    let taken = opaque(sum - total.high);
    let error = opaque(total.high - opaque(sum - taken)) + opaque(high - taken);
    return Total(sum, total.low + (low + error));
}

@compute @workgroup_size(THREADS)
fn reduce(@builtin(local_invocation_index) t: u32, @builtin(workgroup_id) group: vec3u) {
    let lanes = THREADS / p.across;
    let column = group.x * p.across + t % p.across;
    var total = Total();
    var part = group.y * lanes + t / p.across;
    for (; part < p.count; part += lanes * p.tiles) {
        total = add(total, load_x(part, p.count, column), vec4f());
    }
    stage[t] = total.high;
    stage[THREADS + t] = total.low;
    workgroupBarrier();
    if t < p.across && column < p.stride {
        let at = p.offset + 2 * (column * p.tiles + group.y);
        total = Total(out[at], out[at + 1]);
        for (var i = t; i < THREADS; i += p.across) {
            total = add(total, stage[i], stage[THREADS + i]);
        }
        out[at] = total.high;
        out[at + 1] = total.low;
    }
    finish(t, part >= p.count);
}
