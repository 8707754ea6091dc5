//! Summary figures computed from the data of Webb, Holyoak and Lu (2023), Nature Human Behaviour,
//! doi:10.1038/s41562-023-01659-w, on the stories of Gentner, Rattermann and Forbus (1993).

use crate::Reference;
use crate::stats::{Mean, Proportion};

/// Each level's name, its trials, and the right answers of GPT-3 and of GPT-4.
const MODELS: [(&str, usize, usize, usize); 9] = [
    ("overall", 72, 51, 62),
    ("near", 36, 27, 35),
    ("far", 36, 24, 27),
    ("A", 36, 23, 34),
    ("B", 36, 28, 28),
    ("far_a", 18, 9, 16),
    ("far_b", 18, 15, 11),
    ("near_a", 18, 14, 18),
    ("near_b", 18, 13, 17),
];

/// How the 54 participants scored.
pub struct People {
    pub level: &'static str,
    /// The numbers of participants who made no error, one error, and so on.
    by_errors: &'static [usize],
    trials_each: usize,
}

pub const PEOPLE: [People; 3] = [
    People { level: "overall", by_errors: &[15, 9, 9, 7, 2, 7, 1, 2, 2], trials_each: 18 },
    People { level: "near", by_errors: &[28, 9, 8, 8, 1], trials_each: 9 },
    People { level: "far", by_errors: &[20, 11, 12, 6, 4, 1], trials_each: 9 },
];

impl People {
    pub fn share(&self) -> Proportion {
        self.each().sum()
    }

    pub fn accuracies(&self) -> Vec<f64> {
        self.each().map(Proportion::value).collect()
    }

    fn each(&self) -> impl Iterator<Item = Proportion> {
        self.by_errors.iter().enumerate().flat_map(|(errors, &people)| {
            std::iter::repeat_n(
                Proportion::new(self.trials_each - errors, self.trials_each),
                people,
            )
        })
    }
}

pub fn references(level: &str) -> Vec<Reference> {
    let people = PEOPLE.iter().filter(|people| people.level == level).map(|people| {
        let sem = Mean::of(&people.accuracies()).and_then(|mean| mean.sem);
        Reference::share("people", people.share(), sem)
    });
    let models = MODELS.iter().filter(|row| row.0 == level).flat_map(|&(_, trials, gpt3, gpt4)| {
        [("GPT-3", gpt3), ("GPT-4", gpt4)]
            .map(|(who, right)| Reference::share(who, Proportion::new(right, trials), None))
    });
    people.chain(models).collect()
}
