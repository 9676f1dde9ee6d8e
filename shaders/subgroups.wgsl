// Invocations in full subgroups of at least SUBGROUP members, or of exactly that many with matrix units.

struct Invocation {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) member: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(num_subgroups) subgroups: u32,
}

// No rule ties `local_invocation_index` to subgroups, so invocations are numbered by subgroup.
fn number(invocation: Invocation) -> u32 {
    let t = invocation.subgroup * invocation.size + invocation.member;
    let suits = select(invocation.size >= SUBGROUP, invocation.size == SUBGROUP, SIDE != 0);
    if !suits || invocation.subgroups * invocation.size != THREADS {
        atomicStore(&done.misshapen, 1u);
    }
    return t % THREADS;
}

// The sum over each `members` neighbours, by a butterfly.
fn shuffled_sum(term: vec4f, members: u32) -> vec4f {
    var sum = term;
    for (var distance = 1u; distance < members; distance *= 2) {
        sum += subgroupShuffleXor(sum, distance);
    }
    return sum;
}
