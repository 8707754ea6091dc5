//! Which devices a model runs on, with which kernels, and how its layers are shared among them.

use anyhow::Result;
use corvid_kernels::{Backend, Cpu, Device, Isa, KvType, Portable, Weights};

use crate::architecture::Architecture;
use crate::decoder::{Decoder, Network, Supply};
use crate::{Footprint, Head, refuse};

#[derive(Debug, Clone, Copy)]
pub enum Kernels {
    /// For the CPU.
    Tuned {
        isa: Isa,
        threads: usize,
    },
    Portable,
    /// The portable backend, with each CUDA kernel of ours that passes its trial.
    Cuda,
}

#[derive(Debug, Clone)]
pub struct Placement {
    /// At least one. Each takes a run of layers, in this order.
    pub devices: Vec<Device>,
    pub kernels: Kernels,
}

pub(crate) struct Assembled {
    pub decoder: Box<dyn Network>,
    pub kernels: String,
    pub fallbacks: Vec<String>,
}

impl Placement {
    pub fn cpu(kernels: Kernels) -> Self {
        Self { devices: vec![Device::CPU], kernels }
    }

    /// For a whole copy of the model on each device. Those on the CPU share its threads.
    pub fn one_by_one(&self) -> impl Iterator<Item = Self> {
        let mut kernels = self.kernels;
        if let Kernels::Tuned { threads, .. } = &mut kernels {
            *threads = (*threads / self.devices.len()).max(1);
        }
        self.devices.iter().map(move |device| Self { devices: vec![device.clone()], kernels })
    }

    /// How many layers each device takes: by free memory among GPUs, and otherwise evenly.
    pub(crate) fn share(&self, layers: usize, footprint: &Footprint) -> Result<Vec<usize>> {
        let count = self.devices.len();
        if count > layers {
            refuse!("{layers} layers cannot be split over {count} devices; name fewer in --device");
        }
        let room = |(index, device): (usize, &Device)| {
            let first = if index == 0 { footprint.embedding_bytes } else { 0 };
            let last = if index + 1 == count { footprint.output_bytes } else { 0 };
            Ok(device.memory()?.map_or(0, |memory| memory.free.saturating_sub(first + last)))
        };
        Ok(apportion(
            layers,
            &self.devices.iter().enumerate().map(room).collect::<Result<Vec<_>>>()?,
        ))
    }

    pub(crate) fn assemble(
        &self,
        architecture: &Architecture,
        kv: KvType,
        shares: &[usize],
        supply: Supply,
    ) -> Result<Assembled> {
        let (devices, mut fallbacks) = (self.devices.iter().cloned(), Vec::new());
        let (kernels, decoder): (_, Box<dyn Network>) = match self.kernels {
            Kernels::Tuned { isa, threads } => {
                let cpus = devices.map(|_| Cpu::new(isa, threads)).collect::<Result<Vec<_>>>()?;
                (cpus[0].name(), Box::new(Decoder::load(cpus, shares, architecture, kv, supply)?))
            }
            Kernels::Portable | Kernels::Cuda => {
                let mut backends = Vec::from_iter(devices.map(Portable::new));
                for backend in backends.iter_mut().filter(|_| matches!(self.kernels, Kernels::Cuda))
                {
                    fallbacks.extend(backend.try_cuda_kernels(&architecture.geometry(), kv)?);
                }
                (
                    backends[0].name(),
                    Box::new(Decoder::load(backends, shares, architecture, kv, supply)?),
                )
            }
        };
        Ok(Assembled { decoder, kernels, fallbacks })
    }

    pub(crate) fn head(&self, architecture: &Architecture, weights: Weights) -> Result<Head> {
        match self.kernels {
            Kernels::Tuned { isa, threads } => {
                Head::new(Cpu::new(isa, threads)?, architecture, weights)
            }
            Kernels::Portable | Kernels::Cuda => {
                Head::new(Portable::new(self.devices[0].clone()), architecture, weights)
            }
        }
    }
}

/// One layer to each, and then each next layer to whichever would have the most room for each.
fn apportion(layers: usize, rooms: &[usize]) -> Vec<usize> {
    let mut shares = vec![1; rooms.len()];
    for _ in rooms.len()..layers {
        let ease = |&index: &usize| (rooms[index] / (shares[index] + 1), layers - shares[index]);
        let easiest = (0..rooms.len()).max_by_key(ease).expect("there is a device");
        shares[easiest] += 1;
    }
    shares
}

#[test]
fn layers_follow_free_memory() {
    const GB: usize = 1_000_000_000;
    assert_eq!(apportion(80, &[78 * GB, 78 * GB]), [40, 40]);
    assert_eq!(apportion(32, &[24 * GB, 8 * GB]), [24, 8]);
    assert_eq!(apportion(4, &[0, 9 * GB]), [1, 3]);
    assert_eq!(apportion(6, &[0, 0, 0]), [2, 2, 2]);
}
