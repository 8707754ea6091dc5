//! The program that wrote `runs/library` with the released library.

use std::path::Path;

use corvid::{Error, Item, Model, Prompt, Scores, Task};

pub fn run(model: &str, folder: &Path) -> Result<Scores, Error> {
    let items = [
        Item::new("1, 2, 3,", " 4").choices([" 4", " 5"]).until(&[","], 4).condition("step", 1),
        Item::new("2, 4, 6,", " 8").choices([" 7", " 8"]).until(&[], 0).condition("step", 2),
        Item::new(Prompt::chat([("user", "What follows 9?")]), "10").condition("step", 1),
    ];
    let task = Task::new("series", items).marked_by(2, |reply, answer| reply.contains(answer));
    Model::load(model)?.run(&task, folder)
}
