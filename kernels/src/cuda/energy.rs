//! A GPU's count of the energy that it has used, from NVML, which comes with the driver.

use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;

use libloading::Library;

type Status = u32;
type Initialize = unsafe extern "C" fn() -> Status;
type FindDevice = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> Status;
type ReadEnergy = unsafe extern "C" fn(*mut c_void, *mut u64) -> Status;

const SUCCESS: Status = 0;

static NVML: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: loading the library has no conditions, and the type is that of `nvml.h`.
    unsafe {
        let library =
            Library::new(if cfg!(windows) { "nvml.dll" } else { "libnvidia-ml.so.1" }).ok()?;
        (library.get::<Initialize>(c"nvmlInit_v2").ok()?() == SUCCESS).then_some(library)
    }
});

/// Returns the joules since the driver was loaded. Some GPUs, and every MIG instance, keep no count.
pub fn joules(uuid: [u8; 16]) -> Option<f64> {
    let hex = |part: &[u8]| String::from_iter(part.iter().map(|byte| format!("{byte:02x}")));
    let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|range| hex(&uuid[range]));
    let name = CString::new(format!("GPU-{}", parts.join("-"))).ok()?;
    let (library, mut device, mut millijoules) = (NVML.as_ref()?, std::ptr::null_mut(), 0);
    // SAFETY: the types are those of `nvml.h`, and the device is used only once it has been found.
    let is_read = unsafe {
        let find = library.get::<FindDevice>(c"nvmlDeviceGetHandleByUUID").ok()?;
        let read = library.get::<ReadEnergy>(c"nvmlDeviceGetTotalEnergyConsumption").ok()?;
        find(name.as_ptr(), &mut device) == SUCCESS && read(device, &mut millijoules) == SUCCESS
    };
    is_read.then(|| millijoules as f64 / 1e3)
}
