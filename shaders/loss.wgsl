// From the decision values of `count` models to what the second product needs.
//
// `loss` replaces the values by weighted residuals and sums each model's loss. An invocation keeps one model and takes
// every `lanes`th row of the run, in order; the lanes are then added in order. Neighbours take neighbouring models.
//
// `curvature` reads the values from `aux` and writes one weight per invocation to `values`, a row of `end_row`
// weights for each model and pair of outputs.

var<workgroup> stage: array<vec4f, THREADS>;

fn z_at(at: u32) -> f32 {
    if p.mode == 0 {
        return values[at];
    }
    return aux[at / 4][at % 4];
}

// The largest value, its class, and Σ exp(z − largest) over the other classes, which keeps 1 − p accurate.
struct Softmax {
    top: f32,
    best: u32,
    rest: f32,
}

fn softmax(at: u32) -> Softmax {
    var s = Softmax(z_at(at), 0, 0.0);
    for (var k = 1u; k < p.width; k++) {
        let z = z_at(at + k);
        if z > s.top {
            s = Softmax(z, k, 0.0);
        }
    }
    for (var k = 0u; k < p.width; k++) {
        s.rest += select(exp(z_at(at + k) - s.top), 0.0, k == s.best);
    }
    return s;
}

// p and 1 − p of class k.
fn chances(s: Softmax, at: u32, k: u32) -> vec2f {
    let chance = exp(z_at(at + k) - s.top) / (1.0 + s.rest);
    return vec2f(chance, select(1.0 - chance, s.rest / (1.0 + s.rest), k == s.best));
}

fn residuals(at: u32, row: Row, model: u32) -> f32 {
    if p.loss != SOFTMAX {
        let result = derivatives(values[at], row, model);
        values[at] = result.y;
        return result.x;
    }
    let weight = model_weight(row, model);
    let label = label_of(row);
    let s = softmax(at);
    let value = log_one_plus(s.rest) + (s.top - values[at + label]);
    for (var k = 0u; k < p.width; k++) {
        let chance = chances(s, at, k);
        values[at + k] = select(0.0, weight * select(chance.x, -chance.y, k == label), weight != 0.0);
    }
    return select(0.0, weight * value, weight != 0.0);
}

@compute @workgroup_size(THREADS)
fn loss(
    @builtin(local_invocation_index) t: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) grid: vec3u,
) {
    let model = (p.first_item + group.x) * p.across + t % p.across;
    let lanes = THREADS / p.across;
    let span = span_of(group);
    var sum = 0.0;
    var row = span.x + t / p.across;
    for (; row < span.y && model < p.count; row += lanes) {
        sum += residuals(row * 4 * p.aux_stride + model * p.width, row_at(row), model);
    }
    stage[t] = vec4f(sum);
    workgroupBarrier();
    if t < p.across {
        out[(group.y * grid.x + group.x) * p.across + t] = lane_sum(t, p.across, lanes);
    }
    finish(t, row >= span.y);
}

@compute @workgroup_size(THREADS)
fn curvature(@builtin(local_invocation_index) t: u32, @builtin(workgroup_id) group: vec3u) {
    let item = p.first_item + group.x;
    let model = item / p.pair_count;
    let row = group.y * THREADS + t;
    if row < p.end_row {
        let at = row * 4 * p.aux_stride + model * p.width;
        var second = derivatives(z_at(at), row_at(row), model).z;
        if p.loss == SOFTMAX {
            let pair = p.pairs + 2 * (item % p.pair_count);
            let s = softmax(at);
            let k = chances(s, at, tables[pair]);
            let l = select(chances(s, at, tables[pair + 1]).x, k.y, tables[pair] == tables[pair + 1]);
            let weight = model_weight(row_at(row), model);
            second = select(0.0, weight * k.x * l, weight != 0.0);
        }
        values[item * p.end_row + row] = second;
    }
    finish(t, true);
}
