//! Runs the kernels' own source on the CPU, under AddressSanitizer. `main.cpp` has the protocol.

use std::fs::File;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use half::f16;
use tempfile::TempDir;

use super::{Argument, Launch, Launcher};

pub struct Shim(TempDir);

impl Shim {
    pub fn compile(source: &str) -> Result<Self> {
        const FLAGS: &str = "-std=c++20 -O1 -g1 -fsanitize=address,bounds,alignment,shift \
            -fno-sanitize-recover=all -fno-strict-aliasing -o kernels kernels.cpp";
        let folder = tempfile::tempdir()?;
        let program = [include_str!("cuda.h"), source, include_str!("main.cpp")].concat();
        std::fs::write(folder.path().join("kernels.cpp"), program)?;
        run(Command::new("g++").args(FLAGS.split_whitespace()).current_dir(&folder))?;
        Ok(Self(folder))
    }
}

impl Launcher for Shim {
    /// Fills the matrix with NaN, so that a value that is never written shows.
    fn alloc_output(&self, [rows, columns]: [usize; 2]) -> Result<Tensor> {
        Ok(Tensor::from_vec(vec![f32::NAN; rows * columns], (rows, columns), &Device::Cpu)?)
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let [x, y] = launch.blocks;
        let mut words = vec![x as u32, y as u32, launch.threads as u32];
        for argument in launch.arguments {
            words.extend(match *argument {
                Argument::Null => vec![0],
                Argument::Integer(value) => vec![1, value],
                Argument::Float(value) => vec![2, value.to_bits()],
                Argument::Read(tensor) => array(tensor, false)?,
                Argument::Write(tensor) => array(tensor, true)?,
            });
        }
        let input = self.0.path().join("input");
        std::fs::write(&input, bytemuck::cast_slice(&words))?;
        let mut command = Command::new(self.0.path().join("kernels"));
        let output = run(command.arg(launch.kernel.name()).stdin(File::open(input)?))?;
        let mut rest = &output[..];
        for argument in launch.arguments {
            if let Argument::Write(tensor) = argument {
                let size = tensor.elem_count() * tensor.dtype().size_in_bytes();
                let bytes = rest.split_off(..size).context("the output is short")?;
                let fresh =
                    Tensor::from_raw_buffer(bytes, tensor.dtype(), tensor.dims(), &Device::Cpu)?;
                tensor.slice_set(&fresh, 0, 0)?;
            }
        }
        Ok(())
    }

    fn product(&self, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
        ensure!(x.is_contiguous() && weights.is_contiguous() && x.dtype() == weights.dtype());
        Ok(x.to_dtype(DType::F32)?.matmul(&weights.to_dtype(DType::F32)?.t()?)?)
    }
}

fn array(tensor: &Tensor, written: bool) -> Result<Vec<u32>> {
    ensure!(tensor.is_contiguous(), "a tensor is not contiguous");
    let values = tensor.flatten_all()?;
    let (kind, words) = match tensor.dtype() {
        DType::U32 => (3, values.to_vec1()?),
        DType::F32 => (4, bytemuck::cast_vec(values.to_vec1::<f32>()?)),
        _ => (5, bytemuck::pod_collect_to_vec(&values.to_vec1::<f16>()?)),
    };
    Ok([vec![kind, written.into(), 4 * words.len() as u32], words].concat())
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
