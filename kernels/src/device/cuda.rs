//! NVIDIA's GPUs. Every call to the driver, NVRTC or cuBLAS that does not go through candle is
//! here.
//!
//! Each device has one stream, which orders its allocations, launches, copies and frees. So an
//! address stays good for all work that is queued while its tensor lives.

use std::ffi::c_void;

use anyhow::{Context, Result, anyhow, bail};
use candle_core::cuda::cudarc::cublas::{result::gemm_ex, sys as blas};
use candle_core::cuda::cudarc::driver::{
    CudaContext, CudaFunction, DevicePtr, LaunchConfig, PushKernelArg, result, sys,
};
use candle_core::cuda::cudarc::nvrtc::{CompileError, CompileOptions, compile_ptx_with_opts};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, DType, Storage, Tensor};
use half::{bf16, f16};

use super::{Device, DeviceName, GpuMemory, Platform};
use crate::cuda::{Argument, Kernel, Launch, Launcher, source};
use crate::{Heads, KvType};

pub const PLATFORM: Option<Platform> = Some(Platform::Cuda);

pub fn count() -> Result<usize> {
    let count = CudaContext::device_count().map_err(|error| anyhow!("{:?}", error.0))?;
    Ok(count as usize)
}

pub fn open(ordinal: usize) -> Result<Device> {
    // candle's usual stream is a different one on each thread.
    let candle = candle_core::Device::new_cuda_with_stream(ordinal)?;
    let device = candle.as_cuda_device()?;
    // SAFETY: the events order work between streams, and there is only one.
    unsafe { device.disable_event_tracking() };
    let context = device.cuda_stream().context().clone();
    if let Some(pool) = memory_pool(&context)? {
        // By default the pool returns its free memory at each wait, and must then map it again.
        let (attribute, mut keep) =
            (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: the pool is the driver's own, and this attribute is a 64-bit integer.
        unsafe { result::mem_pool::set_attribute(pool, attribute, (&raw mut keep).cast()) }?;
    }
    Ok(Device {
        name: DeviceName::Gpu(Platform::Cuda, ordinal),
        model: Some(context.name()?),
        // candle leaves out its bf16 kernels before Ampere.
        has_bf16: context.compute_capability()? >= (8, 0),
        candle,
    })
}

/// Returns the memory pool that cudarc allocates from, if the device has one.
fn memory_pool(context: &CudaContext) -> Result<Option<sys::CUmemoryPool>> {
    // SAFETY: the device is that of a live context.
    let get = || unsafe { result::device::get_mem_pool(context.cu_device()) };
    Ok(context.has_async_alloc().then(get).transpose()?)
}

pub fn memory(device: &candle_core::Device) -> Result<GpuMemory> {
    let context = device.as_cuda_device()?.cuda_stream().context().clone();
    context.synchronize()?;
    if let Some(pool) = memory_pool(&context)? {
        // SAFETY: the pool is the driver's own, and only its unused memory goes.
        unsafe { result::mem_pool::trim_to(pool, 0) }?;
    }
    let (free, total) = context.mem_get_info()?;
    Ok(GpuMemory { free, total })
}

pub fn compile(
    device: &candle_core::Device,
    heads: Heads,
    kv: KvType,
) -> Result<Box<dyn Launcher>> {
    let device = device.as_cuda_device()?.clone();
    let context = device.cuda_stream().context().clone();
    // These are the targets that `tests/cuda/compile.py` checks. The driver translates their PTX
    // for any later GPU.
    let arch = match context.compute_capability()? {
        (9.., _) => "compute_90",
        (8, _) => "compute_80",
        _ => "compute_75",
    };
    let options = CompileOptions { arch: Some(arch), ..CompileOptions::default() };
    let ptx = compile_ptx_with_opts(source(heads, kv)?, options).map_err(|error| match error {
        CompileError::CompileError { log, .. } => anyhow!("NVRTC: {}", log.to_string_lossy()),
        other => other.into(),
    })?;
    let module = context.load_module(ptx)?;
    let functions = Kernel::ALL.iter().map(|kernel| module.load_function(kernel.name()));
    Ok(Box::new(Driver { functions: functions.collect::<Result<_, _>>()?, device }))
}

struct Driver {
    device: CudaDevice,
    /// The compiled kernels, in the order of [`Kernel::ALL`].
    functions: Vec<CudaFunction>,
}

impl Driver {
    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { bail!("a tensor is not on the GPU") };
        let (first, _) = layout.contiguous_offsets().context("a tensor is not contiguous")?;
        let stream = self.device.cuda_stream();
        let base = match tensor.dtype() {
            DType::U32 => storage.as_cuda_slice::<u32>()?.device_ptr(&stream).0,
            DType::F16 => storage.as_cuda_slice::<f16>()?.device_ptr(&stream).0,
            DType::BF16 => storage.as_cuda_slice::<bf16>()?.device_ptr(&stream).0,
            _ => storage.as_cuda_slice::<f32>()?.device_ptr(&stream).0,
        };
        Ok(base + (first * tensor.dtype().size_in_bytes()) as u64)
    }
}

impl Launcher for Driver {
    fn alloc_output(&self, [rows, columns]: [usize; 2]) -> Result<Tensor> {
        // SAFETY: any bits are an f32.
        let values = unsafe { self.device.alloc::<f32>(rows * columns) }?;
        let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(values, self.device.clone()));
        Ok(Tensor::from_storage(storage, (rows, columns), BackpropOp::none(), false))
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        // The driver reads as many low bytes of each word as the parameter has.
        let words = launch.arguments.iter().map(|argument| match *argument {
            Argument::Read(tensor) | Argument::Write(tensor) => self.address(tensor),
            Argument::Null => Ok(0),
            Argument::Integer(value) => Ok(value.into()),
            Argument::Float(value) => Ok(value.to_bits().into()),
        });
        let (words, stream) = (words.collect::<Result<Vec<u64>>>()?, self.device.cuda_stream());
        let mut builder = stream.launch_builder(&self.functions[launch.kernel as usize]);
        for word in &words {
            builder.arg(word);
        }
        let config = LaunchConfig {
            grid_dim: (launch.blocks[0] as u32, launch.blocks[1] as u32, 1),
            block_dim: (launch.threads as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the caller vouches for the arguments and the shape.
        unsafe { builder.launch(config) }?;
        Ok(())
    }

    fn product(&self, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
        use blas::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        use blas::cudaDataType::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};
        let ((rows, depth), (outputs, columns)) = (x.dims2()?, weights.dims2()?);
        let dtype = match (x.dtype(), weights.dtype()) {
            (DType::F16, DType::F16) if depth == columns => CUDA_R_16F,
            (DType::BF16, DType::BF16) if depth == columns => CUDA_R_16BF,
            _ => bail!("cannot multiply {x:?} by {weights:?}"),
        };
        // Allocating also makes this device current, which cuBLAS needs.
        let out = self.alloc_output([rows, outputs])?;
        let [m, n, k] = [outputs, rows, depth].map(|size| size as i32);
        let (one, zero) = (1f32, 0f32);
        // SAFETY: the three are contiguous and of the types named. Read by columns, as cuBLAS does,
        // `weights` is k by m, `x` is k by n, and `out` is m by n.
        unsafe {
            gemm_ex(
                *self.device.cublas_handle().handle(),
                CUBLAS_OP_T,
                CUBLAS_OP_N,
                m,
                n,
                k,
                (&raw const one).cast(),
                self.address(weights)? as *const c_void,
                dtype,
                k,
                self.address(x)? as *const c_void,
                dtype,
                k,
                (&raw const zero).cast(),
                self.address(&out)? as *mut c_void,
                CUDA_R_32F,
                m,
                blas::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }?;
        Ok(out)
    }
}
