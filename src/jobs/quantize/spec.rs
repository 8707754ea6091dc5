//! What is to be written. Each field means what its flag does.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use corvid_models::Precision;
use serde::{Deserialize, Serialize};

use crate::backends::{LoadOptions, LocalSpec, RuntimeOptions};
use crate::jobs::mixes::Corpus;
use crate::jobs::os_path;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QuantizeSpec {
    pub model: String,
    pub target: Target,
    /// Without one, a search takes the short suite, and a stock mix is not measured.
    pub corpus: Option<Corpus>,
    pub search_tokens: NonZeroUsize,
    pub kl_tokens: NonZeroUsize,
    pub device: String,
    pub kernels: String,
    pub runtime: RuntimeOptions,
    #[serde(with = "os_path")]
    pub out: PathBuf,
}

impl QuantizeSpec {
    pub const DEFAULT_SEARCH_TOKENS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
    pub const DEFAULT_KL_TOKENS: NonZeroUsize = NonZeroUsize::new(2048).unwrap();
    /// This is shorter than a comparison's, so that a search sees more parts of the text.
    pub const DEFAULT_WINDOW: usize = 256;

    pub(super) fn local(&self) -> LocalSpec {
        let (device, kernels) = (self.device.clone(), self.kernels.clone());
        let load = LoadOptions { device, kernels, ..LoadOptions::default() };
        LocalSpec::new(&self.model, Precision::Auto, &load, self.runtime)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Stock(Precision),
    /// The mix of least KL whose file is no larger.
    Within(Size),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Bytes(usize),
    /// The size of this stock mix's file.
    Of(Precision),
}

impl FromStr for Size {
    type Err = &'static str;

    /// A bare `G` is decimal, so that the file fits whichever was meant.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FIX: &str =
            "pass bytes, a size such as 4.5GB or 900MiB, or a stock mix such as q4_k_m";
        if let Ok(precision @ Precision::Mix(..)) = text.parse() {
            return Ok(Self::Of(precision));
        }
        let text = text.to_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.strip_suffix('b').unwrap_or(unit);
        let (prefix, base) = match unit.strip_suffix('i') {
            Some(prefix) if !prefix.is_empty() => (prefix, 1024.0),
            _ => (unit, 1000.0f64),
        };
        let power =
            ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix).ok_or(FIX)?;
        let bytes = number.trim().parse::<f64>().map_err(|_| FIX)? * base.powi(power as i32);
        if bytes >= 1.0 { Ok(Self::Bytes(bytes.round() as usize)) } else { Err(FIX) }
    }
}

#[test]
fn sizes_are_decimal_unless_their_unit_is_binary() {
    let sizes = [("12345", 12_345), ("4.1GB", 4_100_000_000), ("2 m", 2_000_000), ("1.5KiB", 1536)];
    for (text, bytes) in sizes {
        assert_eq!(text.parse(), Ok(Size::Bytes(bytes)));
    }
    assert_eq!("Q4_K_M".parse(), Ok(Size::Of("q4_k_m".parse().unwrap())));
    for text in ["", "auto", "0", "-3MB", "GB", "nan", "inf", "4,5GB", "3iB", "3 bits", "1e9", "İ"]
    {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
}
