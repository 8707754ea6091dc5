//! Refuses a request whose tokenizing would take minutes, or all the memory.

use corvid_tasks::{Failure, Request};

/// This is eight times what prose comes to.
const MAX_BYTES_PER_TOKEN: usize = 32;

/// Each choice holds a copy of the prompt's tokens, and also has a cost of its own.
const MAX_TOTAL_BYTES: usize = 64 << 20;
const BYTES_PER_CHOICE: usize = 256;

/// `prompt` is the request's context as the model sees it, and `context` the model's, in tokens.
pub fn check(request: &Request, prompt: &str, context: usize) -> Result<(), Failure> {
    let (choices, context) = match request {
        Request::Score { choices, .. } | Request::Loglikelihood { choices, .. } => {
            (&choices[..], context)
        }
        Request::Generate { .. } => (&[][..], context),
        Request::Think { request, .. } | Request::After { request, .. } => {
            return check(request, prompt, context);
        }
        Request::Perplexity { .. } | Request::Truncated(_) => (request.endings(), MAX_TOTAL_BYTES),
    };
    let longest = prompt.len() + choices.iter().map(String::len).max().unwrap_or(0);
    if longest > context * MAX_BYTES_PER_TOKEN {
        return Err(Failure::TooLong(format!(
            "the text has {longest} bytes, far beyond the model's context of {context} tokens; shorten it"
        )));
    }
    if choices.len().saturating_mul(longest + BYTES_PER_CHOICE) > MAX_TOTAL_BYTES {
        return Err(Failure::Other(format!(
            "{} choices after {} bytes of context are too much for one request; split them",
            choices.len(),
            prompt.len()
        )));
    }
    Ok(())
}
