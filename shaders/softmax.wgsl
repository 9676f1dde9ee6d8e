// Replaces the decision values of softmax models, in place, by OUTPUT: one of these.

// These two also write each model's summed loss to `parts`. A verdict is the class predicted, in a model's first value.
const RESIDUALS = 0u;
const VERDICTS = 1u;
// Probabilities, but p − 1 for the likeliest class.
const CHANCES = 2u;
// Verdicts with no loss.
const CLASSES = 3u;
const PROBABILITIES = 4u;
const LOG_PROBABILITIES = 5u;

// A workgroup takes one model. A team of invocations shares a row, with neighbours on neighbouring classes, and
// merges what they find along a tree. A team adds the loss of every `teams`th row of the run, in order.

struct Params {
    // Values per row of `values`, and classes per model.
    pitch: u32,
    width: u32,
    // A power of two.
    team: u32,
}

@group(0) @binding(7) var<storage, read_write> parts: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> values: array<f32>;

const STAGE_QUADS = THREADS;
const LOWEST = -3.4e38;

// The largest value, its class, and Σ exp(z − largest) over the other classes, which keeps 1 − p accurate.
struct Summary {
    top: f32,
    best: u32,
    rest: f32,
}

fn merged(a: Summary, b: Summary) -> Summary {
    if b.top > a.top || (b.top == a.top && b.best < a.best) {
        return Summary(b.top, b.best, b.rest + (1.0 + a.rest) * exp(a.top - b.top));
    }
    return Summary(a.top, a.best, a.rest + (1.0 + b.rest) * exp(b.top - a.top));
}

fn summarise(t: u32, at: u32, width: u32) -> Summary {
    let member = t % params.team;
    var found = Summary(LOWEST, member, 0.0);
    for (var k = member; k < width; k += params.team) {
        if values[at + k] > found.top {
            found = Summary(values[at + k], k, 0.0);
        }
        if OUTPUT != RESIDUALS && OUTPUT != CHANCES {
            expect_finite(values[at + k]);
        }
    }
    for (var k = member; k < width; k += params.team) {
        found.rest += select(exp(values[at + k] - found.top), 0.0, k == found.best);
    }
    for (var distance = 1u; distance < params.team; distance *= 2) {
        workgroupBarrier();
        put(t, vec4f(found.top, f32(found.best), found.rest, 0.0));
        workgroupBarrier();
        let other = take(t ^ distance);
        found = merged(found, Summary(other.x, u32(other.y), other.z));
    }
    return found;
}

@compute @workgroup_size(THREADS)
fn softmax(invocation: Invocation, @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let t = number(invocation);
    let model = piece.first_item + group.x;
    let run = run_of(group);
    var loss = 0.0;
    var start = run.x;
    for (; start < run.y; start += THREADS / params.team) {
        let row = start + t / params.team;
        let at = row * params.pitch + model * params.width;
        let width = select(0, params.width, row < run.y);
        let found = summarise(t, at, width);
        let total = 1.0 + found.rest;
        let log_total = select(log(total), log_one_plus(vec4f(found.rest)).x, found.rest <= 1.0);
        let info = row_at(row, run.y);
        var weight = 0.0;
        if OUTPUT <= VERDICTS {
            weight = weight_of(info, weighting_of(model));
        }
        for (var k = t % params.team; k < width; k += params.team) {
            let below = values[at + k] - found.top;
            let chance = exp(below) / total;
            let chance_less_one = select(chance - 1.0, -found.rest / total, k == found.best);
            let is_label = k == label_of(info);
            loss += select(0.0, weight * (log_total - below), is_label && weight != 0.0);
            if OUTPUT == RESIDUALS {
                values[at + k] = select(0.0, weight * select(chance, chance_less_one, is_label), weight != 0.0);
            } else if OUTPUT == CHANCES {
                values[at + k] = select(chance, min(chance_less_one, -1e-37), k == found.best);
            } else if OUTPUT >= PROBABILITIES {
                values[at + k] = select(below - log_total, chance, OUTPUT == PROBABILITIES);
            } else if k == 0 {
                values[at] = f32(found.best);
            }
        }
    }
    if OUTPUT <= VERDICTS {
        let sum = lane_sum(t, vec4f(loss), 1);
        if t == 0 {
            parts[group.y * grid.x + group.x] = sum;
        }
    }
    finish(t, start >= run.y);
}
