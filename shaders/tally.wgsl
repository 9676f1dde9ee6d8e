// Confusion matrices from verdicts, for one model and one tile of cells per workgroup.
//
// With no float atomics, an invocation keeps a quad of cells and looks at every `lanes`th row of the run, in order.
// The lanes are then added in order. Writes `across` quads.

struct Params {
    // Values per row of `verdicts`, and per model.
    pitch: u32,
    width: u32,
    classes: u32,
    // Quads per tile, and tiles per model.
    across: u32,
    tiles: u32,
}

@group(0) @binding(6) var<storage, read> verdicts: array<f32>;
@group(0) @binding(7) var<storage, read_write> parts: array<vec4f>;

const STAGE_QUADS = THREADS;

@compute @workgroup_size(THREADS)
fn tally(invocation: Invocation, @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let t = number(invocation);
    let model = (piece.first_item + group.x) / params.tiles;
    let tile = (piece.first_item + group.x) % params.tiles;
    let cells = 4 * (tile * params.across + t % params.across) + vec4u(0, 1, 2, 3);
    let weighting = weighting_of(model);
    let run = run_of(group);
    var sums = vec4f();
    var row = run.x + t / params.across;
    for (; row < run.y; row += THREADS / params.across) {
        let info = row_at(row, run.y);
        let first = label_of(info) * params.classes;
        if first <= cells.w && cells.x < first + params.classes {
            let weight = weight_of(info, weighting);
            if weight != 0.0 {
                sums += select(vec4f(), vec4f(weight), cells == vec4u(first + u32(verdicts[row * params.pitch + model * params.width])));
            }
        }
    }
    sums = lane_sum(t, sums, params.across);
    if t < params.across {
        parts[(group.y * grid.x + group.x) * params.across + t] = sums;
    }
    finish(t, row >= run.y);
}
