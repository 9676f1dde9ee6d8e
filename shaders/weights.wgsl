// The weights of rows under one weighting, shared by `moments` and `scatter`.
// In mode 1 they come from the tables; in mode 2 from `values`, `count` rows per weighting.

fn weight_at(row: u32, end: u32, weighting: u32) -> f32 {
    if row >= end {
        return 0.0;
    }
    if p.mode == 2 {
        return values[weighting * p.count + row];
    }
    return weight_of(row_at(row), weighting);
}

fn four_weights(row: vec4u, end: u32, weighting: u32) -> vec4f {
    return vec4f(
        weight_at(row.x, end, weighting), weight_at(row.y, end, weighting),
        weight_at(row.z, end, weighting), weight_at(row.w, end, weighting),
    );
}

// The workgroup's run, or none of it if no row has weight: unshuffled folds then cost one pass between them.
fn weighted_span(t: u32, group: vec3u, weighting: u32) -> vec2u {
    let span = span_of(group);
    if p.mode == 0 || p.groups <= 1 {
        return span;
    }
    var found = 0.0;
    for (var row = span.x + t; row < span.y; row += THREADS) {
        found += f32(weight_at(row, span.y, weighting) != 0.0);
    }
    stage[t] = vec4f(found);
    workgroupBarrier();
    if t == 0 {
        stage[0] = lane_sum(0, 1, THREADS);
    }
    return select(span, span.xx, workgroupUniformLoad(&stage[0]).x == 0.0);
}
