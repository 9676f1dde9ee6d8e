// The losses of one decision value, shared by `loss` and `gradient`.

const LOGISTIC = 0u;
const SQUARED_HINGE = 1u;
const SQUARES = 2u;
const SOFTMAX = 3u;

// log(1 + e) for e ≥ 0. WGSL's `log` has only absolute accuracy near 1, so small e takes the series of 2·atanh.
fn log_one_plus(e: f32) -> f32 {
    let s = e / (2.0 + e);
    let q = s * s;
    let tail = 1.0 / 9 + q * (1.0 / 11 + q * (1.0 / 13 + q / 15));
    let series = 2.0 * s * (1.0 + q * (1.0 / 3 + q * (1.0 / 5 + q * (1.0 / 7 + q * tail))));
    return select(log(1.0 + e), series, e <= 1.0);
}

fn model_weight(row: Row, model: u32) -> f32 {
    return weight_of(row, tables[p.targets + 3 * model]);
}

// The weighted loss and its first two derivatives by z.
fn derivatives(z: f32, row: Row, model: u32) -> vec4f {
    var weight = model_weight(row, model);
    if p.loss == SQUARES {
        return kept(vec4f(0.5 * z * z, z, 1.0, 0.0), weight) * weight;
    }
    let positive = label_of(row) == tables[p.targets + 3 * model + 1];
    weight *= select(1.0, bitcast<f32>(tables[p.targets + 3 * model + 2]), positive);
    let side = select(-1.0, 1.0, positive);
    let margin = side * z;
    // `max` would turn a margin that overflowed to NaN into a perfect fit.
    let shortfall = select(1.0 - margin, 0.0, margin >= 1.0);
    var result = vec4f(shortfall * shortfall, -2.0 * side * shortfall, select(0.0, 2.0, shortfall > 0.0), 0.0);
    if p.loss == LOGISTIC {
        let e = exp(-abs(margin));
        let likelier = 1.0 / (1.0 + e);
        let wrong = select(likelier, e * likelier, margin >= 0.0);
        result = vec4f(max(-margin, 0.0) + log_one_plus(e), -side * wrong, e * likelier * likelier, 0.0);
    }
    return kept(result, weight) * weight;
}
