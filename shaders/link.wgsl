// The losses of one decision value, for a quad of models at a time. LOSS is one of these.

const LOGISTIC = 0u;
const SQUARED_HINGE = 1u;
const SQUARES = 2u;

// Which rows four models see, and how. The host pads the models to whole quads.
struct Targets {
    weighting: vec4u,
    // A class number; or with the top bit set, the bit that positive classes have.
    positive: vec4u,
    positive_weight: vec4f,
}

// The weighted loss and its first two derivatives by the decision value.
struct Link {
    loss: vec4f,
    residual: vec4f,
    curvature: vec4f,
}

fn table_quad(at: u32) -> vec4u {
    return vec4u(tables[at], tables[at + 1], tables[at + 2], tables[at + 3]);
}

fn targets_of(quad: u32) -> Targets {
    let at = piece.targets + 12 * quad;
    return Targets(table_quad(at), table_quad(at + 4), bitcast<vec4f>(table_quad(at + 8)));
}

// A row of weight 0 may hold anything, so it is dropped and not multiplied.
fn weighted(value: vec4f, weight: vec4f) -> vec4f {
    return select(vec4f(), value * weight, weight != vec4f());
}

fn link(z: vec4f, row: Row, targets: Targets) -> Link {
    let w = targets.weighting;
    var weight = vec4f(weight_of(row, w.x), weight_of(row, w.y), weight_of(row, w.z), weight_of(row, w.w));
    if LOSS == SQUARES {
        let residual = weighted(z, weight);
        return Link(weighted(0.5 * z * z, weight), residual, weight);
    }
    let label = vec4u(label_of(row));
    let has_bit = (label & targets.positive) != vec4u();
    let positive = select(label == targets.positive, has_bit, targets.positive >= vec4u(0x80000000u));
    weight *= select(vec4f(1.0), targets.positive_weight, positive);
    let margin = select(vec4f(), select(-z, z, positive), weight != vec4f());
    let pull = select(weight, -weight, positive);
    if LOSS == SQUARED_HINGE {
        // `max` would turn a margin that overflowed to NaN into a perfect fit.
        let shortfall = select(1.0 - margin, vec4f(), margin >= vec4f(1.0));
        let curvature = select(vec4f(), 2.0 * weight, shortfall > vec4f());
        return Link(weight * shortfall * shortfall, 2.0 * pull * shortfall, curvature);
    }
    let e = exp(-abs(margin));
    let likelier = 1.0 / (1.0 + e);
    let wrong = select(likelier, e * likelier, margin >= vec4f());
    return Link(weight * (max(-margin, vec4f()) + log_one_plus(e)), pull * wrong, weight * e * likelier * likelier);
}
