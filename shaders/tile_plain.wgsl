// A workgroup's HEIGHT × WIDTH tile of AᵀB in f32 registers. tile_units.wgsl has the same functions.
//
// The caller stages STEP lines of A and of B at a time. With DIAGONAL, B is A and the upper right quarter stays 0.
// An invocation keeps 2 × 2 blocks of 4 × 4, half a tile apart so that neighbours read neighbouring banks. Where a
// tile needs fewer invocations than the workgroup has, each lane of them adds every LANESth line, in order.

const DOWN = HEIGHT / 8;
const ACROSS = WIDTH / 8;
const LANES = THREADS / (DOWN * ACROSS);
const A_PITCH = HEIGHT / 4 + PADDING;
const B_PITCH = select(WIDTH / 4, A_PITCH, DIAGONAL);
const B_START = select(STEP * A_PITCH, 0, DIAGONAL);
const BAND = HEIGHT / 2;
const STAGE_QUADS = max(B_START + STEP * B_PITCH, 8 * THREADS);

var<private> blocks: array<mat4x4f, 4>;

fn rounded(value: vec4f) -> vec4f {
    return value;
}

fn stage_a(line: u32, quad: u32, value: vec4f) {
    put(line * A_PITCH + quad, value);
}

fn stage_b(line: u32, quad: u32, value: vec4f) {
    put(B_START + line * B_PITCH + quad, value);
}

fn add_outer(c: mat4x4f, a: vec4f, b: vec4f) -> mat4x4f {
    return mat4x4f(c[0] + a.x * b, c[1] + a.y * b, c[2] + a.z * b, c[3] + a.w * b);
}

fn add_line(a_at: u32, b_at: u32) {
    let a = mat2x4f(take(a_at), take(a_at + DOWN));
    let b = mat2x4f(take(b_at), take(b_at + ACROSS));
    blocks[0] = add_outer(blocks[0], a[0], b[0]);
    if !DIAGONAL {
        blocks[1] = add_outer(blocks[1], a[0], b[1]);
    }
    blocks[2] = add_outer(blocks[2], a[1], b[0]);
    blocks[3] = add_outer(blocks[3], a[1], b[1]);
}

// Adds the product of the staged lines. The inner loop is short enough that compilers unroll it.
fn multiply(t: u32) {
    const TOGETHER = min(4 * LANES, STEP);
    for (var first = 0u; first < STEP; first += TOGETHER) {
        let line = first + t / (DOWN * ACROSS) % LANES;
        for (var i = 0u; i < TOGETHER; i += LANES) {
            add_line(line * A_PITCH + t / ACROSS % DOWN + i * A_PITCH, B_START + line * B_PITCH + t % ACROSS + i * B_PITCH);
        }
    }
}

// Puts the next BAND rows of the tile where `band_at` finds them.
fn next_band(t: u32, band: u32) {
    workgroupBarrier();
    let at = t / ACROSS * WIDTH + t % ACROSS;
    for (var i = 0u; i < 4; i++) {
        put(at + i * WIDTH / 4, blocks[0][i]);
        put(at + i * WIDTH / 4 + ACROSS, blocks[1][i]);
    }
    blocks[0] = blocks[2];
    blocks[1] = blocks[3];
    workgroupBarrier();
}

fn band_at(row: u32, quad: u32) -> vec4f {
    var sum = take(row * WIDTH / 4 + quad);
    for (var lane = 1u; lane < LANES; lane++) {
        sum += take((lane * BAND + row) * WIDTH / 4 + quad);
    }
    return sum;
}
