// The fused gradient in core WGSL. A team adds its terms through workgroup memory: in order within each sixteen,
// and then the sixteens in order.

var<workgroup> terms: array<f32, THREADS>;

fn sum_terms(t: u32, term: f32, first: u32, step: u32, count: u32) -> f32 {
    terms[t] = term;
    workgroupBarrier();
    var sum = 0.0;
    for (var i = 0u; i < count; i++) {
        sum += terms[first + i * step];
    }
    workgroupBarrier();
    return sum;
}

fn team_sum(t: u32, term: f32) -> f32 {
    var sum = term;
    let near = min(p.across, 16);
    if p.across > 1 {
        sum = sum_terms(t, sum, t & ~(near - 1), 1, near);
    }
    if p.across > 16 {
        sum = sum_terms(t, sum, t & ~(p.across - 1), 16, p.across / 16);
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn gradient(@builtin(local_invocation_index) t: u32, @builtin(workgroup_id) group: vec3u) {
    finish(t, fused(t, group));
}
