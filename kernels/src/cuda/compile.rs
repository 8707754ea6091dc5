//! The kernels' source, and its compilation by NVRTC when a model is loaded.

use std::ffi::CString;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cudarc::nvrtc::{result as nvrtc, sys};

use super::rows::Float;
use crate::kv::Hadamard;
use crate::{Heads, KvType, NF4_VALUES, WeightType, type_name};

/// A file in the folder that this variable names replaces the built-in one of the same name.
const FOLDER_VARIABLE: &str = "CORVID_KERNEL_SOURCES";

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("source/", $name, ".cu")))),*]
    };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = files![
    "common", "rows", "head", "keys", "rotary", "plain_attention", "tensor_cores", "tensor_attention",
    "delta_net", "blocks", "tables", "parts", "packed",
    "cache/floats", "cache/blocks", "cache/outputs",
    "experts/tiles", "experts/routing", "experts/products", "experts/plain", "experts/tensor",
    "formats/f32", "formats/f16", "formats/bf16", "formats/q2_k", "formats/q3_k", "formats/q4_0",
    "formats/q4_1", "formats/q4_k", "formats/q5_0", "formats/q5_1", "formats/q5_k", "formats/q6_k",
    "formats/q8_0", "formats/iq1_s", "formats/iq1_m", "formats/iq2_xxs", "formats/iq2_xs",
    "formats/iq2_s", "formats/iq3_xxs", "formats/iq3_s", "formats/iq4_nl", "formats/iq4_xs",
    "formats/mxfp4", "formats/nvfp4", "formats/repacked",
];

/// The kernels that are compiled together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    /// Those that serve every model.
    General,
    /// RoPE and the plain attention, for one shape of heads.
    Attention(Heads, KvType),
    TensorAttention(Heads, KvType),
    /// The products of one quantized type.
    Packed(WeightType),
    /// The experts' kernels that read no weights.
    Routing,
    /// The experts' products, for weights and inputs of these types. Inputs of 16 bits go to tensor cores.
    Experts(WeightType, Float),
    DeltaNet {
        key_size: usize,
    },
}

/// Machine code for one GPU, and what the compiler said.
pub struct Compiled {
    pub cubin: Vec<u8>,
    #[cfg_attr(not(test), allow(dead_code, reason = "only the tests read it"))]
    pub log: String,
}

impl Program {
    pub fn source(self) -> Result<String> {
        let (format, preamble, table) = match self {
            Self::Packed(dtype) | Self::Experts(dtype, _) => {
                let (file, preamble) = format_source(dtype);
                (format!("formats/{file}"), preamble, dtype.format().table)
            }
            _ => (String::new(), String::new(), &[][..]),
        };
        let mut blocks = vec!["blocks"];
        blocks.extend((!table.is_empty()).then_some("tables"));
        blocks.extend([&format, "parts"]);
        let experts = [&blocks[..], &["experts/tiles", "experts/products"]].concat();
        let (constants, names) = match self {
            Self::General => (vec![], vec!["rows", "head"]),
            Self::Attention(heads, kv) => {
                let outputs = kv.hadamard(heads.size).map(|_| "cache/outputs");
                attention(heads, kv, ["rotary", "plain_attention"].into_iter().chain(outputs))
            }
            Self::TensorAttention(heads, kv) => {
                attention(heads, kv, ["tensor_cores", "tensor_attention"])
            }
            Self::Packed(_) => (vec![], [&blocks[..], &["packed"]].concat()),
            Self::Routing => (vec![], vec!["experts/tiles", "experts/routing"]),
            Self::Experts(_, Float::F32) => (vec![], [&experts[..], &["experts/plain"]].concat()),
            Self::Experts(_, inputs) => (
                vec![("BFLOAT", usize::from(inputs == Float::Bf16))],
                [&experts[..], &["tensor_cores", "experts/tensor"]].concat(),
            ),
            Self::DeltaNet { key_size } => (vec![("KEY_SIZE", key_size)], vec!["delta_net"]),
        };
        let define = |(name, value)| format!("#define {name} {value}\n");
        let mut source = String::from_iter(constants.into_iter().map(define)) + &preamble;
        if !table.is_empty() {
            let words = table.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
            let words = String::from_iter(words.map(|word| format!("{word}u,")));
            source += &format!("__device__ const unsigned TABLE[] = {{{words}}};\n");
        }
        for name in ["common"].into_iter().chain(names) {
            source += &format!("#line 1 \"{name}.cu\"\n{}", read(name)?);
        }
        Ok(source)
    }
}

/// Returns the name of a type's file, and what must be defined before that.
fn format_source(dtype: WeightType) -> (String, String) {
    let WeightType::Repacked(grid, _) = dtype else { return (type_name(dtype), String::new()) };
    let values = String::from_iter(NF4_VALUES.map(|value| format!("{value:?}f,")));
    let preamble = format!(
        "#define GRID {}\n#define REPACKED_WEIGHTS {}\n#define REPACKED_BYTES {}\n\
         __device__ const float NF4_VALUES[] = {{{values}}};\n",
        grid as usize,
        dtype.block_size(),
        dtype.type_size()
    );
    ("repacked".into(), preamble)
}

/// Returns the constants and the files of a program that uses the KV cache, and ends in these `files`.
fn attention<'a>(
    heads: Heads,
    kv: KvType,
    files: impl IntoIterator<Item = &'a str>,
) -> (Vec<(&'a str, usize)>, Vec<&'a str>) {
    let hadamard = kv.hadamard(heads.size);
    let constants = vec![
        ("QUERY_HEADS", heads.query),
        ("KV_HEADS", heads.kv),
        ("HEAD_SIZE", heads.size),
        ("KV_BITS", kv.bits()),
        ("KEY_HADAMARD", hadamard.map_or(1, |own| own.keys)),
        ("VALUE_HADAMARD", hadamard.map_or(1, |_| Hadamard::VALUES)),
    ];
    let cache = if kv.is_quantized() { "cache/blocks" } else { "cache/floats" };
    (constants, ["keys", cache].into_iter().chain(files).collect())
}

pub fn sources_folder() -> Option<PathBuf> {
    std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

fn read(name: &str) -> Result<String> {
    if let Some(folder) = sources_folder() {
        ensure!(
            folder.is_dir(),
            "{FOLDER_VARIABLE} names {}, which is no folder",
            folder.display()
        );
        let path = folder.join(format!("{name}.cu"));
        match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            text => return text.with_context(|| format!("cannot read {}", path.display())),
        }
    }
    let (_, text) = FILES
        .iter()
        .find(|(own, _)| *own == name)
        .with_context(|| format!("there is no {name}.cu"))?;
    Ok((*text).into())
}

/// Compiles for one compute capability, such as 90. Machine code also runs on a driver that is older
/// than NVRTC, as PTX would not.
pub fn compile(source: &str, capability: u32, options: &[&str]) -> Result<Compiled> {
    let (source, target) = (CString::new(source)?, format!("--gpu-architecture=sm_{capability}"));
    let program = nvrtc::create_program(&source, None)?;
    // SAFETY: the program is live until the last call, and each buffer has the size that NVRTC gave.
    unsafe {
        let status =
            nvrtc::compile_program(program, &[&[target.as_str(), "--std=c++17"], options].concat());
        let log = nvrtc::get_program_log(program);
        let cubin = status.and_then(|()| {
            let mut size = 0;
            sys::nvrtcGetCUBINSize(program, &mut size).result()?;
            let mut cubin = vec![0u8; size];
            sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map(|()| cubin)
        });
        nvrtc::destroy_program(program)?;
        let log = String::from_utf8_lossy(bytemuck::cast_slice(&log?))
            .trim_matches(['\0', '\n'])
            .to_owned();
        match cubin {
            Err(error) if error.0 == sys::nvrtcResult::NVRTC_ERROR_INVALID_OPTION => {
                bail!("this NVRTC does not know sm_{capability}; install a newer CUDA toolkit")
            }
            Err(error) => Err(anyhow!("NVRTC failed with {:?}: {log}", error.0)),
            Ok(cubin) => Ok(Compiled { cubin, log }),
        }
    }
}
