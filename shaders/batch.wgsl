// Loss and gradient of many models in one read of X, on matrix units, for rows of at most COLUMNS values.
//
// A subgroup owns SIDE models, whose coefficients and gradients stay in its registers. The workgroup stages STEP rows
// and fetches the next. For each SIDE rows a subgroup forms the decision values, passes them through its own corner
// of workgroup memory to apply the loss, and adds the residuals' product with the same rows.
// Only a workgroup's barrier orders that memory.
// For each subgroup's models it writes the gradients by rows, the losses, and the summed residuals.

struct Params {
    // Powers of two that bring X and the residuals into the range of f16. The host divides the gradients by them.
    x_gain: f32,
    residual_gain: f32,
}

// For each subgroup's models: COLUMNS coefficients of each, their biases, and the factors on their products.
@group(0) @binding(6) var<storage, read> coefficients: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> parts: array<vec4f>;

const QUADS = COLUMNS / 4;
const SIDE_QUADS = SIDE / 4;
const BLOCKS = COLUMNS / SIDE;
const LOADS = (STEP * QUADS + THREADS - 1) / THREADS;
// Quads of a block for each member of a subgroup.
const SHARE = SIDE * SIDE_QUADS / SUBGROUP;
// Quads from one line to the next: of the staged rows, and of a subgroup's blocks of f16 and of f32.
const PITCH = QUADS + 2;
const RIGHT_PITCH = 2 * SIDE_QUADS + 2;
const SUMS_PITCH = SIDE_QUADS;
const LOW_X = (PLANES - 1) * STEP * PITCH;
const LOW_RIGHT = (PLANES - 1) * SIDE_QUADS;
const HALF_QUADS = PLANES * STEP * PITCH + THREADS / SUBGROUP * SIDE * RIGHT_PITCH;
const STAGE_QUADS = THREADS / SUBGROUP * SIDE * SUMS_PITCH;

fn put_right(right: u32, line: u32, quad: u32, value: vec4f) {
    put_halves(right + line * RIGHT_PITCH + quad, SIDE_QUADS, value);
}

@compute @workgroup_size(THREADS)
fn batch(invocation: Invocation, @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let t = number(invocation);
    let subgroup = t / SUBGROUP;
    let sums = subgroup * SIDE * SUMS_PITCH;
    let right = PLANES * STEP * PITCH + subgroup * SIDE * RIGHT_PITCH;
    // A member keeps one quad of a block's columns, in every (SUBGROUP / SIDE_QUADS)th line from its first.
    let quad = t % SIDE_QUADS;
    let first_line = t % SUBGROUP / SIDE_QUADS;
    let owner = (piece.first_item + group.x) * (THREADS / SUBGROUP) + subgroup;
    let packed = owner * (SIDE * QUADS + 2 * SIDE_QUADS);
    let bias = coefficients[packed + SIDE * QUADS + quad];
    let factor = coefficients[packed + SIDE * QUADS + SIDE_QUADS + quad];
    let targets = targets_of(owner * SIDE_QUADS + quad);
    let run = run_of(group);

    var c: array<Right, BLOCKS>;
    var c_low: array<Right, BLOCKS>;
    for (var j = 0u; j < BLOCKS; j++) {
        for (var i = 0u; i < SHARE; i++) {
            let line = first_line + i * SIDE / SHARE;
            put_right(right, line, quad, coefficients[packed + line * QUADS + j * SIDE_QUADS + quad]);
        }
        workgroupBarrier();
        c[j] = coopLoad<Right>(&halves[right], RIGHT_PITCH);
        c_low[j] = coopLoad<Right>(&halves[right + LOW_RIGHT], RIGHT_PITCH);
        workgroupBarrier();
    }

    var g: array<Sums, BLOCKS>;
    var u: array<vec4f, LOADS>;
    var loss = vec4f();
    var residuals = vec4f();
    // Each turn fetches the step at `row`, works on the step before it, and then stages what it fetched.
    var row = run.x;
    loop {
        for (var i = 0u; i < LOADS; i++) {
            u[i] = load_x(row + (t + i * THREADS) / QUADS, min(row + STEP, run.y), (t + i * THREADS) % QUADS);
        }
        for (var first = select(STEP, 0, row > run.x); first < STEP; first += SIDE) {
            var infos: array<Row, SHARE>;
            for (var i = 0u; i < SHARE; i++) {
                infos[i] = row_at(row - STEP + first + first_line + i * SIDE / SHARE, run.y);
            }
            var z: Sums;
            for (var j = 0u; j < BLOCKS; j++) {
                let at = first * PITCH + j * SIDE_QUADS;
                z = add_product(z, coopLoadT<Left>(&halves[at], PITCH), coopLoadT<Left>(&halves[at + LOW_X], PITCH), c[j], c_low[j]);
            }
            coopStoreT(z, &stage[sums], SUMS_PITCH);
            workgroupBarrier();
            for (var i = 0u; i < SHARE; i++) {
                let line = first_line + i * SIDE / SHARE;
                let found = link(take(sums + line * SUMS_PITCH + quad) * factor + bias, infos[i], targets);
                // The host takes a loss below 0 to mean that f16 could not hold a residual.
                loss += select(found.loss, vec4f(-3e38), overflows(found.residual * params.residual_gain));
                residuals += found.residual;
                put_right(right, line, quad, found.residual * params.residual_gain);
            }
            workgroupBarrier();
            let r = coopLoadT<Right>(&halves[right], RIGHT_PITCH);
            let r_low = coopLoadT<Right>(&halves[right + LOW_RIGHT], RIGHT_PITCH);
            for (var j = 0u; j < BLOCKS; j++) {
                let at = first * PITCH + j * SIDE_QUADS;
                g[j] = add_product(g[j], coopLoad<Left>(&halves[at], PITCH), coopLoad<Left>(&halves[at + LOW_X], PITCH), r, r_low);
            }
        }
        if row >= run.y {
            break;
        }
        workgroupBarrier();
        for (var i = 0u; i < LOADS; i++) {
            let at = t + i * THREADS;
            if STEP * QUADS % THREADS == 0 || at < STEP * QUADS {
                put_halves(at / QUADS * PITCH + at % QUADS, STEP * PITCH, u[i] * params.x_gain);
            }
        }
        workgroupBarrier();
        row += STEP;
    }

    let at = ((group.y * grid.x + group.x) * (THREADS / SUBGROUP) + subgroup) * (SIDE * QUADS + 2 * SIDE_QUADS);
    for (var j = 0u; j < BLOCKS; j++) {
        coopStore(g[j], &parts[at + j * SIDE_QUADS], QUADS);
    }
    for (var distance = SIDE_QUADS; distance < SUBGROUP; distance *= 2) {
        loss += subgroupShuffleXor(loss, distance);
        residuals += subgroupShuffleXor(residuals, distance);
    }
    if first_line == 0 {
        parts[at + SIDE * QUADS + quad] = loss;
        parts[at + SIDE * QUADS + SIDE_QUADS + quad] = residuals;
    }
    finish(t, row >= run.y);
}
