//! `--chat`: any plain-text prompt becomes a user's message.

use crate::rewrite::{self, Rewrite};
use crate::{Context, Episodes, Message};

pub fn wrap(episodes: Episodes) -> Episodes {
    rewrite::wrap(episodes, InChat)
}

struct InChat;

impl Rewrite for InChat {
    fn prompt(&self, text: String) -> Context {
        Context::Chat(vec![Message::user(text)])
    }

    /// An answer loses the space that joined it to plain text. In a chat, the template decides that.
    fn answer(&self, answer: &mut String) {
        if answer.len() > 1 && answer.starts_with(' ') {
            answer.remove(0);
        }
    }
}
