//! `--thinking on` for a served model: asks for a trace, and then for what follows it.
//!
//! A server cannot be stopped at the end of a trace, so a free answer usually comes along with it.
//! Only choices, and an answer whose trace the budget ended, need a second request.

use corvid_tasks::{
    Answer, Failure, Finish, Generation, Reply, Request, Sampling, Sequel, Thought, Trace,
};
use serde_json::Value;

use super::generate::{self, Completion, generation_fields};
use super::trace::Parted;
use super::{Outcome, PromptKind, Server};

const THOUGHT_ANEW: &str = "after the closed trace, the reply is another trace or nothing; raise \
    --reasoning-tokens, in a new folder";

impl Server {
    pub(super) fn think(
        &self,
        request: &Request,
        budget: usize,
        sampling: Option<Sampling>,
    ) -> Outcome<Thought> {
        let context = request.context();
        if !request.is_generation() && !self.scores(PromptKind::Chat)? {
            return Ok(Err(Failure::NoLogprobs));
        }
        let within = |limit| {
            let completion = self.completion(context, generation_fields(limit, sampling))?;
            anyhow::Ok(completion.and_then(|completion| self.thought(completion)))
        };
        let first = within(budget)?;
        // The trace kept to the budget, but left the answer too little of it.
        if let Request::Generate { stop, max_tokens, .. } = request
            && let Ok(Thought { sequel: Sequel::Answer(Some(answer)), .. }) = &first
            && answer.clone().cut(stop).finish == Finish::Length
        {
            return within(budget.saturating_add(*max_tokens));
        }
        Ok(first)
    }

    pub(super) fn answer_after(
        &self,
        thought: &Thought,
        request: &Request,
    ) -> anyhow::Result<Answer> {
        let context = request.context();
        if let (Request::Generate { stop, .. }, Sequel::Answer(Some(answer))) =
            (request, &thought.sequel)
        {
            return Ok(Ok(Reply::Text(answer.clone().cut(stop))));
        } else if !request.is_generation() && !self.scores(PromptKind::Chat)? {
            return Ok(Err(Failure::NoLogprobs));
        }
        let prefill = match self.prefill(context, &thought.trace)? {
            Ok(prefill) => prefill,
            Err(failure) => return Ok(Err(failure)),
        };
        let Request::Generate { stop, max_tokens, sampling, .. } = request else {
            return Ok(self.score(context, Some(prefill), request.endings())?.map(Reply::Scores));
        };
        let mut fields = generation_fields(*max_tokens, *sampling);
        prefill.set(&mut fields, context, "");
        let reply = match self.complete(context, &fields)? {
            Ok(reply) => reply,
            Err(error) => return self.failure(context, error).map(Err),
        };
        Ok(generate::finish(&reply).and_then(|finish| {
            let text = prefill.answer_in(&reply).ok_or(Failure::Other(THOUGHT_ANEW.into()))?;
            Ok(Reply::Text(Generation { text, finish }.cut(stop)))
        }))
    }

    fn thought(
        &self,
        Completion { reply, parted, finish }: Completion,
    ) -> Result<Thought, Failure> {
        let cut_off = parted.answer.is_none() && finish == Finish::Length;
        let tokens = self.trace_tokens(&reply, &parted);
        let trace = Trace { text: parted.thoughts.clone(), tokens, cut_off };
        let answer = (!cut_off).then(|| self.generation(parted, finish)).transpose()?;
        Ok(Thought { trace, sequel: Sequel::Answer(answer) })
    }

    fn trace_tokens(&self, reply: &Value, parted: &Parted) -> Option<usize> {
        let (usage, monitor) = (&reply["usage"], self.monitor());
        if parted.answer.is_some() && !parted.trace.has_thoughts() {
            monitor.warn("the served model gave some answers without thinking, whose traces count as 0 tokens; check that it can think, and that the server lets it");
            return Some(0);
        }
        // Some servers always give 0 here.
        let own = usage["completion_tokens_details"]["reasoning_tokens"].as_u64();
        let (own, all) = (own.filter(|&count| count > 0), usage["completion_tokens"].as_u64());
        if own.is_none() && all.is_some() && parted.answer.is_some() {
            monitor.note("the server does not count a trace apart from its answer, so the tokens of both are counted as thinking");
        }
        own.or(all).map(|count| count as usize)
    }
}
