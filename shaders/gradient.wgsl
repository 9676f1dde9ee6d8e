// Loss and gradient of MODELS models, one or four, in one read of X.
//
// A team of TEAM invocations shares a row. Each keeps four quads of the row, and of each model's coefficients and
// gradient, in registers; neighbours read neighbouring quads. A team adds every TEAMSth row of the run, in order, and
// the teams are then added in order. Writes 4·TEAM quads of gradient per model, the losses, and the summed residuals.

struct Params {
    // Quads per group of models in `coefficients`.
    group_quads: u32,
}

// For each group of models: 4·TEAM quads per model, then a quad of biases.
@group(0) @binding(6) var<storage, read> coefficients: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> parts: array<vec4f>;

const TEAMS = THREADS / TEAM;
const SHUFFLED = min(TEAM, SUBGROUP);
const STAGE_QUADS = THREADS;

// The sum of every `step`th of `count` staged terms.
fn staged_sum(t: u32, term: vec4f, step: u32, count: u32) -> vec4f {
    workgroupBarrier();
    put(t, term);
    workgroupBarrier();
    var sum = vec4f();
    for (var i = 0u; i < count; i++) {
        sum += take(t / (step * count) * (step * count) + i * step);
    }
    return sum;
}

// Adds by shuffles as far as they reach, then eight sums at a time, then the rest.
fn team_sum(t: u32, term: vec4f) -> vec4f {
    const NEAR = min(TEAM, 8 * SHUFFLED);
    var sum = shuffled_sum(term, SHUFFLED);
    if NEAR > SHUFFLED {
        sum = staged_sum(t, sum, SHUFFLED, NEAR / SHUFFLED);
    }
    if TEAM > NEAR {
        sum = staged_sum(t, sum, NEAR, TEAM / NEAR);
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn gradient(invocation: Invocation, @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let t = number(invocation);
    let item = piece.first_item + group.x;
    let packed = item * params.group_quads;
    var c: array<mat4x4f, MODELS>;
    for (var i = 0u; i < 4 * MODELS; i++) {
        c[i / 4][i % 4] = coefficients[packed + i * TEAM + t % TEAM];
    }
    let bias = coefficients[packed + 4 * TEAM * MODELS];
    let targets = targets_of(item);
    let run = run_of(group);

    var g: array<mat4x4f, MODELS>;
    var loss = vec4f();
    var residuals = vec4f();
    var start = run.x;
    for (; start < run.y; start += TEAMS) {
        let row = start + t / TEAM;
        var u: mat4x4f;
        for (var i = 0u; i < 4; i++) {
            u[i] = load_x(row, run.y, i * TEAM + t % TEAM);
        }
        let info = row_at(row, run.y);
        var terms = vec4f();
        for (var m = 0u; m < MODELS; m++) {
            terms[m] = dot(c[m][0] * u[0] + c[m][1] * u[1] + c[m][2] * u[2] + c[m][3] * u[3], vec4f(1.0));
        }
        let found = link(team_sum(t, terms) + bias, info, targets);
        for (var m = 0u; m < MODELS; m++) {
            loss[m] += found.loss[m];
            residuals[m] += found.residual[m];
            g[m] += u * found.residual[m];
        }
    }

    let at = (group.y * grid.x + group.x) * (4 * TEAM * MODELS + 2);
    for (var i = 0u; i < 4 * MODELS; i++) {
        let sum = lane_sum(t, g[i / 4][i % 4], TEAM);
        if t < TEAM {
            parts[at + i * TEAM + t] = sum;
        }
    }
    loss = lane_sum(t, loss, TEAM);
    residuals = lane_sum(t, residuals, TEAM);
    if t == 0 {
        parts[at + 4 * TEAM * MODELS] = loss;
        parts[at + 4 * TEAM * MODELS + 1] = residuals;
    }
    finish(t, start >= run.y);
}
