//! Analogies in one context, which keeps each with the term that the model chose.

use rand::seq::SliceRandom;

use super::NAME;
use super::analogy::Analogy;
use crate::question::Question;
use crate::{
    Answer, Context, Episode, Item, Outcome, Recording, ScoredChoice, Scoring, Source, Step, Trial,
    best, seed,
};

#[derive(Clone)]
pub struct Chain {
    task: &'static str,
    source: Source,
    seed: u64,
    /// The analogies that are still to come, the next one last.
    waiting: Vec<Analogy>,
    /// The completed analogies, each followed by an empty line.
    earlier: String,
    trials: Vec<Trial>,
}

impl Chain {
    pub fn new(task: &'static str, mut analogies: Vec<Analogy>, source: Source, seed: u64) -> Self {
        analogies.reverse();
        Self { task, source, seed, waiting: analogies, earlier: String::new(), trials: Vec::new() }
    }

    fn question(&self) -> Option<Question> {
        let Analogy { number, relation, distance, stem, key, foils } = self.waiting.last()?;
        let id = self.source.id(number);
        let mut choices = Vec::from_iter(foils.iter().chain([key]).cloned());
        choices.shuffle(&mut seed::stream(NAME, &id, self.seed));
        let levels = [("relation", relation.as_deref()), ("distance", *distance)].into_iter();
        let item = Item {
            task: self.task.into(),
            id,
            condition: levels
                .filter_map(|(name, level)| Some((name.into(), level?.into())))
                .collect(),
            context: Context::Text(format!("{}{stem}", self.earlier)),
            choices,
            answer: key.clone(),
            aliases: Vec::new(),
            scoring: Scoring::Mean,
            stop: Vec::new(),
            max_tokens: 0,
        };
        // No free answer is asked for.
        Some(Question::new(item, |_, _| Outcome::Unparsed))
    }

    /// Moves on to the next analogy. An analogy that got no choice stays out of the context.
    fn complete(&mut self, item: &Item, trial: Option<Trial>) {
        let chosen = trial.as_ref().and_then(|trial| trial.chosen);
        if let Some((analogy, chosen)) = self.waiting.pop().zip(chosen) {
            self.earlier += &format!("{}{}\n\n", analogy.stem, item.choices[chosen]);
        }
        self.trials.extend(trial);
    }
}

impl Episode for Chain {
    fn items(&self) -> Vec<Item> {
        let (mut chain, mut items) = (self.clone(), Vec::new());
        while let Some(Question { item, .. }) = chain.question() {
            let mut trial = Trial::unanswered(&item);
            trial.record_pick(&item, &item.answer);
            chain.complete(&item, Some(trial));
            items.push(item);
        }
        items
    }

    fn trials_graded(&self) -> usize {
        self.trials.len()
    }

    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        if let Some(question) = self.question().filter(|_| !answers.is_empty()) {
            let mut trial = question.trial(answers);
            give_a_tie_to_the_foil(&mut trial);
            self.complete(&question.item, Some(trial));
        }
        match self.question() {
            Some(question) => Step::Ask(question.requests()),
            None => Step::Done(std::mem::take(&mut self.trials)),
        }
    }

    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        while let Some(question) = self.question() {
            let mut trial = question.recorded_trial(recording);
            trial.iter_mut().for_each(give_a_tie_to_the_foil);
            self.complete(&question.item, trial);
        }
        std::mem::take(&mut self.trials)
    }
}

/// The key must score strictly higher than every foil.
fn give_a_tie_to_the_foil(trial: &mut Trial) {
    let mean = |choice: &ScoredChoice| choice.logprob / choice.tokens as f64;
    let is_key = |choice: &ScoredChoice| choice.text == trial.answer;
    let as_foil = |choice| if is_key(choice) { f64::NEG_INFINITY } else { mean(choice) };
    let key = trial.choices.iter().find(|choice| is_key(choice));
    if let Some((key, foil)) = key.zip(best(trial.choices.iter().map(as_foil)))
        && mean(key) == mean(&trial.choices[foil])
    {
        (trial.chosen, trial.choice_correct) = (Some(foil), Some(false));
        trial.flag("tie");
    }
}
