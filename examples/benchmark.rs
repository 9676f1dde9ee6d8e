//! Times every pass and fit on the CPU and the GPU. This is `eigenfit bench` as a binary of its own.

#[path = "../src/bin/eigenfit/bench/mod.rs"]
mod bench;

use clap::Parser;

/// Times every pass and fit on synthetic data, on the CPU and the GPU
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: bench::Options,
}

fn main() {
    if let Err(error) = bench::run(&Arguments::parse().options, &mut std::io::stdout()) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
