//! Which devices a model runs on, with which kernels, and how its layers are split among them.

use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::refuse;
#[cfg(feature = "cuda")]
use corvid_kernels::Cuda;
use corvid_kernels::{Backend, Batch, Cpu, Device, Isa, KvType, Portable, Prediction, Weights};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::architecture::Architecture;
use crate::decoder::{Decoder, Forward, Network, ReadTensor, StagedDecoder, Stages};
use crate::head::Head;
use crate::recipe::Footprint;

#[derive(Debug, Clone, Copy)]
pub enum Kernels {
    /// Our CPU kernels for one instruction set. They start threads of their own.
    Tuned { isa: Isa, threads: usize },
    /// candle's operations, which run on the CPU and on Metal.
    Portable,
    /// Our kernels for NVIDIA's GPUs. Without `tensor_cores`, attention and experts use the plain ones.
    #[cfg(feature = "cuda")]
    Cuda { tensor_cores: bool },
}

#[derive(Debug, Clone)]
pub struct Placement {
    /// There is at least one device. Each takes consecutive layers, in this order.
    pub devices: Vec<Device>,
    pub kernels: Kernels,
    /// These threads load, convert and hash the weights, and run the portable kernels on the CPU.
    pub threads: Arc<ThreadPool>,
}

pub(crate) struct BuiltDecoder {
    pub decoder: Box<dyn Network>,
    pub kernels: String,
    pub fallbacks: Vec<String>,
}

impl Placement {
    /// Returns a placement with two threads of its own, for tests. It panics if they cannot start.
    pub fn cpu(kernels: Kernels) -> Self {
        let threads = ThreadPoolBuilder::new().num_threads(2).build().expect("two threads start");
        Self { devices: vec![Device::CPU], kernels, threads: Arc::new(threads) }
    }

    /// Returns a placement for a whole replica on each device. Those on the CPU share its threads.
    pub fn one_by_one(&self) -> impl Iterator<Item = Self> {
        let mut kernels = self.kernels;
        if let Kernels::Tuned { threads, .. } = &mut kernels {
            *threads = (*threads / self.devices.len()).max(1);
        }
        self.devices.iter().map(move |device| Self {
            devices: vec![device.clone()],
            kernels,
            threads: Arc::clone(&self.threads),
        })
    }

    /// Returns how many layers each device takes. GPUs take them by their free memory, and other
    /// devices evenly.
    pub(crate) fn split_layers(&self, layers: usize, footprint: &Footprint) -> Result<Vec<usize>> {
        let count = self.devices.len();
        if count > layers {
            refuse!("{layers} layers cannot be split over {count} devices; name fewer in --device");
        }
        let free_bytes = |(index, device): (usize, &Device)| {
            let first = if index == 0 { footprint.embedding_bytes } else { 0 };
            let last = if index + 1 == count { footprint.output_bytes } else { 0 };
            Ok(device.memory()?.map_or(0, |memory| memory.free.saturating_sub(first + last)))
        };
        Ok(apportion(
            layers,
            &self.devices.iter().enumerate().map(free_bytes).collect::<Result<Vec<_>>>()?,
        ))
    }

    /// Reads each tensor and puts it on its device. All of that runs on the placement's threads.
    pub(crate) fn build_decoder(
        &self,
        architecture: &Architecture,
        kv: KvType,
        layers_by_device: &[usize],
        read_tensor: ReadTensor,
    ) -> Result<BuiltDecoder> {
        #[cfg_attr(not(feature = "cuda"), allow(unused_mut))]
        let (devices, mut fallbacks) = (self.devices.iter(), Vec::new());
        let layout = (layers_by_device, architecture, kv);
        let (decoder, kernels) = self.threads.install(|| match self.kernels {
            Kernels::Tuned { isa, threads } => load(
                devices.map(|_| Cpu::new(isa, threads)).collect::<Result<_>>()?,
                layout,
                read_tensor,
            ),
            Kernels::Portable => {
                load(devices.cloned().map(Portable::new).collect(), layout, read_tensor)
            }
            #[cfg(feature = "cuda")]
            Kernels::Cuda { tensor_cores } => {
                let backends = devices.map(|device| {
                    prepared_gpu(device, tensor_cores, architecture, kv, &mut fallbacks)
                });
                load(backends.collect::<Result<_>>()?, layout, read_tensor)
            }
        })?;
        let decoder = match self.forward_threads() {
            Some(threads) => Box::new(OnThreads { decoder, threads }),
            None => decoder,
        };
        Ok(BuiltDecoder { decoder, kernels, fallbacks })
    }

    /// Returns a decoder on the first device, which has no layers yet.
    pub(crate) fn build_stages(
        &self,
        architecture: &Architecture,
        kv: KvType,
    ) -> Result<Box<dyn Stages>> {
        let device = &self.devices[0];
        Ok(match self.kernels {
            Kernels::Tuned { isa, threads } => {
                Box::new(StagedDecoder::new(Cpu::new(isa, threads)?, architecture, kv))
            }
            Kernels::Portable => {
                Box::new(StagedDecoder::new(Portable::new(device.clone()), architecture, kv))
            }
            #[cfg(feature = "cuda")]
            Kernels::Cuda { tensor_cores } => {
                let gpu = prepared_gpu(device, tensor_cores, architecture, kv, &mut Vec::new())?;
                Box::new(StagedDecoder::new(gpu, architecture, kv))
            }
        })
    }

    pub(crate) fn build_head(&self, architecture: &Architecture, weights: Weights) -> Result<Head> {
        let (device, threads) = (&self.devices[0], self.forward_threads());
        match self.kernels {
            Kernels::Tuned { isa, threads: count } => {
                Head::new(Cpu::new(isa, count)?, architecture, weights, threads)
            }
            Kernels::Portable => {
                Head::new(Portable::new(device.clone()), architecture, weights, threads)
            }
            #[cfg(feature = "cuda")]
            Kernels::Cuda { tensor_cores } => {
                Head::new(Cuda::new(device, tensor_cores)?, architecture, weights, threads)
            }
        }
    }

    /// Returns the threads that a forward pass must move to. Only candle's CPU operations use
    /// rayon, so the tuned kernels and a GPU stay on the calling thread.
    fn forward_threads(&self) -> Option<Arc<ThreadPool>> {
        let is_tuned = matches!(self.kernels, Kernels::Tuned { .. });
        (!is_tuned && self.devices[0].platform().is_none()).then(|| Arc::clone(&self.threads))
    }
}

/// Compiles the kernels that the network needs, and adds to `fallbacks` those that failed their test.
#[cfg(feature = "cuda")]
fn prepared_gpu(
    device: &Device,
    tensor_cores: bool,
    architecture: &Architecture,
    kv: KvType,
    fallbacks: &mut Vec<String>,
) -> Result<Cuda> {
    let mut backend = Cuda::new(device, tensor_cores)?;
    for heads in architecture.head_shapes() {
        let fault = backend.prepare_attention(heads, kv)?;
        fallbacks.extend(fault.map(|fault| format!("on {device}, {fault}")));
    }
    for heads in architecture.layers.iter().filter_map(|own| own.delta_heads()) {
        backend.prepare_recurrence(heads)?;
    }
    Ok(backend)
}

/// Returns the decoder, and the name of its kernels.
fn load<B: Backend>(
    backends: Vec<B>,
    (layers_by_device, architecture, kv): (&[usize], &Architecture, KvType),
    read_tensor: ReadTensor,
) -> Result<(Box<dyn Network>, String)> {
    let kernels = backends[0].name();
    Ok((
        Box::new(Decoder::load(backends, layers_by_device, architecture, kv, read_tensor)?),
        kernels,
    ))
}

/// A decoder whose work runs on the placement's threads, and so never on rayon's global ones.
struct OnThreads {
    decoder: Box<dyn Network>,
    threads: Arc<ThreadPool>,
}

impl Forward for OnThreads {
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>> {
        self.threads.install(|| self.decoder.forward(batch))
    }

    fn reserve(&mut self, slots: usize, states: usize) -> Result<()> {
        self.threads.install(|| self.decoder.reserve(slots, states))
    }
}

impl Network for OnThreads {
    fn forward_with_states(&mut self, batch: &Batch) -> Result<(Vec<Prediction>, Vec<f32>)> {
        self.threads.install(|| self.decoder.forward_with_states(batch))
    }
}

/// Gives one layer to each device, and each further layer to the device that would then have the
/// most free bytes for each of its layers. A tie goes to the device with fewer layers.
fn apportion(layers: usize, free_bytes: &[usize]) -> Vec<usize> {
    let mut counts = vec![1; free_bytes.len()];
    for _ in free_bytes.len()..layers {
        let rank =
            |&device: &usize| (free_bytes[device] / (counts[device] + 1), layers - counts[device]);
        let best = (0..free_bytes.len()).max_by_key(rank).expect("there is a device");
        counts[best] += 1;
    }
    counts
}

#[test]
fn layers_follow_free_memory() {
    const GB: usize = 1_000_000_000;
    assert_eq!(apportion(80, &[78 * GB, 78 * GB]), [40, 40]);
    assert_eq!(apportion(32, &[24 * GB, 8 * GB]), [24, 8]);
    assert_eq!(apportion(4, &[0, 9 * GB]), [1, 3]);
    assert_eq!(apportion(6, &[0, 0, 0]), [2, 2, 2]);
}
