//! One NVIDIA GPU. Every call to its driver and to cuBLAS is here.
//!
//! It has one stream, which orders its allocations, launches, copies and frees. So an address stays
//! good for all work that is queued while its buffer lives.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use bytemuck::Pod;
use cudarc::cublas::{self, CudaBlas};
use cudarc::driver::sys::{CUdevice_attribute, CUmemPool_attribute, CUmemoryPool};
use cudarc::driver::{
    self, CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, LaunchConfig,
    PushKernelArg,
};
use cudarc::nvrtc::{self, Ptx};

use super::compile::{Program, compile};
use super::rows::Float;
use crate::GpuMemory;

pub const WARP: usize = 32;

/// This is the absent index of `common.cu`.
pub const NONE: u32 = u32::MAX;

pub struct Gpu {
    /// The compute capability, such as 90 for Hopper.
    pub capability: u32,
    pub multiprocessors: usize,
    stream: Arc<CudaStream>,
    blas: ManuallyDrop<CudaBlas>,
    modules: Mutex<Vec<(Program, Arc<CudaModule>)>>,
    held_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
}

/// Memory on a GPU.
pub struct Buffer {
    pub address: Address,
    memory: CudaSlice<u8>,
    gpu: Arc<Gpu>,
}

#[derive(Debug, Clone, Copy)]
pub struct Address(u64);

/// One argument of a kernel, of which the driver reads as many low bytes as the parameter has.
#[derive(Clone, Copy)]
pub struct Argument(u128);

/// `out = x · weightsᵀ`, or `out += x · weightsᵀ`, summed in f32. Both inputs are dense.
#[derive(Clone, Copy)]
pub struct Gemm {
    pub inputs: Float,
    pub x: Address,
    pub weights: Address,
    pub out: Address,
    pub rows: usize,
    pub outputs: usize,
    pub depth: usize,
    /// The width of a row of `out`.
    pub stride: usize,
    pub accumulate: bool,
}

impl Gpu {
    /// cudarc loads each library on first use, and would panic if it were missing.
    pub fn count() -> Result<usize> {
        // SAFETY: loading NVIDIA's libraries has no conditions.
        let is_present = unsafe { driver::sys::is_culib_present() };
        ensure!(is_present, "NVIDIA's driver, libcuda, is not installed");
        Ok(CudaContext::device_count().map_err(|error| anyhow!("{:?}", error.0))? as usize)
    }

    pub fn open(ordinal: usize) -> Result<Arc<Self>> {
        // SAFETY: loading NVIDIA's libraries has no conditions.
        let present = unsafe {
            [("cuBLAS", cublas::sys::is_culib_present()), ("NVRTC", nvrtc::sys::is_culib_present())]
        };
        for (name, is_present) in present {
            ensure!(
                is_present,
                "{name} was not found: install CUDA 12 or 13, or add its folder to LD_LIBRARY_PATH"
            );
        }
        let context = CudaContext::new(ordinal)?;
        // SAFETY: the events order work between streams, and no buffer is used on a second one.
        unsafe { context.disable_event_tracking() };
        if let Some(pool) = memory_pool(&context)? {
            // By default the pool returns its free memory at each wait, and must then map it again.
            let (attribute, mut keep) =
                (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
            // SAFETY: the pool is the driver's own, and this attribute is a 64-bit integer.
            unsafe {
                driver::result::mem_pool::set_attribute(pool, attribute, (&raw mut keep).cast())
            }?;
        }
        let ((major, minor), stream) = (context.compute_capability()?, context.new_stream()?);
        ensure!(
            (major, minor) >= (7, 5),
            "its compute capability is {major}.{minor}, and 7.5 is the least"
        );
        let multiprocessors =
            context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let blas = CudaBlas::new(stream.clone()).map_err(|error| {
            anyhow!("cuBLAS did not start, and may be newer than the driver: {:?}", error.0)
        })?;
        Ok(Arc::new(Self {
            capability: (10 * major + minor) as u32,
            multiprocessors: multiprocessors as usize,
            blas: ManuallyDrop::new(blas),
            stream,
            modules: Mutex::default(),
            held_bytes: AtomicUsize::new(0),
            peak_bytes: AtomicUsize::new(0),
        }))
    }

    pub fn name(&self) -> Result<String> {
        Ok(self.stream.context().name()?)
    }

    pub fn uuid(&self) -> Result<[u8; 16]> {
        Ok(bytemuck::cast(self.stream.context().uuid()?.bytes))
    }

    /// Ampere brought bf16, and the tensor-core instructions of our attention.
    pub fn is_ampere_or_later(&self) -> bool {
        self.capability >= 80
    }

    pub fn memory(&self) -> Result<GpuMemory> {
        let context = self.stream.context();
        context.synchronize()?;
        if let Some(pool) = memory_pool(context)? {
            // SAFETY: the pool is the driver's own, and only its unused memory goes.
            unsafe { driver::result::mem_pool::trim_to(pool, 0) }?;
        }
        let (free, total) = context.mem_get_info()?;
        Ok(GpuMemory { free, total })
    }

    /// Returns the most that its buffers have held at one time.
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes.load(Relaxed)
    }

    /// Waits for all work, and fails if any of it did.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    /// Allocates memory for a kernel or a copy to fill.
    pub fn alloc(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        // SAFETY: any bits are a byte. The driver refuses a size of 0.
        let memory = unsafe { self.stream.alloc::<u8>(bytes.max(1)) }?;
        let held = self.held_bytes.fetch_add(memory.len(), Relaxed) + memory.len();
        self.peak_bytes.fetch_max(held, Relaxed);
        let address = Address(memory.device_ptr(&self.stream).0);
        Ok(Buffer { address, memory, gpu: self.clone() })
    }

    pub fn upload<T: Pod>(self: &Arc<Self>, values: &[T]) -> Result<Buffer> {
        let mut buffer = self.alloc(size_of_val(values))?;
        buffer.write(0, bytemuck::cast_slice(values))?;
        Ok(buffer)
    }

    /// Compiles the program, unless it has been already, and returns one of its kernels.
    pub fn kernel(&self, program: Program, name: &str) -> Result<CudaFunction> {
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        let module = match modules.iter().find(|(own, _)| *own == program) {
            Some((_, module)) => module.clone(),
            None => {
                let cubin = compile(&program.source()?, self.capability, &[])?.cubin;
                let module = self.stream.context().load_module(Ptx::from_binary(cubin))?;
                modules.push((program, module.clone()));
                module
            }
        };
        module.load_function(name).with_context(|| format!("the source has no kernel '{name}'"))
    }

    /// # Safety
    /// The arguments must be those of the kernel, and hold all that it reaches at this shape.
    pub unsafe fn launch(
        &self,
        kernel: &CudaFunction,
        [x, y]: [usize; 2],
        threads: usize,
        arguments: &[Argument],
    ) -> Result<()> {
        let mut builder = self.stream.launch_builder(kernel);
        for Argument(bits) in arguments {
            builder.arg(bits);
        }
        let (grid_dim, block_dim) =
            ((x.try_into()?, y.try_into()?, 1), (threads.try_into()?, 1, 1));
        // SAFETY: the caller vouches for the arguments and the shape.
        unsafe { builder.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }?;
        Ok(())
    }

    /// # Safety
    /// The three addresses must hold matrices of those shapes and types.
    pub unsafe fn gemm(&self, gemm: Gemm) -> Result<()> {
        use cublas::sys::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC};
        use cublas::sys::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT;
        use cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        use cublas::sys::cudaDataType::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};
        let (inputs, sums) = match gemm.inputs {
            // No setting of the environment can turn this one into TF32.
            Float::F32 => (CUDA_R_32F, CUBLAS_COMPUTE_32F_PEDANTIC),
            Float::F16 => (CUDA_R_16F, CUBLAS_COMPUTE_32F),
            Float::Bf16 => (CUDA_R_16BF, CUBLAS_COMPUTE_32F),
        };
        let (m, n, k) = (gemm.outputs.try_into()?, gemm.rows.try_into()?, gemm.depth.try_into()?);
        let (alpha, beta) = (1f32, f32::from(u8::from(gemm.accumulate)));
        self.stream.context().bind_to_thread()?;
        // SAFETY: read by columns, as cuBLAS does, `weights` is k by m, `x` is k by n, and `out` is m by n.
        unsafe {
            cublas::result::gemm_ex(
                *self.blas.handle(),
                CUBLAS_OP_T,
                CUBLAS_OP_N,
                m,
                n,
                k,
                (&raw const alpha).cast(),
                gemm.weights.0 as _,
                inputs,
                k,
                gemm.x.0 as _,
                inputs,
                k,
                (&raw const beta).cast(),
                gemm.out.0 as _,
                CUDA_R_32F,
                gemm.stride.try_into()?,
                sums,
                CUBLAS_GEMM_DFALT,
            )
        }?;
        Ok(())
    }
}

/// Returns the memory pool that cudarc allocates from, if the device has one.
fn memory_pool(context: &CudaContext) -> Result<Option<CUmemoryPool>> {
    // SAFETY: the device is that of a live context.
    let get = || unsafe { driver::result::device::get_mem_pool(context.cu_device()) };
    Ok(context.has_async_alloc().then(get).transpose()?)
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // The wait also makes the context current, as cuBLAS needs. After a kernel's fault, cudarc
        // could panic over the handle, and so hide that fault.
        if self.synchronize().is_ok() {
            // SAFETY: nothing uses the handle after this.
            unsafe { ManuallyDrop::drop(&mut self.blas) };
        }
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Gpu").field("capability", &self.capability).finish_non_exhaustive()
    }
}

impl Buffer {
    /// The driver has taken its copy of `bytes` when this returns, since they are not pinned.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        Ok(self
            .gpu
            .stream
            .memcpy_htod(bytes, &mut self.memory.slice_mut(offset..offset + bytes.len()))?)
    }

    /// Copies all of a smaller buffer to the start of this one.
    pub fn copy_from(&mut self, other: &Self) -> Result<()> {
        Ok(self.gpu.stream.memcpy_dtod(&other.memory, &mut self.memory)?)
    }

    /// Waits for all work, and returns the first `count` values.
    pub fn read<T: Pod>(&self, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        self.gpu.stream.memcpy_dtoh(&self.memory.slice(..bytes.len()), bytes)?;
        self.gpu.synchronize()?;
        Ok(values)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.gpu.held_bytes.fetch_sub(self.memory.len(), Relaxed);
        // The memory is freed next, perhaps on a thread that has not used this GPU.
        let context = self.gpu.stream.context();
        context.record_err(context.bind_to_thread());
    }
}

impl Address {
    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

impl From<Address> for Argument {
    fn from(Address(address): Address) -> Self {
        Self(address.into())
    }
}

/// An absent array is a null pointer.
impl From<Option<Address>> for Argument {
    fn from(address: Option<Address>) -> Self {
        address.map_or(Self(0), Self::from)
    }
}

/// This is the `Rows` of `common.cu`.
impl From<(Address, Float)> for Argument {
    fn from((Address(address), dtype): (Address, Float)) -> Self {
        Self(u128::from(address) | (dtype as u128) << 64)
    }
}

/// This is a struct of up to four words.
impl<const N: usize> From<[u32; N]> for Argument {
    fn from(words: [u32; N]) -> Self {
        const { assert!(N <= 4) };
        Self(words.iter().rfold(0, |high, &word| high << 32 | u128::from(word)))
    }
}

/// This is a struct of a pointer and two words.
impl From<(Option<Address>, [u32; 2])> for Argument {
    fn from((address, words): (Option<Address>, [u32; 2])) -> Self {
        Self(Self::from(address).0 | Self::from(words).0 << 64)
    }
}

/// The kernels take sizes as 32 bits, and every size is the length of one row or column.
impl From<usize> for Argument {
    fn from(size: usize) -> Self {
        Self(size as u128)
    }
}

impl From<bool> for Argument {
    fn from(flag: bool) -> Self {
        Self(flag.into())
    }
}

impl From<f32> for Argument {
    fn from(value: f32) -> Self {
        Self(value.to_bits().into())
    }
}

macro_rules! arguments {
    ($($argument:expr),* $(,)?) => { &[$($crate::cuda::gpu::Argument::from($argument)),*] };
}
pub(super) use arguments;
