//! Turns the names of devices and kernels into a placement.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use corvid_diagnostics::{Monitor, OrRefuse, refuse};
use corvid_kernels::{Device, DeviceName, Isa, Platform};
use corvid_models::{Kernels, Placement};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// As a device or as kernels, this asks for the fastest that there is.
pub const AUTO: &str = "auto";

const CUDA: &str = "cuda";
const CUDA_PLAIN: &str = "cuda-plain";

pub fn choose(device: &str, kernels: &str, threads: usize, monitor: &Monitor) -> Result<Placement> {
    let available = Isa::available();
    let isa = available.iter().copied().find(|isa| [AUTO, isa.name()].contains(&kernels));
    let for_any_device = [AUTO, "portable"].contains(&kernels);
    let for_cuda = [CUDA, CUDA_PLAIN].contains(&kernels);
    if isa.is_none() && !for_any_device && !for_cuda {
        let names = String::from_iter(available.iter().map(|isa| format!("{}, ", isa.name())));
        refuse!(
            "this CPU has no kernels '{kernels}'; pass --kernels with one of auto, {names}portable"
        );
    }
    let devices = match device {
        AUTO if for_any_device => vec![best(monitor)],
        AUTO if for_cuda => vec![open(DeviceName::Gpu(Platform::Cuda, 0))?],
        AUTO => vec![Device::CPU],
        list => open_all(list)?,
    };
    let kernels = match (devices[0].platform(), isa) {
        (None, Some(isa)) => Kernels::Tuned { isa, threads },
        #[cfg(feature = "cuda")]
        (Some(Platform::Cuda), _) if for_any_device || for_cuda => {
            if kernels == "portable" {
                monitor.note(format!(
                    "the portable kernels run only on the CPU and Metal, so {CUDA_PLAIN} stands in"
                ));
            }
            Kernels::Cuda { tensor_cores: [AUTO, CUDA].contains(&kernels) }
        }
        _ if for_any_device => Kernels::Portable,
        _ => refuse!("the {kernels} kernels do not run on {device}; pass --kernels auto"),
    };
    Ok(Placement { devices, kernels, threads: Arc::new(thread_pool(threads)?) })
}

/// Each model has a pool of its own, since the global one belongs to the program that calls us.
pub fn thread_pool(threads: usize) -> Result<ThreadPool> {
    (ThreadPoolBuilder::new().num_threads(threads).build())
        .with_context(|| format!("cannot start {threads} threads; pass a smaller --threads"))
}

/// Returns the first GPU if it answers, and otherwise the CPU.
fn best(monitor: &Monitor) -> Device {
    let advice = match Platform::BUILT.map(|platform| Device::open(DeviceName::Gpu(platform, 0))) {
        Some(Ok(gpu)) => return gpu,
        Some(Err(cause)) => {
            let cause = first_line(&cause);
            Some(format!("no GPU answers ({cause}), which leaves the CPU; check the GPU's driver"))
        }
        None => advice_on_building(),
    };
    advice.iter().for_each(|advice| monitor.note(advice));
    Device::CPU
}

/// A build without GPU support says how to make one with it, if the machine has NVIDIA's driver.
fn advice_on_building() -> Option<String> {
    let program = format!("nvidia-smi{}", std::env::consts::EXE_SUFFIX);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let has_driver = Path::new("/proc/driver/nvidia/version").exists()
        || std::env::split_paths(&path).any(|folder| folder.join(&program).exists());
    let command = build_command(Platform::Cuda);
    has_driver.then(|| format!("this machine has an NVIDIA driver, which this build cannot use; for a faster one, run `{command}`"))
}

fn build_command(platform: Platform) -> String {
    format!("cargo build --release --features {}", platform.name())
}

fn open_all(list: &str) -> Result<Vec<Device>> {
    let names = list.split(',').map(str::parse).collect::<Result<Vec<DeviceName>, _>>().or_refuse(|cause| {
        format!("{cause}; pass --device with auto, cpu, cuda, cuda:N, metal, or a list such as cuda:0,cuda:1")
    })?;
    let gpus = Vec::from_iter(names.iter().filter(|&&name| name != DeviceName::Cpu));
    if !gpus.is_empty() && gpus.len() < names.len() {
        refuse!("a model cannot be split between the CPU and a GPU; name only GPUs in --device");
    }
    if let Some((_, name)) =
        gpus.iter().enumerate().find(|(index, name)| gpus[..*index].contains(name))
    {
        refuse!("--device names {name} twice; name it once");
    }
    names.into_iter().map(open).collect()
}

fn open(name: DeviceName) -> Result<Device> {
    if let DeviceName::Gpu(platform, _) = name
        && Platform::BUILT != Some(platform)
    {
        let command = build_command(platform);
        refuse!(
            "this build has no device '{name}'; make one that has with `{command}`, or pass --device cpu"
        );
    }
    Device::open(name).or_refuse(|cause| {
        format!("no GPU answers as {name} ({cause}); check its driver, see `corvid doctor`, or pass --device cpu")
    })
}

/// Names the devices as the manifest records them.
pub fn names(devices: &[Device]) -> String {
    Vec::from_iter(devices.iter().map(Device::to_string)).join(", ")
}

/// Returns a device's error without the backtrace that candle appends.
pub fn first_line(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().next().unwrap_or_default().into()
}
