//! A mixture of experts, in a number of launches that depends on neither the rows nor the experts.
//!
//! The host never learns which experts the rows choose. The choices are grouped by expert on the
//! GPU, and one launch makes every expert's dense product. A few rows would seldom share an expert,
//! so each of their choices is multiplied alone. `source/experts/tiles.cu` explains the words.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaFunction;

use super::Cuda;
use super::compile::Program;
use super::gpu::{Address, Buffer, Gpu, WARP, arguments};
use super::matrix::PART;
use super::rows::{Float, Rows, THREADS, Vector, elementwise};
use crate::{ExpertWeights, Experts, Routing, WeightType, Weights};

/// These are `TILE_CHOICES`, `TILE_OUTPUTS`, `TILE_THREADS` and the size of a `Tile` in the source.
const TILE_CHOICES: usize = 128;
const TILE_OUTPUTS: usize = 128;
const TILE_THREADS: usize = 256;
const TILE_BYTES: usize = 3 * size_of::<u32>();

/// The kernels in which each warp works alone have so many warps a block.
const WARPS: usize = 4;

/// This is `WARP_OUTPUTS` in the source.
const WARP_OUTPUTS: usize = 4;

/// One projection of every expert.
pub struct ExpertMatrix {
    /// Neighbouring parts of one type and shape are one product.
    stacks: Vec<Stack>,
    count: usize,
    outputs: usize,
    depth: usize,
    router: Router,
}

/// The `Stack` of `products.cu`, with its weights and its kernels.
struct Stack {
    weights: Buffer,
    bias: Option<Vector>,
    height: usize,
    outputs: usize,
    multiply_choices: CudaFunction,
    multiply_tiles: CudaFunction,
    /// The type that `multiply_tiles` reads.
    tile_input: Float,
    /// The order of each expert's columns, if any has one.
    column_orders: Option<Buffer>,
}

struct Router {
    route: CudaFunction,
    group: CudaFunction,
    combine: CudaFunction,
    /// The routing's scales, which go to the GPU when they are first used.
    scales: RefCell<Option<(Vec<f32>, Buffer)>>,
}

/// The experts that a batch's rows have chosen.
struct Choices {
    count: usize,
    /// Each choice's expert, and its weight.
    chosen: Buffer,
    weights: Buffer,
    groups: Option<Groups>,
}

struct Groups {
    order: Buffer,
    tiles: Buffer,
    tile_count: usize,
}

impl Stack {
    fn new(cuda: &Cuda, count: usize, parts: &[Weights], biases: &[Vec<f32>]) -> Result<Self> {
        let (dtype, height) = (parts[0].dtype(), parts[0].shape()[0] / count);
        let tile_input = match dtype {
            _ if !cuda.tensor_cores => Float::F32,
            WeightType::F32 => Float::F32,
            WeightType::F16 => Float::F16,
            _ => Float::Bf16,
        };
        let kernel = |name| cuda.gpu.kernel(Program::Experts(dtype, tile_input), name);
        let orders = column_orders(&parts[0], count);
        Ok(Self {
            column_orders: orders.map(|own| cuda.gpu.upload(&own)).transpose()?,
            weights: cuda.upload_parts(parts)?,
            bias: (!biases.is_empty()).then(|| Vector::new(cuda, &biases.concat())).transpose()?,
            height,
            outputs: parts.len() * height,
            multiply_choices: kernel("multiply_choices")?,
            multiply_tiles: kernel("multiply_tiles")?,
            tile_input,
        })
    }

    fn input_type(&self, choices: &Choices) -> Float {
        if choices.groups.is_some() { self.tile_input } else { Float::F32 }
    }
}

/// Lists the columns of each of the `count` experts in their stored order, if any has one.
fn column_orders(part: &Weights, count: usize) -> Option<Vec<u32>> {
    let [rows, columns] = part.shape();
    let orders = Vec::from_iter((0..count).map(|expert| part.column_order(expert * rows / count)));
    let plain = || Vec::from_iter(0..columns as u32);
    let each = orders.iter().flat_map(|order| order.map_or_else(plain, |own| own.to_vec()));
    orders.iter().any(Option::is_some).then(|| each.collect())
}

impl Router {
    fn new(gpu: &Gpu) -> Result<Self> {
        let kernel = |name| gpu.kernel(Program::Routing, name);
        Ok(Self {
            route: kernel("route")?,
            group: kernel("group")?,
            combine: kernel("combine")?,
            scales: RefCell::default(),
        })
    }

    fn scales(&self, cuda: &Cuda, scales: &[f32]) -> Result<Address> {
        match &mut *self.scales.borrow_mut() {
            Some((known, buffer)) if known == scales => Ok(buffer.address),
            other => Ok(other.insert((scales.to_vec(), cuda.gpu.upload(scales)?)).1.address),
        }
    }
}

impl ExpertMatrix {
    pub(super) fn new(cuda: &Cuda, weights: &ExpertWeights) -> Result<Self> {
        let &ExpertWeights { count, ref parts, ref biases } = weights;
        let depth = parts[0].shape()[1];
        ensure!(
            depth.is_multiple_of(PART),
            "experts with a width of {depth} do not run on CUDA, which needs a multiple of {PART}; pass --device cpu"
        );
        ensure!(
            parts.iter().all(|own| own.shape()[0].is_multiple_of(count) && own.shape()[1] == depth)
        );
        let (mut stacks, mut biases) = (Vec::new(), &biases[..]);
        let form = |part: &Weights| (part.dtype(), part.shape(), column_orders(part, count));
        for parts in parts.chunk_by(|a, b| form(a) == form(b)) {
            let own =
                if biases.is_empty() { Some(biases) } else { biases.split_off(..parts.len()) };
            stacks.push(Stack::new(cuda, count, parts, own.context("a part lacks its bias")?)?);
        }
        let outputs = stacks.iter().map(|stack| stack.outputs).sum();
        Ok(Self { stacks, count, outputs, depth, router: Router::new(&cuda.gpu)? })
    }
}

impl Cuda {
    pub(super) fn mix(&self, x: &Rows, logits: &Rows, experts: &Experts<Self>) -> Result<Rows> {
        let Experts { routing, activation, gate_up, down } = experts;
        ensure!(
            x.count == logits.count && [gate_up.count, down.count] == [routing.scales.len(); 2]
        );
        let choices = self.choose(&gate_up.router, logits, routing)?;
        let product = Rows {
            product_input: down.stacks[0].input_type(&choices),
            ..self.multiply_by_chosen(x, gate_up, &choices)?
        };
        let hidden = self.activation(&product, *activation, true)?;
        drop(product);
        let results = self.multiply_by_chosen(&hidden, down, &choices)?;

        let out = self.alloc_rows([x.count, results.width], Float::F32)?;
        let (kernel, blocks) = (&gate_up.router.combine, elementwise(out.count, out.width));
        let arguments = arguments![
            results.address,
            choices.weights.address,
            routing.active,
            out.width,
            out.address
        ];
        // SAFETY: there are a result and a weight for each choice of each row.
        unsafe { self.gpu.launch(kernel, blocks, THREADS, arguments) }?;
        Ok(out)
    }

    fn choose(&self, router: &Router, logits: &Rows, routing: &Routing) -> Result<Choices> {
        let (experts, count) = (routing.scales.len(), logits.count * routing.active);
        ensure!(
            (logits.dtype, logits.width) == (Float::F32, experts)
                && (1..=experts).contains(&routing.active)
        );
        let words = || self.gpu.alloc(count * size_of::<u32>());
        let (chosen, weights) = (words()?, words()?);
        let arguments = arguments![
            logits.address,
            Vector::of_length(logits.bias.as_ref(), experts)?,
            logits.count,
            experts,
            routing.active,
            routing.renormalize,
            router.scales(self, &routing.scales)?,
            chosen.address,
            weights.address,
        ];
        let blocks = [logits.count.div_ceil(WARPS), 1];
        // SAFETY: a warp reaches only its own row of each, whose widths were checked.
        unsafe { self.gpu.launch(&router.route, blocks, WARPS * WARP, arguments) }?;
        if logits.count == 1 || 2 * count <= experts {
            return Ok(Choices { count, chosen, weights, groups: None });
        }

        let tile_count = count / TILE_CHOICES + experts;
        let (order, tiles) = (words()?, self.gpu.alloc(tile_count * TILE_BYTES)?);
        let arguments = arguments![chosen.address, count, order.address, tiles.address];
        // SAFETY: each choice is of one of the experts, whatever the logits were.
        unsafe { self.gpu.launch(&router.group, [experts, 1], THREADS, arguments) }?;
        Ok(Choices { count, chosen, weights, groups: Some(Groups { order, tiles, tile_count }) })
    }

    /// Returns each choice's product in f32. `x` has a row for each choice, or for each row's.
    fn multiply_by_chosen(
        &self,
        x: &Rows,
        matrix: &ExpertMatrix,
        choices: &Choices,
    ) -> Result<Rows> {
        ensure!(x.width == matrix.depth && choices.count.is_multiple_of(x.count));
        let out = self.alloc_rows([choices.count, matrix.outputs], Float::F32)?;
        let mut first = out.address;
        for stack in &matrix.stacks {
            let mut x = self.cast(x, stack.input_type(choices))?;
            if let Some(orders) = &stack.column_orders {
                let chosen = Some((choices.chosen.address, choices.count));
                // SAFETY: each expert has an order, and is as wide as `x`.
                x = unsafe { self.reorder_columns(&x, orders, chosen) }?;
            }
            let shape = [matrix.count, stack.height, stack.outputs, matrix.depth / PART];
            let shared = arguments![
                stack.weights.address,
                Vector::of_length(stack.bias.as_ref(), matrix.count * stack.outputs)?,
                shape.map(|size| size as u32),
                x.address,
                choices.count / x.count,
                first,
                out.width,
            ];
            let (kernel, blocks, threads, own): (_, _, _, &[_]) = match &choices.groups {
                Some(Groups { order, tiles, tile_count }) => (
                    &stack.multiply_tiles,
                    [stack.outputs.div_ceil(TILE_OUTPUTS), *tile_count],
                    TILE_THREADS,
                    arguments![order.address, tiles.address],
                ),
                None => (
                    &stack.multiply_choices,
                    [stack.outputs.div_ceil(WARPS * WARP_OUTPUTS), choices.count],
                    WARPS * WARP,
                    arguments![choices.chosen.address],
                ),
            };
            // SAFETY: the shapes were checked, and `x` was cast to the type that is read.
            unsafe { self.gpu.launch(kernel, blocks, threads, &[shared, own].concat()) }?;
            first = first.plus(stack.outputs * size_of::<f32>());
        }
        Ok(out)
    }
}
