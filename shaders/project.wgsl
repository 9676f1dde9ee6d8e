// One tile of X·Cᵀ + bias per workgroup: HEIGHT rows by WIDTH outputs, over a span of the columns.
// The host splits long rows into spans, which keeps the sums short. After the last, OUTPUT is written: one of these.

const DECISIONS = 0u;
// These two also write each model's summed loss to `parts`. A verdict is the class predicted.
const RESIDUALS = 1u;
const VERDICTS = 2u;
const CURVATURES = 3u;

// The workgroup fetches the next STEP columns while it multiplies. An invocation fetches 4 × 4 values at a time and
// stages them transposed, with the columns in the order of `line_of`, which spreads the stores over the banks.

struct Params {
    // The span.
    first_quad: u32,
    end_quad: u32,
    // Quads per row of `values`.
    value_quads: u32,
    // The power of two that brings X into the range of f16.
    x_gain: f32,
}

// For each tile of outputs, WIDTH values per line: the biases, the factors on the products, then each column's
// coefficients, padded to whole steps.
@group(0) @binding(6) var<storage, read> coefficients: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> parts: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> values: array<vec4f>;

const DIAGONAL = false;
const STEP_QUADS = STEP / 4;
const PADDING = max(1, 8 / STEP_QUADS);
const B_QUADS = WIDTH / 4;
const A_LOADS = HEIGHT * STEP / 16 / THREADS;
const B_LOADS = (STEP * B_QUADS + THREADS - 1) / THREADS;

fn line_of(column: u32) -> u32 {
    return column % 4 * STEP_QUADS + column / 4;
}

@compute @workgroup_size(THREADS)
fn project(invocation: Invocation, @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let t = number(invocation);
    let steps = (params.end_quad - params.first_quad + STEP_QUADS - 1) / STEP_QUADS;
    let packed = (piece.first_item + group.x) * (2 + steps * STEP) * B_QUADS;
    let first_row = piece.first_row + group.y * HEIGHT;

    var a: array<mat4x4f, A_LOADS>;
    var b: array<vec4f, B_LOADS>;
    // Each turn fetches one step, multiplies the step before it, and then stages what it fetched.
    var step = 0u;
    loop {
        if step < steps {
            let quad = params.first_quad + step * STEP_QUADS + t % STEP_QUADS;
            for (var i = 0u; i < A_LOADS; i++) {
                for (var j = 0u; j < 4; j++) {
                    a[i][j] = nearest_x(first_row + (t + i * THREADS) / STEP_QUADS * 4 + j, quad);
                }
            }
            for (var i = 0u; i < B_LOADS; i++) {
                b[i] = coefficients[packed + (2 + step * STEP) * B_QUADS + (t + i * THREADS) % (STEP * B_QUADS)];
            }
        }
        if step > 0 {
            multiply(t);
        }
        if step == steps {
            break;
        }
        workgroupBarrier();
        for (var i = 0u; i < A_LOADS; i++) {
            let columns = transpose(a[i]) * select(params.x_gain, 1.0, SIDE == 0);
            for (var j = 0u; j < 4; j++) {
                stage_a(j * STEP_QUADS + t % STEP_QUADS, (t + i * THREADS) / STEP_QUADS, columns[j]);
            }
        }
        for (var i = 0u; i < B_LOADS; i++) {
            if STEP * B_QUADS >= THREADS || t < STEP * B_QUADS {
                stage_b(line_of((t + i * THREADS) / B_QUADS), t % B_QUADS, b[i]);
            }
        }
        workgroupBarrier();
        step++;
    }

    let quad = (piece.first_item + group.x) * B_QUADS + t % B_QUADS;
    let bias = coefficients[packed + t % B_QUADS];
    let factor = coefficients[packed + B_QUADS + t % B_QUADS];
    var targets: Targets;
    if OUTPUT != DECISIONS {
        targets = targets_of(min(quad, params.value_quads - 1));
    }
    var loss = vec4f();
    for (var band = 0u; band < HEIGHT / BAND; band++) {
        next_band(t, band);
        for (var i = t / B_QUADS; i < BAND; i += THREADS / B_QUADS) {
            let row = first_row + band * BAND + i;
            if row < piece.end_row && quad < params.value_quads {
                var value = bias;
                if params.first_quad > 0 {
                    value = values[row * params.value_quads + quad];
                }
                value += band_at(i, t % B_QUADS) * factor;
                if OUTPUT != DECISIONS && params.end_quad == piece.quads {
                    let found = link(value, row_at(row, piece.end_row), targets);
                    loss += found.loss;
                    if OUTPUT == VERDICTS {
                        expect_finite(dot(abs(value), vec4f(0.25)));
                    }
                    let verdict = vec4f(value > vec4f());
                    value = select(select(found.curvature, verdict, OUTPUT == VERDICTS), found.residual, OUTPUT == RESIDUALS);
                }
                values[row * params.value_quads + quad] = value;
            }
        }
    }
    if OUTPUT == RESIDUALS || OUTPUT == VERDICTS {
        loss = lane_sum(t, loss, B_QUADS);
        if t < B_QUADS {
            parts[(group.y * grid.x + group.x) * B_QUADS + t] = loss;
        }
    }
    finish(t, step == steps);
}
