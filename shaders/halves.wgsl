// Matrix units: SIDE × SIDE products of f16 with f32 sums, Left × Right + Sums, and the workgroup memory that feeds
// them.
//
// A rough product rounds each value to f16. An EXACT one splits it into a high and a low f16 and takes three products,
// which keeps 22 bits. The units truncate as they add, so an exact product is formed apart, small terms first, and
// joins the running sum by an ordinary addition (Ootomo and Yokota, 2022).

const PLANES = 1 + u32(EXACT);

var<workgroup> halves: array<vec4h, HALF_QUADS>;

// The leading 11 bits. Compilers turn v − f32(f16(v)) into 0, so this works on the bits.
fn high_part(value: vec4f) -> vec4f {
    return bitcast<vec4f>((bitcast<vec4u>(value) + 0x1000) & vec4u(0xffffe000));
}

// The value as a product sees it.
fn rounded(value: vec4f) -> vec4f {
    return select(high_part(value), value, EXACT);
}

// Stages a quad, with its low part `plane` quads further on.
fn put_halves(at: u32, plane: u32, value: vec4f) {
    let high = high_part(value);
    halves[at] = vec4h(high);
    if EXACT {
        halves[at + plane] = vec4h(value - high);
    }
}

fn add_product(sums: Sums, a: Left, a_low: Left, b: Right, b_low: Right) -> Sums {
    if EXACT {
        var zero: Sums;
        return sums + coopMultiplyAdd(a, b, coopMultiplyAdd(a, b_low, coopMultiplyAdd(a_low, b, zero)));
    }
    return coopMultiplyAdd(a, b, sums);
}
