//! A choice follows the prompt as a reply does in the template.

use serde_json::{Value, json};

use super::{templated, turns};
use crate::support::{Sandbox, list, number};

/// Makes a template that writes a user's turn, a reply and its generation prompt in these ways.
fn template(user: &str, reply: &str, opening: &str) -> String {
    format!(
        "<s>{{% for m in messages %}}{{% if m.role == 'user' %}}{{{{ {user} }}}}{{% else %}}\
         {{{{ {reply} }}}}{{% endif %}}{{% endfor %}}{{{{ {opening} if add_generation_prompt }}}}"
    )
}

/// Checks that the choice in a chat of "Q" is scored as plain text with this context and choice is.
#[track_caller]
fn assert_scored_as(sandbox: &Sandbox, options: &str, choice: &str, [context, scored]: [&str; 2]) {
    let chat = json!({"messages": turns(&[("user", "Q")]), "choices": [choice]});
    let plain = json!({"context": context, "choices": [scored]});
    let replies = sandbox.score(&format!("--model tiny {options}"), &[chat, plain]);
    assert_eq!(replies[0]["choices"], replies[1]["choices"], "{context:?}, {scored:?}");
}

#[test]
fn a_choice_has_what_the_template_puts_before_a_reply() {
    let (asked, bracketed) = ("'U: ' + m.content + ' '", "'[INST] ' + m.content + ' [/INST]'");
    let only_last = "'[I]' + ('Be brief. ' if loop.last else '') + m.content + '[/I]'";
    let cases = [
        (bracketed, "' ' + m.content | trim + ' </s>'", "''", ["[INST] Q [/INST]", " the"]),
        (bracketed, "m.content + '</s>'", "''", ["[INST] Q [/INST]", "the"]),
        (asked, "'A:\\n' + m.content", "'A:\\n'", ["U: Q A:\n", "the"]),
        (asked, "'A:\\n' + m.content", "'A:'", ["U: Q A:", "\nthe"]),
        (asked, "'A: ' + m.content", "'A: '", ["U: Q A: ", "the"]),
        (asked, "'A:' + m.content", "'A: '", ["U: Q A: ", "the"]),
        (asked, "'A<final> ' + m.content", "'A'", ["U: Q A<final>", " the"]),
        (asked, "'ANSWER: ' + m.content", "'Answer:'", ["U: Q Answer:", " the"]),
        (asked, "'A: ' + m.content", "'A:<go>'", ["U: Q A:<go>", "the"]),
        (asked, "raise_exception('no replies')", "'A:'", ["U: Q A:", "the"]),
        (only_last, "' ' + m.content", "''", ["[I]Be brief. Q[/I]", " the"]),
    ];
    for (user, reply, opening, expected) in cases {
        assert_scored_as(&templated(&template(user, reply, opening)), "", "the", expected);
    }
}

#[test]
fn a_choice_that_has_its_space_gets_no_second_one() {
    let sandbox = Sandbox::new();
    for choice in ["the", " the"] {
        let expected = ["User: Q\nAssistant:", " the"];
        assert_scored_as(&sandbox, "--chat-template transcript", choice, expected);
    }
    assert_scored_as(&sandbox, "", " the", ["<user>Q</s><assistant>", " the"]);
}

#[test]
fn the_space_does_not_stand_in_for_an_empty_choice() {
    let request = json!({"messages": turns(&[("user", "Q")]), "choices": [""]}).to_string();
    let outcome = Sandbox::new().feed("score - --model tiny --chat-template transcript", request);
    assert!(outcome.refused(&[]).stdout.contains("no token to score"));
}

#[test]
fn a_run_in_vicunas_format_scores_each_choice_after_a_space() {
    let sandbox = Sandbox::new();
    let item = json!({"messages": turns(&[("system", "S"), ("user", "Q")]), "choices": ["the", "a"], "answer": "a"});
    std::fs::write(sandbox.path("own.jsonl"), item.to_string()).unwrap();
    sandbox.corvid("run --model tiny --task own.jsonl --chat-template vicuna --out a").succeeded();
    let plain = json!({"context": "S USER: Q ASSISTANT:", "choices": [" the", " a"]});
    let logprobs =
        |of: &Value| Vec::from_iter(list(&of["choices"]).iter().map(|own| number(&own["logprob"])));
    let expected = logprobs(&sandbox.score("--model tiny", &[plain])[0]);
    assert_eq!(logprobs(&sandbox.json("a/trials.jsonl")), expected);

    let shown = sandbox.feed(
        "score - --model tiny --chat-template vicuna --dry-run",
        json!({"messages": item["messages"], "choices": ["a"]}).to_string(),
    );
    assert!(shown.succeeded().stdout.contains("Before each choice, as before a reply: \" \""));
}
