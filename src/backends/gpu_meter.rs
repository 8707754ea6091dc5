//! The memory and the energy that a model's GPUs use, where they tell.

use anyhow::Result;
use corvid_kernels::Device;

/// NVML's count moves only some ten times a second, so shorter work would get a wild figure.
const FEWEST_SECONDS: f64 = 1.0;

#[derive(Clone)]
pub struct GpuMeter(Vec<Device>);

/// A served model is metered like one on the CPU, which tells nothing.
impl Default for GpuMeter {
    fn default() -> Self {
        Self(vec![Device::CPU])
    }
}

impl GpuMeter {
    pub fn new(devices: Vec<Device>) -> Self {
        Self(devices)
    }

    /// Returns the sum of the most that this process has held on each.
    pub fn peak_bytes(&self) -> Option<usize> {
        self.0.iter().map(|device| device.usage().peak_bytes).sum()
    }

    /// Also returns the joules that the cards drew meanwhile, for whatever purpose.
    pub fn measure<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, Option<f64>)> {
        let joules = || self.0.iter().map(|device| device.usage().joules).sum::<Option<f64>>();
        let (before, output, after) = (joules(), work()?, joules());
        Ok((output, after.zip(before).map(|(after, before)| after - before)))
    }
}

/// Takes the joules, the seconds and the tokens of each stretch of work.
pub fn joules_per_token(work: impl IntoIterator<Item = (Option<f64>, f64, u64)>) -> Option<f64> {
    let add = |sums: (f64, f64, u64), (joules, seconds, tokens): (Option<f64>, f64, u64)| {
        Some((sums.0 + joules?, sums.1 + seconds, sums.2 + tokens))
    };
    let (joules, seconds, tokens) = work.into_iter().try_fold(Default::default(), add)?;
    (seconds >= FEWEST_SECONDS && tokens > 0).then(|| joules / tokens as f64)
}

#[test]
fn short_or_partly_metered_work_gets_no_figure() {
    assert_eq!(joules_per_token([(Some(100.0), 0.5, 10), (Some(200.0), 0.5, 50)]), Some(5.0));
    assert_eq!(joules_per_token([(Some(100.0), 0.5, 10)]), None);
    assert_eq!(joules_per_token([(Some(100.0), 5.0, 10), (None, 5.0, 10)]), None);
}
