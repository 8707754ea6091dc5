//! The backend for NVIDIA's GPUs: cuBLAS for the large products, and kernels of our own for the rest.
//!
//! The driver, cuBLAS and NVRTC are loaded at run time, and the kernels in `source/` are compiled
//! then, for the GPU at hand. So one build serves every card. A layer of 16-bit weights is nine
//! launches: two norms, four products, RoPE, attention and the gate. Each kernel writes the type that
//! the next product reads, and cuBLAS adds to the residual as it goes.

mod attention;
pub(crate) mod compile;
pub(crate) mod energy;
pub(crate) mod gpu;
mod head;
mod keys;
mod matrix;
mod plan;
mod rows;
mod self_test;

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use cudarc::driver::CudaFunction;

use self::attention::{AttentionKernels, Cache};
use self::compile::Program;
use self::gpu::{Buffer, Gpu};
use self::matrix::Matrix;
use self::plan::Plan;
use self::rows::{Float, Gather, Rows, Vector};
use self::self_test::Step;
use crate::{
    Activation, Attention, Backend, Batch, Device, Epilogue, Geometry, Heads, KvType, Linear,
    LogitsRequest, Lookup, Norm, Prediction, Rotary, WeightType, Weights, type_name,
};

pub struct Cuda {
    gpu: Arc<Gpu>,
    general: GeneralKernels,
    attention: Option<AttentionKernels>,
    /// The types whose products have had their self-test.
    tested_types: RefCell<Vec<WeightType>>,
    /// The RoPE tables, each with the number of its positions. They grow on demand.
    angles: RefCell<Vec<(Rotary, u32, Arc<Buffer>)>>,
}

struct GeneralKernels {
    normalize: CudaFunction,
    activate: CudaFunction,
    copy_rows: CudaFunction,
    copy_slices: CudaFunction,
    log_softmax: CudaFunction,
    sample: CudaFunction,
}

impl Cuda {
    pub fn new(device: &Device) -> Result<Self> {
        let gpu = device
            .cuda
            .clone()
            .with_context(|| format!("the CUDA kernels do not run on {device}"))?;
        let kernel = |name| gpu.kernel(Program::General, name);
        let general = GeneralKernels {
            normalize: kernel("normalize")?,
            activate: kernel("activate")?,
            copy_rows: kernel("copy_rows")?,
            copy_slices: kernel("copy_slices")?,
            log_softmax: kernel("log_softmax")?,
            sample: kernel("sample")?,
        };
        let (tested_types, angles) = Default::default();
        let cuda = Self { gpu, general, attention: None, tested_types, angles };
        cuda.require(Step::NormsAndHead, "norms and output layer")?;
        Ok(cuda)
    }

    /// Compiles and tests the attention for one shape of heads. If it should run on `tensor_cores`
    /// and that kernel is at fault, the plain one stands in, and the sentence returned says why.
    pub fn prepare_attention(
        &mut self,
        heads: Heads,
        kv: KvType,
        tensor_cores: bool,
    ) -> Result<Option<String>> {
        let (kernels, step) =
            (AttentionKernels::new(&self.gpu, heads, kv)?, Step::Attention(heads, kv));
        let mut fault = None;
        if tensor_cores && kernels.suits_tensor_cores(&self.gpu) {
            fault = match self.gpu.kernel(Program::TensorAttention(heads), "tensor_attention") {
                Ok(kernel) => {
                    self.attention.insert(kernels.clone()).tensor = Some(kernel);
                    let Some(fault) = step.fault(self)? else { return Ok(None) };
                    Some(fault)
                }
                Err(error) => Some(format!(
                    "did not compile ({})",
                    error.to_string().lines().next().unwrap_or_default()
                )),
            };
        }
        self.attention = Some(kernels);
        self.require(step, "attention")?;
        Ok(fault.map(|fault| format!("the attention on tensor cores {fault}")))
    }

    fn require(&self, step: Step, name: &str) -> Result<()> {
        match step.fault(self)? {
            Some(fault) => bail!("in a self-test, the GPU's {name} {fault}; pass --device cpu"),
            None => Ok(()),
        }
    }
}

impl Backend for Cuda {
    type Rows = Rows;
    type Matrix = Matrix;
    type Vector = Vector;
    type Cache = Cache;
    type Plan = Plan;

    fn name(&self) -> String {
        let is_plain = self.attention.as_ref().is_some_and(|kernels| kernels.tensor.is_none());
        let origin = if compile::sources_folder().is_some() { " (from a folder)" } else { "" };
        format!("{}{origin}", if is_plain { "cuda-plain" } else { "cuda" })
    }

    fn matrix(&self, parts: Vec<Weights>) -> Result<Matrix> {
        for dtype in parts.iter().map(Weights::dtype) {
            if !self.tested_types.borrow().contains(&dtype) {
                // The test makes a matrix too, so the type is listed first.
                self.tested_types.borrow_mut().push(dtype);
                self.require(Step::Products(dtype), &format!("{} products", type_name(dtype)))?;
            }
        }
        Matrix::new(self, &parts)
    }

    fn vector(&self, values: Vec<f32>) -> Result<Vector> {
        Vector::new(self, &values)
    }

    fn cache(&self, heads: Heads, kv: KvType) -> Cache {
        Cache::new(heads, kv)
    }

    fn reserve(&self, cache: &mut Cache, slots: usize) -> Result<()> {
        cache.grow(slots, &self.gpu).map(drop)
    }

    fn plan(&self, batch: &Batch, geometry: &Geometry) -> Result<Plan> {
        Plan::new(self, batch, geometry)
    }

    fn embed(&self, table: &Matrix, by: Lookup, scale: f32, plan: &Plan) -> Result<Rows> {
        let ids = match by {
            Lookup::Token => plan.tokens,
            Lookup::Position => plan.positions,
        };
        self.look_up(table, Gather { ids: plan.at(ids), count: plan.rows, scale })
    }

    fn norm(&self, x: &Rows, norm: &Norm<Vector>) -> Result<Rows> {
        self.normalize(x, norm, None, Float::F32)
    }

    fn linear(&self, x: &Rows, linear: &Linear<Self>) -> Result<Rows> {
        Ok(Rows { bias: linear.bias.clone(), ..self.multiply(x, &linear.matrix, None)? })
    }

    fn add(&self, x: Rows, y: &Rows) -> Result<Rows> {
        self.copy_rows(y, None, Some(&x), Float::F32)
    }

    fn add_normed(&self, residual: Rows, x: &Rows, norm: &Norm<Vector>) -> Result<Rows> {
        self.normalize(x, norm, Some(&residual), Float::F32)
    }

    fn activate(&self, x: &Rows, activation: Activation, gated: bool) -> Result<Rows> {
        self.activation(x, activation, gated)
    }

    fn project(
        &self,
        x: &Rows,
        norm: Option<&Norm<Vector>>,
        linear: &Linear<Self>,
        epilogue: Epilogue<Rows>,
    ) -> Result<Rows> {
        let input = self.input_type(&linear.matrix, x.count);
        let normed = norm.map(|norm| self.normalize(x, norm, None, input)).transpose()?;
        let x = normed.as_ref().unwrap_or(x);
        match epilogue {
            Epilogue::Nothing => self.linear(x, linear),
            Epilogue::Activate { activation, gated } => {
                self.activate(&self.linear(x, linear)?, activation, gated)
            }
            Epilogue::AddTo(residual) => {
                let sum = self.multiply(x, &linear.matrix, Some(residual))?;
                // The residual is read twice, so its bias is added now.
                self.cast(&Rows { bias: linear.bias.clone(), ..sum }, Float::F32)
            }
        }
    }

    fn attention(
        &self,
        qkv: Rows,
        attention: &Attention<Vector>,
        cache: &mut Cache,
        plan: &Plan,
    ) -> Result<Rows> {
        self.attend(&qkv, attention, cache, plan)
    }

    fn select(&self, x: &Rows, plan: &Plan) -> Result<Rows> {
        let gather =
            Gather { ids: plan.at(plan.requests.rows), count: plan.requests.count, scale: 1.0 };
        self.copy_rows(x, Some(gather), None, x.dtype)
    }

    fn head(
        &self,
        x: &Rows,
        matrix: &Matrix,
        soft_cap: Option<f32>,
        requests: &[LogitsRequest],
        plan: &Plan,
    ) -> Result<Vec<Prediction>> {
        self.predict(x, matrix, soft_cap, requests, plan)
    }

    fn check_errors(&self) -> Result<()> {
        self.gpu.synchronize()
    }

    fn upload(&self, values: &[f32], width: usize) -> Result<Rows> {
        Ok(Rows::of(Arc::new(self.gpu.upload(values)?), [values.len() / width, width], Float::F32))
    }

    fn download(&self, x: &Rows) -> Result<Vec<f32>> {
        self.cast(x, Float::F32)?.buffer.read(x.count * x.width)
    }
}
