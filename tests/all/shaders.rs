//! Every shader, without a device: valid in each backend's terms, and laid out as the host assumes.

#[path = "../../src/backend/gpu/kernel.rs"]
mod kernel;

use std::mem::offset_of;

use eigenfit::Tiles;
use kernel::{Kernel, Params, Row};
use naga::back::{hlsl, msl, pipeline_constants::process_overrides, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module, ShaderStage, TypeInner};

const KERNELS: [Kernel; 8] = [
    Kernel::Moments,
    Kernel::Scatter,
    Kernel::Project,
    Kernel::Loss,
    Kernel::Curvature,
    Kernel::Gradient,
    Kernel::GradientSubgroup,
    Kernel::Reduce,
];

/// One entry point with its workgroup size set, valid under `capabilities`.
fn specialised(kernel: Kernel, threads: usize, capabilities: Capabilities) -> (Module, ModuleInfo) {
    let (name, source) = kernel.shader();
    let module =
        naga::front::wgsl::parse_str(source).unwrap_or_else(|e| panic!("{}", e.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = info.unwrap_or_else(|e| panic!("{}", e.emit_to_string(source)));
    let constants = [("THREADS".to_string(), threads as f64)].into_iter().collect();
    let (module, info) =
        process_overrides(&module, &info, Some((ShaderStage::Compute, name)), &constants).unwrap();
    (module.into_owned(), info.into_owned())
}

#[test]
fn every_shader_translates_to_spirv_msl_and_hlsl() {
    for kernel in KERNELS {
        let (name, subgroups) = (kernel.shader().0, kernel == Kernel::GradientSubgroup);
        // Only the subgroup kernel may need more than core WGSL, or more than the FXC compiler has.
        let needs = if subgroups { Capabilities::SUBGROUP } else { Capabilities::empty() };
        let shader_model = if subgroups { hlsl::ShaderModel::V6_0 } else { hlsl::ShaderModel::V5_1 };

        let (module, info) = specialised(kernel, 128, needs & spv::supported_capabilities());
        let options = spv::Options { lang_version: (1, 3), ..Default::default() };
        assert!(spv::write_vec(&module, &info, &options, None).unwrap().len() > 100);

        let (module, info) = specialised(kernel, 128, needs & msl::supported_capabilities());
        let options = msl::Options { lang_version: (2, 1), ..Default::default() };
        let (text, entries) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        assert!(text.contains(name) && entries.entry_point_names.iter().all(Result::is_ok));

        let (module, info) = specialised(kernel, 128, needs & hlsl::supported_capabilities());
        let (options, mut text) = (hlsl::Options { shader_model, ..Default::default() }, String::new());
        let entries =
            hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None).unwrap();
        assert!(text.contains(name) && entries.entry_point_names.iter().all(Result::is_ok));
    }
}

#[test]
fn default_tiles_fit_the_least_workgroup_memory_that_webgpu_allows() {
    for kernel in KERNELS {
        let (module, _) = specialised(kernel, Tiles::default().threads, Capabilities::SUBGROUP);
        let shared = module.global_variables.iter().filter(|(_, v)| v.space == AddressSpace::WorkGroup);
        let bytes: u32 = shared.map(|(_, v)| module.types[v.ty].inner.size(module.to_ctx())).sum();
        assert!(bytes <= 16_384, "{kernel:?} takes {bytes} bytes");
    }
}

#[test]
fn host_structs_match_the_shaders() {
    let module = naga::front::wgsl::parse_str(Kernel::Reduce.shader().1).unwrap();
    let reflect = |name: &str| {
        let (_, ty) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some(name)).unwrap();
        let TypeInner::Struct { members, span } = &ty.inner else { panic!("{name} is not a struct") };
        let fields = members.iter().map(|member| (member.name.as_deref().unwrap(), member.offset as usize));
        (fields.collect::<Vec<_>>(), *span as usize)
    };
    macro_rules! layout {
        ($name:ty: $($field:ident)+) => {
            (vec![$((stringify!($field), offset_of!($name, $field))),+], size_of::<$name>())
        };
    }
    assert_eq!(reflect("Row"), layout!(Row: weight cell));
    assert_eq!(
        reflect("Params"),
        layout!(Params: first_row end_row run first_item x_row aux_row info_row stride aux_stride across down tiles
            tiles_across mode count offset has_rows label_bits groups classes targets pairs pair_count width loss zero)
    );
}
