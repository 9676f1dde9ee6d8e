// The fused gradient where a team fits in a subgroup. It adds its terms by a butterfly of shuffles, with no barrier.

fn team_sum(t: u32, term: f32) -> f32 {
    var sum = term;
    for (var distance = 1u; distance < p.across; distance *= 2) {
        sum += subgroupShuffleXor(sum, distance);
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn gradient_subgroup(
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) member: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(workgroup_id) group: vec3u,
) {
    // No rule ties `local_invocation_index` to subgroups, so invocations are numbered by subgroup.
    // That needs full subgroups; a workgroup without them does not report that it finished.
    let t = subgroup * size + member;
    let complete = fused(t, group);
    finish(t, complete && subgroups * size == THREADS && size >= p.across);
}
