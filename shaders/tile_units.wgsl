// A workgroup's HEIGHT × WIDTH tile of AᵀB on matrix units. tile_plain.wgsl has the same functions.
//
// The subgroups form a grid, DOWN × ACROSS, that repeats over the tile, so with DIAGONAL all of them can leave out the
// same blocks above it. Lines are padded so that a block's lie in different banks.

const DOWN = 2u;
const ACROSS = THREADS / SUBGROUP / DOWN;
const BAND = SIDE;
const TALL = HEIGHT / (DOWN * SIDE);
const WIDE = WIDTH / (ACROSS * SIDE);
const A_PITCH = HEIGHT / 4 + 2;
const B_PITCH = WIDTH / 4 + 2;
const B_START = select(PLANES * STEP * A_PITCH, 0, DIAGONAL);
const BAND_PITCH = WIDTH / 4 + 2;
const HALF_QUADS = B_START + PLANES * STEP * B_PITCH;
const STAGE_QUADS = max(BAND * BAND_PITCH, THREADS);

var<private> blocks: array<Sums, TALL * WIDE>;

fn stage_a(line: u32, quad: u32, value: vec4f) {
    put_halves(line * A_PITCH + quad, STEP * A_PITCH, value);
}

fn stage_b(line: u32, quad: u32, value: vec4f) {
    put_halves(B_START + line * B_PITCH + quad, STEP * B_PITCH, value);
}

fn multiply(t: u32) {
    let subgroup = t / SUBGROUP;
    for (var line = 0u; line < STEP; line += SIDE) {
        let a_start = line * A_PITCH + subgroup / ACROSS * SIDE / 4;
        let b_start = B_START + line * B_PITCH + subgroup % ACROSS * SIDE / 4;
        var b: array<Right, WIDE>;
        var b_low: array<Right, WIDE>;
        for (var j = 0u; j < WIDE; j++) {
            let at = b_start + j * ACROSS * SIDE / 4;
            b[j] = coopLoadT<Right>(&halves[at], B_PITCH);
            b_low[j] = coopLoadT<Right>(&halves[at + (PLANES - 1) * STEP * B_PITCH], B_PITCH);
        }
        for (var i = 0u; i < TALL; i++) {
            let at = a_start + i * DOWN * SIDE / 4;
            let a = coopLoad<Left>(&halves[at], A_PITCH);
            let a_low = coopLoad<Left>(&halves[at + (PLANES - 1) * STEP * A_PITCH], A_PITCH);
            for (var j = 0u; j < WIDE; j++) {
                if !DIAGONAL || j * ACROSS < (i + 1) * DOWN {
                    blocks[i * WIDE + j] = add_product(blocks[i * WIDE + j], a, a_low, b[j], b_low[j]);
                }
            }
        }
    }
}

fn next_band(t: u32, band: u32) {
    workgroupBarrier();
    let subgroup = t / SUBGROUP;
    if subgroup / ACROSS == band % DOWN {
        for (var j = 0u; j < WIDE; j++) {
            coopStoreT(blocks[j], &stage[(j * ACROSS + subgroup % ACROSS) * SIDE / 4], BAND_PITCH);
        }
        for (var i = WIDE; i < TALL * WIDE; i++) {
            blocks[i - WIDE] = blocks[i];
        }
    }
    workgroupBarrier();
}

fn band_at(row: u32, quad: u32) -> vec4f {
    return take(row * BAND_PITCH + quad);
}
