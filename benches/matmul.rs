//! The rate of the tuned matrix products at real models' shapes: `cargo bench --bench matmul`.
//!
//! Arguments choose weight types and kernels, as in `cargo bench --bench matmul -- bf16 avx2`.

use std::time::{Duration, Instant};

use anyhow::Result;
use corvid_kernels::{Backend, Cpu, Isa, Linear, WeightType, Weights, type_name};

const TYPES: [WeightType; 8] = {
    use WeightType::*;
    [F32, F16, BF16, Q8_0, Q4_0, Q4K, Q5K, Q6K]
};
const ROWS: [usize; 5] = [1, 8, 64, 256, 512];

/// Each matrix's name, and its numbers of outputs and inputs.
const SHAPES: [(&str, [usize; 2]); 3] = [
    ("SmolLM2-135M gate and up", [3072, 576]),
    ("SmolLM2-135M down", [576, 1536]),
    ("Vicuna-7B down", [4096, 11008]),
];

/// Copies of a matrix take turns up to this size, so that weights come from memory, as in a model.
const BEYOND_CACHE: usize = 128 << 20;

fn noise([rows, columns]: [usize; 2]) -> Result<Weights> {
    let values = Vec::from_iter(
        (0..rows * columns).map(|index| (index * 7919 % 2003) as f32 / 1001.0 - 1.0),
    );
    Weights::from_f32([rows, columns], &values)
}

/// Returns the median time of one product, in seconds.
fn time(cpu: &Cpu, copies: &[Linear<Cpu>], rows: usize, inputs: usize) -> Result<f64> {
    let x = cpu.upload(&noise([rows, inputs])?.to_f32()?, inputs)?;
    let (mut samples, start) = (Vec::new(), Instant::now());
    for linear in copies.iter().cycle() {
        let sample = Instant::now();
        cpu.linear(&x, linear)?;
        samples.push(sample.elapsed());
        if samples.len() >= 3 && start.elapsed() > Duration::from_millis(200) {
            break;
        }
    }
    samples.sort();
    Ok(samples[samples.len() / 2].as_secs_f64())
}

fn copies(
    cpu: &Cpu,
    dtype: WeightType,
    shape: [usize; 2],
    size: usize,
) -> Result<Vec<Linear<Cpu>>> {
    let weights = noise(shape)?.convert(dtype)?;
    let copy = |_| {
        let matrix = cpu.matrix(vec![Weights::new(dtype, shape, weights.bytes().to_vec())?])?;
        Ok(Linear { matrix, bias: None })
    };
    (0..BEYOND_CACHE.div_ceil(size)).map(copy).collect()
}

fn main() -> Result<()> {
    let chosen = Vec::from_iter(std::env::args().skip(1));
    let is_chosen = |name: &str| chosen.iter().any(|argument| argument == name);
    let mut isas = Isa::available();
    isas.retain(|isa| is_chosen(isa.name()));
    let mut types = Vec::from(TYPES);
    types.retain(|&dtype| {
        is_chosen(&type_name(dtype)) || !TYPES.map(type_name).iter().any(|name| is_chosen(name))
    });

    let threads = std::thread::available_parallelism()?.get();
    println!("G operations a second on {threads} threads: the peak, then at {ROWS:?} rows");
    for isa in if isas.is_empty() { Isa::available().into_iter().take(1).collect() } else { isas } {
        let cpu = Cpu::new(isa, threads)?;
        for &dtype in &types {
            for (name, shape @ [outputs, inputs]) in SHAPES {
                let Some(size) = Weights::size_of(dtype, shape) else { continue };
                let copies = copies(&cpu, dtype, shape, size)?;
                print!(
                    "{:12}{:6}{name:26}{:7.0}",
                    isa.name(),
                    type_name(dtype),
                    cpu.peak(dtype) / 1e9
                );
                for rows in ROWS {
                    let operations = (2 * rows * outputs * inputs) as f64;
                    print!("{:7.0}", operations / time(&cpu, &copies, rows, inputs)? / 1e9);
                }
                println!();
            }
        }
    }
    Ok(())
}
