//! Fetching a model's weights, and loading them into a decoder.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::{Unit, refuse};
use corvid_kernels::{
    Batch, LogitsRequest, OutOfMemory, Previous, Row, Slot, StateLink, WeightType,
};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::architecture::{Architecture, TensorKind};
use crate::checkpoint::Checkpoint;
use crate::decoder::Network;
use crate::gguf;
use crate::head::Head;
use crate::model::Model;
use crate::placement::{BuiltDecoder, Placement};
use crate::precision::Precision;
use crate::recipe::{Footprint, Recipe};

/// A model's weights on their devices.
pub struct Loaded {
    pub decoder: Box<dyn Network>,
    /// The kernels' name, for the manifest.
    pub kernels: String,
    /// Each CUDA kernel that gave way to the portable one, with the reason.
    pub fallbacks: Vec<String>,
    /// The number of layers that each device holds.
    pub layers_by_device: Vec<usize>,
    pub footprint: Footprint,
    /// The architecture with the details that only the weights tell.
    pub architecture: Architecture,
    /// The files that the weights came from.
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) threads: Arc<ThreadPool>,
}

impl Loaded {
    /// Reserves a GPU's KV cache and states, and runs a batch of each size that has kernels of its
    /// own. Those load on first use, which would otherwise count as the model's time.
    pub fn warm_up(&mut self, slots: usize, states: usize) -> Result<()> {
        self.decoder.reserve(slots, states)?;
        let (is_recurrent, link) =
            (self.footprint.state_bytes > 0, StateLink { previous: Previous::Start, keep: None });
        for count in [1, 8, 64].map(|count| slots.min(count)) {
            let rows = Vec::from_iter((0..count as u32).map(|slot| Row {
                token: 0,
                position: 0,
                slot: Slot(slot),
            }));
            let requests = Vec::from_iter((0..count).map(|row| LogitsRequest {
                row,
                targets: vec![0],
                draws: Vec::new(),
            }));
            self.decoder.forward(&Batch {
                rows: &rows,
                logits_requests: &requests,
                parents: &vec![None; count],
                states: &vec![link; if is_recurrent { count } else { 0 }],
            })?;
        }
        Ok(())
    }
}

impl Model {
    /// Estimates the memory without the weights. It is exact for a GGUF, and otherwise as true as
    /// the config.
    pub fn footprint(&self, precision: Precision) -> Result<Footprint> {
        self.check_precision(precision)?;
        self.recipe(&self.architecture, None, precision).footprint()
    }

    /// Refuses a precision that a quantized checkpoint cannot take.
    pub(crate) fn check_precision(&self, precision: Precision) -> Result<()> {
        let quantization = self.quantization.as_ref();
        quantization.map_or(Ok(()), |own| own.check(precision, self.adapter.is_some()))
    }

    pub(crate) fn recipe<'a>(
        &'a self,
        architecture: &'a Architecture,
        fetched: Option<&'a Checkpoint>,
        precision: Precision,
    ) -> Recipe<'a> {
        let checkpoint = fetched.or(self.source.gguf.as_ref().map(|gguf| &gguf.checkpoint));
        let declared = self.declared_precision.as_deref();
        let assumed = match declared {
            Some("f32") => WeightType::F32,
            Some("bf16") => WeightType::BF16,
            _ => WeightType::F16,
        };
        let quantization = self.quantization.as_ref();
        let mix = declared.filter(|_| self.source.gguf.is_some());
        let mix = mix.or(quantization.map(|own| own.precision.as_str()));
        Recipe {
            architecture,
            layout: &self.layout,
            checkpoint,
            assumed,
            precision,
            kv_precision: self.kv_precision,
            quantization,
            mix,
        }
    }

    /// Fetches the weights, converts them to `precision`, and puts them on the placement's devices.
    pub fn load(&self, precision: Precision, placement: &Placement) -> Result<Loaded> {
        self.check_precision(precision)?;
        let (architecture, fetched) = self.fetch(&placement.threads)?;
        let recipe = self.recipe(&architecture, fetched.as_ref(), precision);
        let footprint = recipe.footprint()?;
        recipe.check_types(&placement.devices)?;
        let layers_by_device = placement.split_layers(architecture.layers.len(), &footprint)?;

        // The last of several devices reads a tied embedding again, as its output layer.
        let read_twice = architecture.tied_embeddings && placement.devices.len() > 1;
        let reads = architecture.tensors().count() + usize::from(read_twice);
        let mut meter = self.monitor.stage("loading weights", Unit::Tensors, 0, reads as u64);
        let mut read_tensor = |role, kind| {
            let weights = recipe.read(fetched.as_ref(), role, kind)?;
            meter.advance(1)?;
            anyhow::Ok(weights)
        };
        let built = placement.build_decoder(
            &architecture,
            footprint.kv,
            &layers_by_device,
            &mut read_tensor,
        );
        if built.as_ref().is_err_and(OutOfMemory::caused) {
            refuse!(
                "the weights do not fit the GPU; pass a smaller --precision, or more GPUs in --device"
            );
        }
        let BuiltDecoder { decoder, kernels, fallbacks } = built?;
        let paths = fetched.map(|checkpoint| checkpoint.paths()).unwrap_or_default();
        let threads = Arc::clone(&placement.threads);
        Ok(Loaded {
            decoder,
            kernels,
            fallbacks,
            layers_by_device,
            footprint,
            architecture,
            paths,
            threads,
        })
    }

    /// Loads the output layer alone.
    pub fn load_head(&self, precision: Precision, placement: &Placement) -> Result<Head> {
        let (architecture, fetched) = self.fetch(&placement.threads)?;
        let recipe = self.recipe(&architecture, fetched.as_ref(), precision);
        placement.threads.install(|| {
            let weights =
                recipe.read(fetched.as_ref(), architecture.output_role(), TensorKind::Weight)?;
            placement.build_head(&architecture, weights)
        })
    }

    /// Fetches the weights, and returns the architecture with the details that only they tell.
    pub fn whole_architecture(&self) -> Result<Architecture> {
        // At most two tensors are read, so one thread is enough.
        Ok(self.fetch(&ThreadPoolBuilder::new().num_threads(1).build()?)?.0)
    }

    /// Returns the whole architecture and the weight files. A model with random weights has none.
    pub(crate) fn fetch(&self, threads: &ThreadPool) -> Result<(Architecture, Option<Checkpoint>)> {
        self.monitor.check()?;
        let (mut architecture, files) = (self.architecture.clone(), &self.source.files);
        if self.random_weights {
            return Ok((architecture, None));
        }
        if let Some(file) = &self.source.gguf {
            let checkpoint = file.checkpoint.clone().fetch(files)?;
            gguf::apply_rotary_factors(&checkpoint, &mut architecture)?;
            return Ok((architecture, Some(checkpoint)));
        }
        let (architecture, checkpoint) = self.take_inventory(threads)?;
        Ok((architecture, Some(checkpoint)))
    }
}
