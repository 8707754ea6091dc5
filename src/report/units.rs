//! Speeds, sizes and times, as the page writes them.

use indicatif::HumanCount;

pub fn rate(tokens_per_s: f64) -> String {
    match tokens_per_s {
        ..100.0 => format!("{tokens_per_s:.1}"),
        _ => HumanCount(tokens_per_s.round() as u64).to_string(),
    }
}

pub const MIB: f64 = (1 << 20) as f64;
pub const GIB: f64 = (1 << 30) as f64;

pub fn bytes(count: usize) -> String {
    match count as f64 {
        count @ GIB.. => format!("{:.2} GiB", count / GIB),
        count if count < 10.0 * MIB => format!("{:.2} MiB", count / MIB),
        count => format!("{:.0} MiB", count / MIB),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.1} s"),
        ..6000.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
