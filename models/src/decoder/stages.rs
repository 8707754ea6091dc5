//! The decoder with only a few layers in memory, and the hidden states between them on the host.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{Backend, Batch, Geometry, KvType};

use super::load::{Loader, ReadTensor};
use super::{Device, Layer};
use crate::architecture::Architecture;

/// The hidden states of one batch, between two layers.
#[derive(Clone)]
pub struct Hidden {
    pub values: Vec<f32>,
    /// What the layers take from the tokens alone, in a network that has such inputs.
    pub layer_inputs: Option<Arc<[f32]>>,
}

/// The parts of a forward pass. Each batch holds whole sequences, so it needs nothing of another.
pub trait Stages: Send {
    fn kernels(&self) -> String;

    fn embed(&mut self, batches: &[Batch], read_tensor: ReadTensor) -> Result<Vec<Hidden>>;

    /// Loads these layers in place of any others. None may use the keys of a layer before them.
    fn load(&mut self, layers: Range<usize>, read_tensor: ReadTensor) -> Result<()>;

    /// Takes the batch through the layers that are loaded.
    fn run(&mut self, batch: &Batch, hidden: &Hidden) -> Result<Hidden>;

    /// Applies the last norm to rows of hidden states, which makes them the output layer's input.
    fn finish(&mut self, rows: &[f32], read_tensor: ReadTensor) -> Result<Vec<f32>>;
}

pub struct StagedDecoder<B: Backend> {
    /// There is one, which is lent to each loader in turn.
    devices: Vec<Device<B>>,
    architecture: Architecture,
    kv: KvType,
    layers: Vec<Layer<B>>,
}

impl<B: Backend> StagedDecoder<B> {
    pub fn new(backend: B, architecture: &Architecture, kv: KvType) -> Self {
        let (devices, architecture) = (vec![Device::new(backend)], architecture.clone());
        Self { devices, architecture, kv, layers: Vec::new() }
    }

    /// Frees the layers that are loaded, and lets `load` read other tensors.
    fn with_loader<T>(
        &mut self,
        read_tensor: ReadTensor,
        load: impl FnOnce(&mut Loader<B>) -> Result<T>,
    ) -> Result<T> {
        self.layers.clear();
        let backends = take(&mut self.devices).into_iter().map(|device| device.backend);
        let mut loader = Loader::new(backends, &self.architecture, self.kv, read_tensor);
        let loaded = B::scoped(|| load(&mut loader));
        (self.devices, self.layers) = (loader.devices, loader.layers);
        loaded
    }

    fn plan(&self, batch: &Batch) -> Result<B::Plan> {
        let (heads, rotaries) = (&self.architecture.head_shapes(), self.architecture.rotaries());
        let geometry = Geometry { heads, rotaries, vocabulary: self.architecture.vocabulary };
        self.devices[0].backend.plan(batch, &geometry)
    }
}

impl<B: Backend> Stages for StagedDecoder<B> {
    fn kernels(&self) -> String {
        self.devices[0].backend.name()
    }

    fn embed(&mut self, batches: &[Batch], read_tensor: ReadTensor) -> Result<Vec<Hidden>> {
        let embedding = self.with_loader(read_tensor, |loader| loader.embedding())?;
        let backend = &self.devices[0].backend;
        let look_up = |batch| {
            let (hidden, inputs) = embedding.look_up(backend, &self.plan(batch)?)?;
            let inputs = inputs.map(|rows| backend.download(&rows)).transpose()?;
            Ok(Hidden { values: backend.download(&hidden)?, layer_inputs: inputs.map(Arc::from) })
        };
        batches.iter().map(|batch| B::scoped(|| look_up(batch))).collect()
    }

    fn load(&mut self, layers: Range<usize>, read_tensor: ReadTensor) -> Result<()> {
        self.with_loader(read_tensor, |loader| {
            loader.first_layer = layers.start;
            loader.add_layers(layers.len())
        })
    }

    fn run(&mut self, batch: &Batch, Hidden { values, layer_inputs }: &Hidden) -> Result<Hidden> {
        B::scoped(|| {
            let (plan, device) = (self.plan(batch)?, &mut self.devices[0]);
            let upload =
                |values: &[f32]| device.backend.upload(values, values.len() / batch.rows.len());
            let (mut rows, inputs) =
                (upload(values)?, layer_inputs.as_deref().map(upload).transpose()?);
            for layer in &self.layers {
                let mixed = layer.mix(device, &rows, &plan)?;
                rows = layer.finish(&device.backend, rows, mixed, inputs.as_ref())?;
            }
            Ok(Hidden {
                values: device.backend.download(&rows)?,
                layer_inputs: layer_inputs.clone(),
            })
        })
    }

    fn finish(&mut self, rows: &[f32], read_tensor: ReadTensor) -> Result<Vec<f32>> {
        let norm = self.with_loader(read_tensor, |loader| loader.final_norm())?;
        let (backend, width) = (&self.devices[0].backend, self.architecture.hidden_size);
        B::scoped(|| backend.download(&backend.norm(&backend.upload(rows, width)?, &norm)?))
    }
}
