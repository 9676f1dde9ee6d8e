//! A program whose own shader makes the data. eigenfit fits it where it lies, and leaves its results on the GPU.

use eigenfit::prelude::*;
use eigenfit::{BufferMatrix, wgpu};
use pollster::block_on;

const ROWS: usize = 1 << 18;
const COLUMNS: usize = 24;

/// A particle is 24 readings and 8 values of other state. Every third has a signal in its readings.
const SIMULATION: &str = "
    struct Particle { readings: array<f32, 24>, state: array<f32, 8> }
    @group(0) @binding(0) var<storage, read_write> particles: array<Particle>;

    fn noise(seed: u32) -> f32 {
        var bits = (seed ^ (seed >> 16)) * 0x45d9f3b;
        bits = (bits ^ (bits >> 16)) * 0x45d9f3b;
        return f32(bits >> 8) / 8388608.0 - 1.0;
    }

    @compute @workgroup_size(64)
    fn simulate(@builtin(global_invocation_id) id: vec3u) {
        for (var j = 0u; j < 24; j++) {
            particles[id.x].readings[j] = 20.0 + noise(id.x * 24 + j) + f32(id.x % 3 == 0) * 0.5 * sin(f32(j));
        }
    }";

fn storage(gpu: &wgpu::Device, values: usize) -> wgpu::Buffer {
    let (size, usage) = (4 * values as u64, wgpu::BufferUsages::STORAGE);
    gpu.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

fn simulate(gpu: &wgpu::Device, queue: &wgpu::Queue) -> wgpu::Buffer {
    let source = wgpu::ShaderSource::Wgsl(SIMULATION.into());
    let pipeline = gpu.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &gpu.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let (particles, layout) = (storage(gpu, ROWS * 32), pipeline.get_bind_group_layout(0));
    let entries = [wgpu::BindGroupEntry { binding: 0, resource: particles.as_entire_binding() }];
    let bindings =
        gpu.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries });
    let mut encoder = gpu.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &bindings, &[]);
    pass.dispatch_workgroups(ROWS as u32 / 64, 1, 1);
    drop(pass);
    queue.submit([encoder.finish()]);
    particles
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = block_on(instance.request_adapter(&Default::default()))?;
    let (gpu, queue) = block_on(adapter.request_device(&Default::default()))?;
    let particles = simulate(&gpu, &queue);

    let device = Device::from_wgpu(gpu.clone(), queue);
    let x = BufferMatrix::new(&particles, ROWS, COLUMNS).pitch(32 * 4);
    let labels: Vec<bool> = (0..ROWS).map(|row| row % 3 == 0).collect();

    // The scores go to a buffer that a renderer could draw from.
    let pca = Pca::new(2).fit(&device, &x)?;
    let scores = BufferMatrix::new(&storage(&gpu, ROWS * 2), ROWS, 2);
    pca.transform_into(&device, &x, &scores)?;
    println!("PCA: variance ratios {:.3?}; {}", pca.explained_variance_ratio(), pca.report());

    // The probabilities go to the spare values beside each particle's readings.
    let model = LogisticRegression::new().fit(&device, &x, &labels)?;
    let state = BufferMatrix::new(&particles, ROWS, 2).pitch(32 * 4).offset(COLUMNS * 4);
    model.probabilities_into(&device, &x, &state)?;
    println!("logistic regression: {}", model.report());

    let counters = device.counters();
    println!(
        "of {} bytes of X, {} were uploaded; {} bytes of results were read back",
        4 * ROWS * COLUMNS,
        counters.upload_bytes,
        counters.read_back_bytes
    );
    Ok(())
}
