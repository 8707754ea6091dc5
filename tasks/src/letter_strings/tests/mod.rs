mod generator;
mod grading;
mod published;
mod solver;

use crate::{Item, testing};

fn items(task: &str, seed: u64, count: usize) -> Vec<Item> {
    testing::items(&*testing::task(task), seed, count)
}
