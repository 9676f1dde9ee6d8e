// Adds the workgroups' partial results to running totals.
//
// Each quad has several totals, so that small results still fill the device; the host adds those in f64. A total is a
// pair (sum, rounding errors), so it is as good as f64 however many rows pass through it. An invocation adds every
// (lanes · slots)th part in order; the first lane then adds the others in order.

struct Params {
    // The number of parts, and the quads in each.
    count: u32,
    quads: u32,
    // Quads per workgroup, and totals per quad.
    across: u32,
    slots: u32,
    // Where the first total lies in `totals`.
    start: u32,
}

@group(0) @binding(6) var<storage, read> parts: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> totals: array<vec4f>;

const STAGE_QUADS = 2 * THREADS;

struct Total {
    high: vec4f,
    low: vec4f,
}

// Compilers would simplify the error term below to 0 if they could see through this.
fn opaque(value: vec4f) -> vec4f {
    return bitcast<vec4f>(bitcast<vec4u>(value) ^ vec4u(piece.zero));
}

// Knuth's two-sum.
fn add(total: Total, high: vec4f, low: vec4f) -> Total {
    let sum = opaque(total.high + high);
    let taken = opaque(sum - total.high);
    let error = opaque(total.high - opaque(sum - taken)) + opaque(high - taken);
    return Total(sum, total.low + (low + error));
}

@compute @workgroup_size(THREADS)
fn reduce(invocation: Invocation, @builtin(workgroup_id) group: vec3u) {
    let t = number(invocation);
    let lanes = THREADS / params.across;
    let quad = group.x * params.across + t % params.across;
    let count = select(0, params.count, quad < params.quads);
    let stride = lanes * params.slots;
    var total = Total();
    var part = group.y * lanes + t / params.across;
    for (; part < count; part += 4 * stride) {
        var loaded = mat4x4f();
        for (var i = 0u; i < 4; i++) {
            if part + i * stride < count {
                loaded[i] = parts[(part + i * stride) * params.quads + quad];
            }
        }
        for (var i = 0u; i < 4; i++) {
            total = add(total, loaded[i], vec4f());
        }
    }
    put(t, total.high);
    put(THREADS + t, total.low);
    workgroupBarrier();
    if t < params.across && quad < params.quads {
        let at = params.start + 2 * (quad * params.slots + group.y);
        total = Total(totals[at], totals[at + 1]);
        for (var i = t; i < THREADS; i += params.across) {
            total = add(total, take(i), take(THREADS + i));
        }
        totals[at] = total.high;
        totals[at + 1] = total.low;
    }
    finish(t, part >= count);
}
