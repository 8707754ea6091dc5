//! The paper's runs, with figures computed from the result files of Gong, Wan and Wang. It prints
//! none for people.

use super::PAPERS_N;
use super::variant::Variant;
use crate::{Level, Reference};

const MEASURES: [&str; 5] = ["d_prime", "d_prime_abs", "hit_rate", "false_alarm_rate", "accuracy"];

/// For each of the paper's values of n, the mean of each measure over the blocks. As in a run of
/// ours, the stored labels stand and demonstrations are not scored.
type Means = [[f64; MEASURES.len()]; PAPERS_N.len()];

pub struct Run {
    pub task: &'static str,
    /// The authors' own name for the run.
    pub name: &'static str,
    pub who: &'static str,
    means: Means,
}

impl Run {
    pub fn file(&self) -> String {
        format!("all_trials_{}.json", self.name)
    }

    /// Takes the number of blocks for each n.
    pub fn reference(
        &self,
        measure: &str,
        level: Option<Level>,
        blocks: usize,
    ) -> Option<Reference> {
        let column = MEASURES.iter().position(|&name| name == measure)?;
        let rows = match level {
            None => &self.means[..],
            Some(level) => {
                let row = PAPERS_N.iter().position(|n| n.to_string() == level.name)?;
                &self.means[row..=row]
            }
        };
        let value = rows.iter().map(|row| row[column]).sum::<f64>() / rows.len() as f64;
        Some(Reference { who: self.who, value, n: rows.len() * blocks, sem: None })
    }
}

pub fn runs_of(variant: &Variant) -> impl Iterator<Item = &'static Run> + use<> {
    let task = variant.name;
    RUNS.iter().filter(move |run| run.task == task)
}

const fn run(task: &'static str, name: &'static str, who: &'static str, means: Means) -> Run {
    Run { task, name, who, means }
}

#[rustfmt::skip]
pub static RUNS: [Run; 20] = [
    run("n-back/verbal", "verbal", "GPT-3.5",
        [[3.5325, 3.5325, 0.8700, 0.0150, 0.9467], [1.3600, 1.4260, 0.3200, 0.0413, 0.7458], [1.0137, 1.1087, 0.2325, 0.0450, 0.7142]]),
    run("n-back/verbal/noise", "verbal_noise", "GPT-3.5",
        [[0.8623, 0.8940, 0.1125, 0.0025, 0.7025], [0.3332, 0.7605, 0.0725, 0.0238, 0.6750], [0.3110, 0.7066, 0.0625, 0.0225, 0.6725]]),
    run("n-back/verbal/feedback", "verbal_feedback", "GPT-3.5",
        [[3.8206, 3.8206, 0.9225, 0.0262, 0.9567], [0.9472, 1.0343, 0.3275, 0.0887, 0.7167], [0.8363, 0.9467, 0.2375, 0.0638, 0.7033]]),
    run("n-back/verbal/chain-of-thought", "verbal_think_by_step", "GPT-3.5",
        [[3.5493, 3.5493, 0.8900, 0.0213, 0.9492], [1.6112, 1.6112, 0.4725, 0.0600, 0.7842], [1.0986, 1.0986, 0.3550, 0.0838, 0.7292]]),
    run("n-back/spatial", "spatial_3*3", "GPT-3.5",
        [[2.8525, 2.8525, 0.9450, 0.2137, 0.8392], [0.7807, 0.8293, 0.4150, 0.1688, 0.6925], [0.6345, 0.7676, 0.3450, 0.1550, 0.6783]]),
    run("n-back/spatial/noise", "spatial_with_noise", "GPT-3.5",
        [[0.3390, 0.6297, 0.3325, 0.2238, 0.6283], [0.3658, 0.7031, 0.2900, 0.1737, 0.6475], [0.3248, 0.7240, 0.2050, 0.1175, 0.6567]]),
    run("n-back/spatial/feedback", "spatial_feedback", "GPT-3.5",
        [[1.3041, 1.4628, 0.7800, 0.3937, 0.6642], [0.7102, 0.7975, 0.5025, 0.2575, 0.6625], [0.6350, 0.7635, 0.5000, 0.2888, 0.6408]]),
    run("n-back/spatial/chain-of-thought", "spatial_think_by_step", "GPT-3.5",
        [[2.8509, 2.8509, 0.9925, 0.2963, 0.8000], [1.1149, 1.1413, 0.7200, 0.3713, 0.6592], [0.8814, 0.9417, 0.6275, 0.3438, 0.6467]]),
    run("n-back/spatial/abstract-1", "spatial_abstraction", "GPT-3.5",
        [[0.5034, 0.7863, 0.7900, 0.7163, 0.4525], [0.3438, 0.6295, 0.5150, 0.3837, 0.5825], [0.2646, 0.5072, 0.4525, 0.3600, 0.5775]]),
    run("n-back/spatial/abstract-2", "spatial_abstraction_2", "GPT-3.5",
        [[0.3891, 0.6382, 0.7300, 0.6388, 0.4842], [0.0530, 0.4384, 0.3975, 0.3663, 0.5550], [0.2513, 0.6349, 0.3925, 0.3050, 0.5942]]),
    run("n-back/spatial/4x4", "spatial_4*4", "GPT-3.5",
        [[3.0679, 3.0679, 0.9600, 0.1688, 0.8742], [1.0564, 1.0962, 0.4750, 0.1550, 0.7217], [0.6465, 0.8838, 0.3900, 0.1750, 0.6800]]),
    run("n-back/spatial/5x5", "spatial_5*5", "GPT-3.5",
        [[2.8137, 2.8137, 0.9600, 0.2350, 0.8300], [1.2584, 1.2774, 0.5925, 0.1913, 0.7367], [1.0402, 1.0946, 0.5275, 0.2013, 0.7083]]),
    run("n-back/spatial/7x7", "spatial_7*7", "GPT-3.5",
        [[2.5068, 2.5295, 0.9625, 0.3337, 0.7650], [1.7726, 1.7726, 0.7800, 0.2288, 0.7742], [1.1740, 1.1947, 0.6525, 0.2687, 0.7050]]),
    run("n-back/verbal/demonstrations", "verbal_Vicuna-7B", "Vicuna-7B",
        [[0.4132, 0.7995, 0.3518, 0.2180, 0.6236], [0.4004, 0.7783, 0.3916, 0.2599, 0.6111], [0.3664, 0.5138, 0.3508, 0.2471, 0.5944]]),
    run("n-back/verbal/demonstrations", "verbal_Vicuna-13B", "Vicuna-13B",
        [[0.4543, 0.6323, 0.2774, 0.1369, 0.6500], [0.5311, 0.7085, 0.2064, 0.0776, 0.6597], [0.3225, 0.6044, 0.2003, 0.1108, 0.6292]]),
    run("n-back/verbal/demonstrations", "verbal_bloomz-7b", "Bloomz-7B",
        [[-0.4548, 1.0875, 0.1767, 0.2911, 0.5167], [-0.7557, 1.3441, 0.1862, 0.3920, 0.4556], [-1.2858, 1.5579, 0.1649, 0.5113, 0.3667]]),
    run("n-back/verbal/demonstrations", "verbal_bloomz-7b1-mt", "Bloomz-7B1-mt",
        [[-0.7059, 1.4469, 0.2230, 0.3639, 0.4875], [-0.3047, 1.0782, 0.2016, 0.2813, 0.5361], [-0.2261, 1.0234, 0.1784, 0.2329, 0.5472]]),
    run("n-back/verbal/demonstrations", "verbal_chatglm-6b_v1.0", "ChatGLM-6B-1.0",
        [[0.4265, 0.6519, 0.4931, 0.3353, 0.6028], [0.0801, 0.3645, 0.4569, 0.4212, 0.5361], [0.2076, 0.6508, 0.4878, 0.4197, 0.5458]]),
    run("n-back/verbal/demonstrations", "verbal_chatglm-6b_v1.1", "ChatGLM-6B-1.1",
        [[0.2493, 0.7818, 0.4164, 0.3267, 0.5764], [0.5183, 0.7710, 0.4622, 0.2934, 0.6208], [0.3038, 0.7496, 0.3750, 0.2760, 0.5889]]),
    run("n-back/verbal/demonstrations", "verbal_gpt-4", "GPT-4",
        [[4.3697, 4.3697, 0.9627, 0.0000, 0.9875], [2.3204, 2.3204, 0.7454, 0.0814, 0.8569], [2.1746, 2.1746, 0.7850, 0.1361, 0.8361]]),
];
