//! A scripted model that thinks first.

use corvid_diagnostics::Unit;
use corvid_tasks::Trace;

use super::*;
use crate::backends::thinking::ThinkFirst;
use crate::backends::{FixedWorkload, Thinking, drive, take_traces};

const THINK: &str =
    "{{ messages[0].content }}:{{ '<think>\n\n</think>\n\n' if not enable_thinking }}";

/// The end of a message is also a token that ends generations, as in gpt-oss.
const CHANNELS: &str = "{{ messages[0].content }}<|end|><|start|>assistant\
    {{ '<|channel|>final<|message|>' + messages[1].content if messages[1] }}\
    {# <|channel|>analysis<|message|> #}";

fn model_with(template: &str) -> Model {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_llama(folder.path(), 0, serde_json::json!({})).unwrap();
    let path = |name| folder.path().join(name);
    let vocabulary = std::fs::read_to_string(path("tokenizer.json")).unwrap();
    std::fs::write(path("tokenizer.json"), vocabulary.replace("<s>", "<|end|>")).unwrap();
    std::fs::write(path("tokenizer_config.json"), "{}").unwrap();
    std::fs::write(path("chat_template.jinja"), template).unwrap();
    Model::open(folder.path().to_str().unwrap(), &Default::default()).unwrap()
}

/// Asks a free answer and a choice of a model that writes the `script`, whose prompt it includes.
/// Returns the answer, the trace, and the tokens computed beyond the script's.
fn think(template: &str, script: &str, budget: usize) -> (Answer, Trace, isize) {
    let model = model_with(template);
    let mut scripted = ScriptedModel(model.tokenizer.encode(script).unwrap());
    let length = scripted.0.len();
    let context = Context::Chat(vec![Message::user("Q")]);
    let requests = vec![
        Request::Score { context: context.clone(), choices: vec!["7".into()] },
        Request::Generate { context, stop: vec!["\n".into()], max_tokens: 9, sampling: None },
    ];
    let (mut answers, meter) = (Vec::new(), model.monitor.stage("", Unit::Requests, 0, 1));
    let mut workload = FixedWorkload::new([requests].into_iter(), meter, |_, own| {
        answers = own;
        Ok(())
    });
    let thinking = Some(Thinking { reasoning_tokens: budget.try_into().unwrap() });
    let mut workload = ThinkFirst::new(&mut workload, thinking, &model.monitor);
    let usage =
        drive(&mut new_engine(&model, &mut scripted, LIMITS), &mut workload, &model.monitor);

    let [trace] = take_traces(&mut answers).try_into().unwrap();
    let Ok(Reply::Scores(scores)) = &answers[0] else { panic!("{answers:?}") };
    // The choice is the likeliest token only where the script has it.
    assert_eq!(
        scores[0].is_greedy,
        Some(script.ends_with("7\n") && !script.ends_with("\n\n\n7\n"))
    );
    (answers.remove(1), trace, usage.unwrap().tokens_computed as isize - length as isize)
}

fn trace(text: &str, tokens: usize, cut_off: bool) -> Trace {
    Trace { text: text.into(), tokens: Some(tokens), cut_off }
}

fn seven() -> Answer {
    text("7", Finish::Stop("\n".into()))
}

#[test]
fn a_stop_does_not_end_a_trace_and_each_token_is_computed_once() {
    let (answer, thought, surplus) = think(THINK, "Q:<think>\n8?\nNo é\n</think>\n\n7\n", 50);
    assert_eq!((answer, thought, surplus), (seven(), trace("\n8?\nNo é\n", 10, false), -1));
}

#[test]
fn the_budget_closes_a_trace() {
    let (answer, thought, surplus) = think(THINK, "Q:<think>\nIs i\n</think>\n\n7\n", 5);
    assert_eq!((answer, thought, surplus), (seven(), trace("\nIs i", 5, true), -1));
}

#[test]
fn a_line_break_after_the_trace_is_no_stop() {
    assert_eq!(think(THINK, "Q:<think>a</think>\n\n\n7\n", 50).0, seven());
}

#[test]
fn a_closing_mark_may_share_its_first_token_with_the_trace() {
    let template = "{{ messages[0].content }}:[THINK]";
    let (answer, thought, _) = think(template, "Q:[THINK]ab [/THINK]7\n", 50);
    assert_eq!((answer, thought), (seven(), trace("ab ", 3, false)));
}

#[test]
fn the_answer_follows_the_analysis_on_the_final_channel() {
    let script = "Q<|end|><|start|>assistant<|channel|>analysis<|message|>8?\n<|end|>\
        <|start|>assistant<|channel|>final<|message|>7\n";
    for (budget, cut_off) in [(50, false), (3, true)] {
        assert_eq!(think(CHANNELS, script, budget), (seven(), trace("8?\n", 3, cut_off), -1));
    }
}

#[test]
fn with_thinking_off_a_generation_starts_on_the_final_channel() {
    let model = model_with(CHANNELS);
    let script = "Q<|end|><|start|>assistant<|channel|>final<|message|>7\n";
    let mut scripted = ScriptedModel(model.tokenizer.encode(script).unwrap());
    let (context, stop) = (Context::Chat(vec![Message::user("Q")]), vec!["\n".into()]);
    let request = Request::Generate { context, stop, max_tokens: 9, sampling: None };
    assert_eq!(ask(&mut new_engine(&model, &mut scripted, LIMITS), vec![request]), [seven()]);
    assert!(model.chat.switches_thinking_off());
}
