//! The backend for NVIDIA's GPUs: cuBLAS for the large products, and kernels of our own for the rest.
//!
//! The driver, cuBLAS and NVRTC are loaded at run time, and the kernels in `source/` are compiled
//! then, for the GPU at hand. So one build serves every card. A layer of 16-bit weights is nine
//! launches: two norms, four products, RoPE, attention and the gate. Each kernel writes the type that
//! the next product reads, and cuBLAS adds to the residual as it goes.

mod attention;
pub(crate) mod compile;
mod delta_net;
pub(crate) mod energy;
mod experts;
pub(crate) mod gpu;
mod head;
mod keys;
mod matrix;
mod plan;
pub(crate) mod rows;
mod self_test;
mod store;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use cudarc::driver::CudaFunction;

use self::attention::AttentionKernels;
use self::compile::Program;
use self::delta_net::DeltaKernels;
use self::experts::ExpertMatrix;
use self::gpu::{Buffer, Gpu};
use self::matrix::Matrix;
use self::plan::Plan;
use self::rows::{Float, Gather, Rows, Vector};
use self::self_test::Step;
use self::store::Store;
use crate::{
    Activation, Attention, Backend, Batch, DeltaHeads, DeltaNet, Device, Epilogue, ExpertWeights,
    Experts, Geometry, Heads, KvType, Linear, LogitsRequest, Lookup, Norm, Prediction, Rotary,
    Weights,
};

pub struct Cuda {
    gpu: Arc<Gpu>,
    general: GeneralKernels,
    /// Attention and the experts may use our own kernels for tensor cores.
    tensor_cores: bool,
    attention: Vec<AttentionKernels>,
    delta_nets: Vec<DeltaKernels>,
    /// The steps of the self-test that have been required.
    tested: RefCell<Vec<Step>>,
    /// The RoPE tables, each with the number of its positions. They grow on demand.
    angles: RefCell<Vec<(Rotary, u32, Arc<Buffer>)>>,
}

struct GeneralKernels {
    normalize: CudaFunction,
    activate: CudaFunction,
    gate: CudaFunction,
    copy_rows: CudaFunction,
    copy_slices: CudaFunction,
    reorder_columns: CudaFunction,
    log_softmax: CudaFunction,
    sample: CudaFunction,
}

impl Cuda {
    /// Without `tensor_cores`, or before Ampere, attention and the experts use the plain kernels.
    pub fn new(device: &Device, tensor_cores: bool) -> Result<Self> {
        let gpu = device
            .cuda
            .clone()
            .with_context(|| format!("the CUDA kernels do not run on {device}"))?;
        let kernel = |name| gpu.kernel(Program::General, name);
        let general = GeneralKernels {
            normalize: kernel("normalize")?,
            activate: kernel("activate")?,
            gate: kernel("gate")?,
            copy_rows: kernel("copy_rows")?,
            copy_slices: kernel("copy_slices")?,
            reorder_columns: kernel("reorder_columns")?,
            log_softmax: kernel("log_softmax")?,
            sample: kernel("sample")?,
        };
        let tensor_cores = tensor_cores && gpu.is_ampere_or_later();
        let (attention, delta_nets, tested, angles) = Default::default();
        let cuda = Self { gpu, general, tensor_cores, attention, delta_nets, tested, angles };
        cuda.require(Step::NormsAndHead)?;
        Ok(cuda)
    }

    /// Compiles and tests the attention for one shape of heads. If it should run on tensor cores
    /// and that kernel is at fault, the plain one stands in, and the sentence returned says why.
    pub fn prepare_attention(&mut self, heads: Heads, kv: KvType) -> Result<Option<String>> {
        let (index, step) = (self.attention.len(), Step::Attention(heads, kv));
        self.attention.push(AttentionKernels::new(&self.gpu, heads, kv)?);
        let mut fault = None;
        if self.tensor_cores && self.attention[index].suits_tensor_cores() {
            fault = match self.gpu.kernel(Program::TensorAttention(heads, kv), "tensor_attention") {
                Ok(kernel) => {
                    self.attention[index].tensor = Some(kernel);
                    let Some(fault) = step.fault(self)? else { return Ok(None) };
                    self.attention[index].tensor = None;
                    Some(fault)
                }
                Err(error) => Some(format!(
                    "did not compile ({})",
                    error.to_string().lines().next().unwrap_or_default()
                )),
            };
        }
        self.require(step)?;
        Ok(fault.map(|fault| format!("the attention on tensor cores {fault}")))
    }

    /// Compiles and tests the recurrence for one shape of heads.
    pub fn prepare_recurrence(&mut self, heads: DeltaHeads) -> Result<()> {
        self.delta_nets.push(DeltaKernels::new(&self.gpu, heads.key_size)?);
        self.require(Step::Recurrence(heads))
    }

    /// Runs a step of the self-test, unless it has been run.
    fn require(&self, step: Step) -> Result<()> {
        if self.tested.borrow().contains(&step) {
            return Ok(());
        }
        // A test of products makes a matrix too, so the step is listed first.
        self.tested.borrow_mut().push(step);
        let Some(fault) = step.fault(self)? else { return Ok(()) };
        let may_be_plain = self.tensor_cores && matches!(step, Step::Experts(_));
        let fix =
            if may_be_plain { "--kernels cuda-plain or --device cpu" } else { "--device cpu" };
        bail!("in a self-test, the GPU's {step} {fault}; pass {fix}")
    }

    fn require_for_orders(&self, parts: &[Weights]) -> Result<()> {
        let has_order = parts.iter().any(Weights::has_column_order);
        if has_order { self.require(Step::ColumnOrder) } else { Ok(()) }
    }
}

impl Backend for Cuda {
    type Rows = Rows;
    type Matrix = Matrix;
    type ExpertLinear = ExpertMatrix;
    type Vector = Vector;
    type Cache = Store;
    type States = Store;
    type Plan = Plan;

    fn name(&self) -> String {
        let is_plain =
            !self.attention.is_empty() && self.attention.iter().all(|own| own.tensor.is_none());
        let origin = if compile::sources_folder().is_some() { " (from a folder)" } else { "" };
        format!("{}{origin}", if is_plain { "cuda-plain" } else { "cuda" })
    }

    fn matrix(&self, parts: Vec<Weights>) -> Result<Matrix> {
        parts.iter().try_for_each(|part| self.require(Step::Products(part.dtype())))?;
        self.require_for_orders(&parts)?;
        Matrix::new(self, &parts)
    }

    fn expert_linear(&self, weights: ExpertWeights) -> Result<ExpertMatrix> {
        weights.parts.iter().try_for_each(|part| self.require(Step::Experts(part.dtype())))?;
        self.require_for_orders(&weights.parts)?;
        ExpertMatrix::new(self, &weights)
    }

    fn vector(&self, values: Vec<f32>) -> Result<Vector> {
        Vector::new(self, &values)
    }

    fn cache(&self, heads: Heads, kv: KvType) -> Store {
        attention::cache(heads, kv)
    }

    fn reserve(&self, cache: &mut Store, slots: usize) -> Result<()> {
        cache.reserve(slots, &self.gpu).map(drop)
    }

    fn states(&self, heads: DeltaHeads) -> Store {
        delta_net::states(heads)
    }

    fn reserve_states(&self, states: &mut Store, count: usize) -> Result<()> {
        self.reserve(states, count)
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

    fn scale(&self, x: Rows, factor: f32) -> Result<Rows> {
        self.copy_columns(&x, None, 0..x.width, factor, None, Float::F32)
    }

    fn gate(&self, x: Rows, gates: &Rows, activation: Activation) -> Result<Rows> {
        self.gated(&x, gates, activation)
    }

    fn columns(&self, x: &Rows, columns: Range<usize>) -> Result<Rows> {
        self.copy_columns(x, None, columns, 1.0, None, Float::F32)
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
        cache: &mut Store,
        plan: &Plan,
    ) -> Result<Rows> {
        self.attend(&qkv, attention, cache, plan)
    }

    fn recurrence(
        &self,
        x: Rows,
        delta_net: &DeltaNet<Vector>,
        states: &mut Store,
        plan: &Plan,
    ) -> Result<Rows> {
        self.recur(&x, delta_net, states, plan)
    }

    fn experts(&self, x: &Rows, logits: &Rows, experts: &Experts<Self>) -> Result<Rows> {
        self.mix(x, logits, experts)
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
