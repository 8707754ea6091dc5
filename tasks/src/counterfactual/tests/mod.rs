mod generator;
mod grading;
mod published;
mod tool_loop;

use crate::{Item, testing};

fn items(variant: &str, seed: u64, count: usize) -> Vec<Item> {
    testing::items(&*testing::task(&format!("counterfactual{variant}")), seed, count)
}
