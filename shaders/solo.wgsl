// Invocations that share nothing but workgroup memory: core WGSL. subgroups.wgsl has the same functions.

struct Invocation {
    @builtin(local_invocation_index) index: u32,
}

fn number(invocation: Invocation) -> u32 {
    return invocation.index;
}

fn shuffled_sum(term: vec4f, members: u32) -> vec4f {
    return term;
}
