//! The engine's handling of text and turns, on a model that follows a script.

mod thinking;

use std::sync::LazyLock;

use corvid_kernels::{Batch, Isa, Prediction};
use corvid_models::{Kernels, Placement, Precision, fixtures};
use corvid_tasks::{Context, Generation, Message, Sampling};

use super::*;
use crate::backends::device;

const LIMITS: Limits = Limits {
    batch_tokens: 16,
    kv_tokens: 1000,
    kv_is_strict: false,
    states: None,
    overlap: false,
    thin_batch: 0,
};

/// After the token at position `p`, predicts `script[p + 1]`, and fails past its end.
struct ScriptedModel(Vec<u32>);

impl Forward for ScriptedModel {
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>> {
        Ok(Vec::from_iter(batch.logits_requests.iter().map(|request| {
            let next = self.0.get(batch.rows[request.row].position as usize + 1);
            Prediction {
                best: next.copied().unwrap_or(0),
                logprobs: vec![-1.0; request.targets.len()],
                drawn: Vec::new(),
                finite: next.is_some(),
            }
        })))
    }
}

fn model() -> Model {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_llama(folder.path(), 0, serde_json::json!({"eos_token_id": [1, 269]})).unwrap();
    Model::open(folder.path().to_str().unwrap(), &Default::default()).unwrap()
}

fn new_engine<'a>(model: &'a Model, decoder: &'a mut dyn Forward, limits: Limits) -> Engine<'a> {
    static THREADS: LazyLock<ThreadPool> = LazyLock::new(|| device::thread_pool(2).unwrap());
    Engine::new(model, decoder, limits, &THREADS)
}

fn ask(engine: &mut Engine, requests: Vec<Request>) -> Vec<Answer> {
    engine.submit(vec![(0, requests)]);
    std::iter::repeat_with(|| engine.step().unwrap()).flatten().next().unwrap().1
}

fn generate(model: &Model, reply: &[u32], stop: &[&str], max_tokens: usize) -> Answer {
    let mut scripted = ScriptedModel([&model.tokenizer.prompt("Q").unwrap(), reply].concat());
    let stop = stop.iter().map(|&stop| stop.into()).collect();
    let request =
        Request::Generate { context: Context::Text("Q".into()), stop, max_tokens, sampling: None };
    ask(&mut new_engine(model, &mut scripted, LIMITS), vec![request]).remove(0)
}

fn text(text: &str, finish: Finish) -> Answer {
    Ok(Reply::Text(Generation { text: text.into(), finish }))
}

#[test]
fn a_sampled_reply_depends_only_on_the_request_and_its_seed() {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_llama(folder.path(), 0, serde_json::json!({})).unwrap();
    let model = Model::open(folder.path().to_str().unwrap(), &Default::default()).unwrap();
    let replies = |kernels, batch_tokens, requests: &[Request]| {
        let mut loaded = model.load(Precision::Auto, &Placement::cpu(kernels)).unwrap();
        let limits = Limits { batch_tokens, ..LIMITS };
        ask(&mut new_engine(&model, &mut *loaded.decoder, limits), requests.to_vec())
    };
    let request = |sampling: Option<(f32, u64)>| Request::Generate {
        context: Context::Text("[1 2] [".into()),
        stop: Vec::new(),
        max_tokens: 12,
        sampling: sampling.map(|(temperature, seed)| Sampling { temperature, seed }),
    };
    let requests =
        [Some((1.0, 1)), Some((1.0, 2)), Some((1.0, 1)), Some((0.0, 1)), None].map(request);
    let together = replies(Kernels::Portable, 16, &requests);
    assert!(
        together.iter().all(Result::is_ok)
            && together[0] != together[1]
            && together[0] != together[4]
    );
    assert_eq!((&together[0], &together[3]), (&together[2], &together[4]));
    for isa in Isa::available() {
        assert_eq!(replies(Kernels::Tuned { isa, threads: 3 }, 16, &requests), together);
        for (request, expected) in requests.chunks(1).zip(together.chunks(1)) {
            assert_eq!(replies(Kernels::Tuned { isa, threads: 1 }, 1, request), expected);
        }
    }
    for temperature in [-1.0, f32::NAN, f32::INFINITY] {
        assert!(replies(Kernels::Portable, 16, &[request(Some((temperature, 0)))])[0].is_err());
    }
}

#[test]
fn guesses_change_no_reply_of_a_real_decoder() {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_llama(folder.path(), 0, serde_json::json!({})).unwrap();
    let model = Model::open(folder.path().to_str().unwrap(), &Default::default()).unwrap();
    for (isa, precision) in itertools::iproduct!(Isa::available(), ["f32", "bf16", "q8_0"]) {
        let placement = Placement::cpu(Kernels::Tuned { isa, threads: 2 });
        let mut loaded = model.load(precision.parse().unwrap(), &placement).unwrap();
        let [plain, guessed] = [0, 4].map(|thin_batch| {
            let limits = Limits { thin_batch, ..LIMITS };
            let mut engine = new_engine(&model, &mut *loaded.decoder, limits);
            let replies = ["[1 2] [", "a b a b", "Q", "1 1 1 1"].map(|prompt| {
                let (context, stop) = (Context::Text(prompt.into()), Vec::new());
                let request = Request::Generate { context, stop, max_tokens: 200, sampling: None };
                ask(&mut engine, vec![request]).remove(0).unwrap()
            });
            (replies, engine.usage())
        });
        assert_eq!(guessed.0, plain.0);
        assert_eq!(guessed.1.tokens_requested, plain.1.tokens_requested);
        assert!(guessed.1.tokens_computed > plain.1.tokens_computed, "no guess was wrong");
    }
}

#[test]
fn a_guess_ends_at_a_stop_an_end_token_or_the_limit() {
    let model = model();
    let [cycle, last] = ["abc", "d"].map(|text| model.tokenizer.encode(text).unwrap());
    let (prompt, stop) = (model.tokenizer.prompt("Q").unwrap(), "abc".repeat(9) + "a");
    for (length, more, stop) in itertools::iproduct!(24..32, [1, last[0]], ["cd", &stop]) {
        // The script has no logits beyond its end, where only guesses reach.
        let script = [&prompt, &cycle.repeat(11)[..length], &[more]].concat();
        for max_tokens in length - 2..length + 3 {
            let [plain, guessed] = [0, 4].map(|thin_batch| {
                let (mut scripted, context) =
                    (ScriptedModel(script.clone()), Context::Text("Q".into()));
                let request = Request::Generate {
                    context,
                    stop: vec![stop.into()],
                    max_tokens,
                    sampling: None,
                };
                let mut engine = new_engine(&model, &mut scripted, Limits { thin_batch, ..LIMITS });
                engine.submit(vec![(0, vec![request])]);
                let steps = std::iter::repeat_with(|| engine.step().unwrap().pop()).enumerate();
                steps.filter_map(|(step, turn)| Some((turn?.1, step))).next().unwrap()
            });
            assert_eq!(guessed.0, plain.0);
            assert!(guessed.1 < plain.1);
        }
    }
}

#[test]
fn a_stop_is_found_inside_a_token_and_across_tokens() {
    let model = model();
    let reply = model.tokenizer.encode("1 é日]\nrest").unwrap();
    assert_eq!(model.tokenizer.encode("]\n").unwrap().len(), 1);
    assert_eq!(generate(&model, &reply, &["\n", "]"], 20), text("1 é日", Finish::Stop("]".into())));
    assert_eq!(generate(&model, &reply, &["é日"], 20), text("1 ", Finish::Stop("é日".into())));
    assert_eq!(generate(&model, &reply, &["x"], 4), text("1 é", Finish::Length));
}

#[test]
fn every_declared_end_token_ends_a_generation_and_unknown_ids_are_silent() {
    let model = model();
    let a = model.tokenizer.encode("a").unwrap()[0];
    for end in [1, 269] {
        assert_eq!(generate(&model, &[a, 268, a, end, a], &[], 9), text("aa", Finish::Eos));
    }
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    assert_eq!(generate(&model(), &[5, 6], &[], 9), Err(Failure::Other(NOT_FINITE.into())));
}

#[test]
fn a_conversation_computes_only_its_new_tokens() {
    let (model, mut scripted) = (model(), ScriptedModel(vec![9; 256]));
    let mut engine = new_engine(&model, &mut scripted, LIMITS);
    let (mut messages, mut prompt) = (Vec::new(), String::new());
    for _ in 0..6 {
        messages.push(Message { role: "user".into(), content: "k".into() });
        let context = Context::Chat(messages.clone());
        prompt = prepare::render(&model, &context).unwrap().text;
        let choices = vec!["m".into(), "-".into()];
        assert!(ask(&mut engine, vec![Request::Score { context, choices }])[0].is_ok());
        messages.push(Message { role: "assistant".into(), content: "m".into() });
    }
    assert_eq!(
        engine.usage().tokens_computed as usize,
        model.tokenizer.prompt(&prompt).unwrap().len()
    );
}

#[test]
fn a_conversation_replays_nothing_wherever_its_template_forks() {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_llama(folder.path(), 0, serde_json::json!({})).unwrap();
    let turns = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}<assistant>";
    for (ending, generates) in itertools::iproduct!(["", "(no trace)"], [false, true]) {
        std::fs::write(folder.path().join("chat_template.jinja"), [turns, ending].concat())
            .unwrap();
        let model = Model::open(folder.path().to_str().unwrap(), &Default::default()).unwrap();
        let computed = |states, overlap| {
            let mut scripted = ScriptedModel(vec![model.tokenizer.encode("m").unwrap()[0]; 256]);
            // No turn is cut, since a state just before its end would stand in for the one there.
            let limits = Limits { batch_tokens: 99, states, overlap, ..LIMITS };
            let mut engine = new_engine(&model, &mut scripted, limits);
            let mut messages = Vec::new();
            for _ in 0..6 {
                messages.push(Message::user("k"));
                let context = Context::Chat(messages.clone());
                let (request, reply) = if generates {
                    (
                        Request::Generate {
                            context,
                            stop: Vec::new(),
                            max_tokens: 6,
                            sampling: None,
                        },
                        "mmmmmm",
                    )
                } else {
                    (Request::Score { context, choices: vec!["m".into(), "-".into()] }, "m")
                };
                assert!(ask(&mut engine, vec![request])[0].is_ok());
                messages.push(Message { role: "assistant".into(), content: reply.into() });
            }
            engine.usage().tokens_computed
        };
        for overlap in [false, true] {
            assert_eq!(computed(Some(3), overlap), computed(None, overlap), "{ending} {generates}");
        }
    }
}

#[test]
fn a_free_answer_along_a_scored_choice_costs_nothing() {
    let model = model();
    let mut scripted = ScriptedModel(model.tokenizer.prompt("[1 2 3]").unwrap());
    let length = scripted.0.len();
    let mut engine = new_engine(&model, &mut scripted, LIMITS);
    let context = Context::Text("[".into());
    let free = Request::Generate {
        context: context.clone(),
        stop: vec!["]".into()],
        max_tokens: 9,
        sampling: None,
    };
    let answers =
        ask(&mut engine, vec![free, Request::Score { context, choices: vec!["1 2 3]".into()] }]);
    assert_eq!(answers[0], text("1 2 3", Finish::Stop("]".into())));
    assert_eq!(engine.usage().tokens_computed as usize, length - 1);
}

#[test]
fn a_reasoning_trace_is_no_part_of_a_chat_answer() {
    let model = model();
    let context = Context::Chat(vec![Message { role: "user".into(), content: "Q".into() }]);
    let prompt = prepare::render(&model, &context).unwrap().text;
    let reply = |reply: &str| {
        let mut scripted =
            ScriptedModel(model.tokenizer.prompt(&format!("{prompt}{reply}")).unwrap());
        let request = Request::Generate {
            context: context.clone(),
            stop: vec!["]".into()],
            max_tokens: 50,
            sampling: None,
        };
        ask(&mut new_engine(&model, &mut scripted, LIMITS), vec![request]).remove(0)
    };
    assert_eq!(reply("<think>[1]?</think>\n\n2] 3"), text("2", Finish::Stop("]".into())));
    assert_eq!(reply("<think>[1]?</s>"), text("", Finish::Length));
}

#[test]
fn the_newline_that_a_template_puts_before_a_reply_is_no_stop() {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_llama(folder.path(), 0, serde_json::json!({})).unwrap();
    let template =
        "<s>{% for m in messages %}<{{ m.role }}>\n\n{{ m.content }}{% endfor %}<assistant>";
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    let model = Model::open(folder.path().to_str().unwrap(), &Default::default()).unwrap();
    let reply = |reply: &str| {
        let whole = model.tokenizer.prompt(&format!("<user>\n\nQ<assistant>{reply}")).unwrap();
        let (context, stop) = (Context::Chat(vec![Message::user("Q")]), vec!["\n".into()]);
        let request = Request::Generate { context, stop, max_tokens: 50, sampling: None };
        ask(&mut new_engine(&model, &mut ScriptedModel(whole), LIMITS), vec![request]).remove(0)
    };
    assert_eq!(reply("\n\nyes\nno"), text("\n\nyes", Finish::Stop("\n".into())));
    assert_eq!(reply("yes\nno"), text("yes", Finish::Stop("\n".into())));
}

#[test]
fn the_token_that_the_template_ends_turns_with_ends_a_generation() {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_llama(folder.path(), 0, serde_json::json!({"eos_token_id": null})).unwrap();
    let path = |name| folder.path().join(name);
    let vocabulary = std::fs::read_to_string(path("tokenizer.json")).unwrap();
    std::fs::write(path("tokenizer.json"), vocabulary.replace("</s>", "<|eot_id|>")).unwrap();
    std::fs::write(path("chat_template.jinja"), "{{ messages[0].content }}<|eot_id|>").unwrap();
    let model = Model::open(folder.path().to_str().unwrap(), &Default::default()).unwrap();
    let reply = model.tokenizer.encode("a<|eot_id|>b").unwrap();
    assert_eq!(generate(&model, &reply, &[], 9), text("a", Finish::Eos));
}

#[test]
fn overlapping_changes_no_answer_and_a_conversation_keeps_its_tokens() {
    let model = model();
    let converse = |overlap| {
        let mut scripted = ScriptedModel((0..256).map(|position| 40 + position % 50).collect());
        let mut engine = new_engine(&model, &mut scripted, Limits { overlap, ..LIMITS });
        let mut texts = Vec::from_iter((0..12).map(|id| format!("{id:x}").repeat(30 + id)));
        let (mut asking, mut deferrals) = (Vec::from_iter(0..texts.len()), 0);
        while !(asking.is_empty() && engine.is_idle()) {
            let ask = |id: usize| {
                let context = Context::Text(texts[id].clone());
                (
                    id,
                    vec![Request::Generate {
                        context,
                        stop: Vec::new(),
                        max_tokens: 2,
                        sampling: None,
                    }],
                )
            };
            engine.submit(asking.drain(..).map(ask).collect());
            deferrals += engine.state.untokenized.len();
            for (id, answers) in engine.step().unwrap() {
                let Ok(Reply::Text(reply)) = &answers[0] else { panic!("{answers:?}") };
                texts[id] += &format!("{} and so on", reply.text);
                asking.extend((texts[id].len() < 80).then_some(id));
            }
        }
        (texts, engine.usage().tokens_computed, deferrals)
    };
    let ((texts, tokens, _), (same_texts, same_tokens, deferrals)) =
        (converse(false), converse(true));
    assert_eq!((texts, tokens), (same_texts, same_tokens));
    assert!(deferrals > 0);
}
