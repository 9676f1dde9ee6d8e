//! Every kernel, without a device: valid in each backend's terms, and laid out as the host assumes.

use std::collections::HashSet;

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module, TypeInner};

use super::kernel::{Kernel, Link, Measure, Output, Product, Units};
use super::params;
use super::settings::Tiles;
use super::shapes::Shapes;

/// The kernels of some shapes, with each choice and each size at least once.
fn kernels(shapes: Shapes, subgroup: usize) -> HashSet<Kernel> {
    use Output::*;
    let mut all = HashSet::from([Kernel::Gather, Kernel::Reduce, Kernel::Tally, Kernel::Sparse]);
    all.extend([Measure::Moments, Measure::Range].map(Kernel::Moments));
    all.extend([Residuals, Verdicts, Chances, Classes, Probabilities, LogProbabilities].map(Kernel::Softmax));
    let links = [Link::Logistic, Link::SquaredHinge, Link::Squares];
    for (i, size) in [1, 9, 30, 64, 128, 4000].into_iter().enumerate() {
        let (link, output) = (links[i % 3], [Decisions, Residuals, Verdicts, Curvatures][i % 4]);
        all.insert(Kernel::Project { tile: shapes.project(size), output, link });
        all.extend([1, 5, 100].into_iter().filter_map(|models| shapes.fused(models, size, link, subgroup)));
        let product = [Product::Weightings, Product::Curvatures, Product::Chances][i % 3];
        let tile = shapes.scatter(size, size);
        all.insert(Kernel::Scatter { tile, product, diagonal: size <= tile.width });
        for tile in [shapes.scatter(size, 4000), shapes.scatter(4000, size)] {
            all.insert(Kernel::Scatter { tile, product: Product::Residuals, diagonal: false });
        }
    }
    all
}

fn validated(kernel: Kernel, capabilities: Capabilities) -> (Module, ModuleInfo) {
    let source = kernel.source();
    let module =
        naga::front::wgsl::parse_str(&source).unwrap_or_else(|e| panic!("{}", e.emit_to_string(&source)));
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    (module, info.unwrap_or_else(|e| panic!("{kernel:?}: {}", e.emit_to_string(&source))))
}

fn workgroup_bytes(module: &Module) -> usize {
    let shared = module.global_variables.iter().filter(|(_, v)| v.space == AddressSpace::WorkGroup);
    shared.map(|(_, v)| module.types[v.ty].inner.size(module.to_ctx()) as usize).sum()
}

/// HLSL has no matrix units.
fn translates(kernel: Kernel, needs: Capabilities, shader_model: hlsl::ShaderModel, most_bytes: usize) {
    let (module, info) = validated(kernel, needs & spv::supported_capabilities());
    assert!(workgroup_bytes(&module) <= most_bytes, "{kernel:?} takes {} bytes", workgroup_bytes(&module));
    let options = spv::Options { lang_version: (1, 3), ..Default::default() };
    assert!(spv::write_vec(&module, &info, &options, None).unwrap().len() > 100);

    let (module, info) = validated(kernel, needs & msl::supported_capabilities());
    let options =
        msl::Options { lang_version: (2, if kernel.is_on_units() { 3 } else { 1 }), ..Default::default() };
    let (text, entries) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    assert!(text.contains(kernel.entry()) && entries.entry_point_names.iter().all(Result::is_ok));

    if !kernel.is_on_units() {
        let (module, info) = validated(kernel, needs & hlsl::supported_capabilities());
        let (options, mut text) = (hlsl::Options { shader_model, ..Default::default() }, String::new());
        let entries =
            hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None).unwrap();
        assert!(text.contains(kernel.entry()) && entries.entry_point_names.iter().all(Result::is_ok));
    }
}

#[test]
fn plain_kernels_need_only_core_wgsl_and_the_memory_that_they_are_given() {
    let sweep = Tiles::sweep().into_iter().filter(|tiles| tiles.subgroups);
    for (tiles, bytes) in sweep.map(|tiles| (tiles, 32 << 10)).chain([(Tiles::default(), 16 << 10)]) {
        for kernel in kernels(Shapes::new(tiles, bytes), 1) {
            translates(kernel, Capabilities::empty(), hlsl::ShaderModel::V5_1, bytes);
        }
    }
}

#[test]
fn kernels_with_subgroups_and_matrix_units_translate() {
    for (side, subgroup, bytes) in
        [(8, 8, 32 << 10), (16, 32, 48 << 10), (16, 64, 64 << 10), (16, 32, 32 << 10), (16, 64, 32 << 10)]
    {
        let units = |exact| Some(Units { side, subgroup, exact });
        let on = |exact| {
            kernels(Shapes::new(Tiles::default(), bytes).with_units(units(exact), units(exact)), subgroup)
        };
        for kernel in on(true).union(&on(false)).copied().filter(|kernel| kernel.name() != kernel.entry()) {
            translates(kernel, Capabilities::all(), hlsl::ShaderModel::V6_0, bytes);
        }
    }
}

#[test]
fn host_structs_match_the_shaders() {
    let units = Some(Units { side: 16, subgroup: 32, exact: true });
    let shapes = Shapes::new(Tiles::default(), 48 << 10).with_units(units, units);
    for kernel in kernels(shapes, 1) {
        let module = naga::front::wgsl::parse_str(&kernel.source()).unwrap();
        let reflect = |name: &str| {
            let (_, ty) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some(name)).unwrap();
            let TypeInner::Struct { members, .. } = &ty.inner else { panic!("{name} is not a struct") };
            let kind = |ty| {
                if module.types[ty].inner == TypeInner::Scalar(naga::Scalar::F32) { "f32" } else { "u32" }
            };
            Vec::from_iter(
                members.iter().map(|m| (m.name.as_deref().unwrap(), m.offset as usize, kind(m.ty))),
            )
        };
        let own = match kernel {
            Kernel::Gather => params::Gather::FIELDS,
            Kernel::Reduce => params::Reduce::FIELDS,
            Kernel::Sparse => params::Sparse::FIELDS,
            Kernel::Tally => params::Tally::FIELDS,
            Kernel::Moments(_) => params::Moments::FIELDS,
            Kernel::Softmax(_) => params::Softmax::FIELDS,
            Kernel::Gradient { .. } => params::Gradient::FIELDS,
            Kernel::Batch { .. } => params::Batch::FIELDS,
            Kernel::Scatter { .. } => params::Scatter::FIELDS,
            Kernel::Project { .. } => params::Project::FIELDS,
        };
        let shared = [params::Piece::FIELDS, params::Row::FIELDS, params::Done::FIELDS, own];
        assert_eq!(["Piece", "Row", "Done", "Params"].map(reflect), shared);
    }
}
