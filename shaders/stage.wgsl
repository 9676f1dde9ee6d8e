// Workgroup memory as STAGE_QUADS quads of f32.

var<workgroup> stage: array<vec4f, STAGE_QUADS>;

fn put(at: u32, value: vec4f) {
    stage[at] = value;
}

fn take(at: u32) -> vec4f {
    return stage[at];
}

// Adds up lanes, which took different rows for the same result: for t < `across`, the sum of `value` over
// invocations t, t + `across`, t + 2·`across` and so on, in order.
fn lane_sum(t: u32, value: vec4f, across: u32) -> vec4f {
    workgroupBarrier();
    put(t, value);
    workgroupBarrier();
    var sum = vec4f();
    for (var other = select(THREADS, t, t < across); other < THREADS; other += across) {
        sum += take(other);
    }
    return sum;
}
