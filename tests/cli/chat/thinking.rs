//! Only a model that thinks gets an empty trace, and the manifest tells the truth about it.

use super::{notices, prompt, templated, turns};

/// Returns the prompt after the user's text, whether the manifest has thinking off, and whether the
/// run says that the model may think.
fn observed(opening: &str, before_reply: &str) -> (String, bool, bool) {
    let sandbox = templated(&format!(
        "{{{{ messages[0].content }}}}{{% if add_generation_prompt %}}{opening}\
         {{% else %}}{before_reply}{{{{ messages[1].content }}}}{{% endif %}}"
    ));
    let run = "run --model tiny --task digit-matrices --chat --limit 1 --out a";
    let may_think = sandbox.corvid(run).succeeded().stderr.contains("is not switched off");
    let recorded = &sandbox.json("a/manifest.json")["model"]["thinking_switched_off"];
    let (text, _) = prompt(&sandbox, "--model tiny", turns(&[("user", "")]));
    (text, recorded.as_bool().unwrap(), may_think)
}

#[test]
fn a_switch_is_used_and_an_open_trace_is_closed() {
    let empty = "A:<think>\n\n</think>\n\n";
    let cases = [
        ("A:{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}", "A:", empty),
        ("{{ '' if enable_thinking else '/nothink ' }}A:", "A:", "/nothink A:"),
        ("A:<think>\n", "A:", empty),
        ("A:<think>\n", "A:<think>\n</think>\n", "A:<think>\n</think>\n"),
        ("A:<thought>\n{# </thought> #}", "A:", "A:<thought>\n\n</thought>\n\n"),
        ("A:</think>", "A:</think>", "A:</think>"),
    ];
    for (opening, before_reply, expected) in cases {
        assert_eq!(observed(opening, before_reply), (expected.into(), true, false), "{opening}");
    }
}

#[test]
fn a_template_that_only_names_a_trace_gets_none_and_is_recorded_so() {
    let advice = "Work it out inside <think> and </think>. A:";
    let cases = [
        (advice, advice),
        ("{{ messages[0].content.split('</think>')[0][:0] }}A:", "A:"),
        ("{% set enable_thinking = true %}A:", "A:"),
        ("A:<|START_THINKING|>", "A:<|START_THINKING|>"),
    ];
    for (opening, expected) in cases {
        assert_eq!(observed(opening, "A:"), (expected.into(), false, true), "{opening}");
    }
    assert_eq!(observed("I think. A:", "A:"), ("I think. A:".into(), false, false));
}

#[test]
fn a_message_that_switches_thinking_on_again_gets_a_warning() {
    let sandbox = templated(
        "{{ messages[-1].content }} A:{{ '<think></think>' if '/think' not in messages[0].content }}",
    );
    for (text, is_warned_of) in [("Q /think", true), ("Q", false)] {
        let notices = notices(&sandbox, &[("user", text)]);
        assert_eq!(notices.contains("not for some of these messages"), is_warned_of, "{notices}");
    }
}
