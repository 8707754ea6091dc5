//! Definitions and the common shapes, from their files to their items.

use std::sync::Mutex;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::testing::{play, say, setup};
use crate::{Options, OwnTask, Trial};

const QUIZ: &str = "question,A,B,C,answer,topic\nq1,x,y,z,B,s\nq2,u,v,,A,s\nq3,m,n,o,C,t\n";
const CHOICES: &str = r#"choices = ["{{ A }}", "{{ B }}", "{{ C }}"]"#;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn episodes(definition: &str, data: &str, shots: Option<usize>, chat: bool) -> Result<Episodes> {
    let folder = folder(&[("t.toml", &format!("data = 'd'\n{definition}")), ("d", data)]);
    let task = DefinedTask::open(&folder.path().join("t.toml"))?;
    let options = Options::resolve(&task.info(), chat, &Default::default())?.with_prompts(
        &task.info(),
        shots,
        false,
    );
    Setup { options, ..setup(Source::Supplied, 0) }.episodes(&task)
}

fn export(episodes: Result<Episodes>) -> Vec<Value> {
    episodes.unwrap().all.flat_map(|episode| episode.export()).collect()
}

fn answered(definition: &str, data: &str, reply: &str) -> Trial {
    let mut episode = episodes(definition, data, None, false).unwrap().all.next().unwrap();
    play(&mut *episode, |request| say(request, reply)).remove(0)
}

#[test]
fn every_format_gives_the_same_items() {
    let definition = format!("{CHOICES}\nconditions = ['topic']");
    let expected = export(episodes(&definition, QUIZ, None, false));
    // The topics take turns.
    let parts = |item: &Value| json!([item["id"], item["choices"], item["answer"]]);
    assert_eq!(
        Vec::from_iter(expected.iter().map(parts)),
        [
            json!(["0", [" x", " y", " z"], " y"]),
            json!(["2", [" m", " n", " o"], " o"]),
            json!(["1", [" u", " v"], " u"]),
        ]
    );
    let names = ["question", "A", "B", "C", "answer", "topic"].map(String::from);
    let rows = Vec::from_iter(
        QUIZ.lines()
            .skip(1)
            .map(|line| Value::from_iter(names.clone().into_iter().zip(line.split(',')))),
    );
    let lines = String::from_iter(rows.iter().map(|row| format!("{row}\r\n")));
    let titled =
        format!("\u{feff}My quiz\n\n{}", QUIZ.replace(',', ";").replace("question", " Question"));
    for data in [lines, format!("{:#}", json!(rows)), QUIZ.replace(',', "\t"), titled] {
        assert_eq!(export(episodes(&definition, &data, None, false)), expected, "{data}");
    }
}

#[test]
fn examples_follow_the_description_and_are_never_the_item() {
    let definition = format!("system = 'S'\ndescription = 'D:'\n{CHOICES}");
    let plain = export(episodes(&definition, QUIZ, Some(2), false));
    assert_eq!(
        [&plain[0]["context"], &plain[1]["context"]],
        ["S\n\nD:q2 u\n\nq3 o\n\nq1", "S\n\nD:q1 y\n\nq3 o\n\nq2"]
    );
    let chat = &export(episodes(&definition, QUIZ, Some(1), true))[0];
    let turns = [("system", "S\n\nD:"), ("user", "q2"), ("assistant", "u"), ("user", "q1")];
    assert_eq!(
        chat["messages"],
        json!(turns.map(|(role, content)| json!({"role": role, "content": content})))
    );
    assert_eq!(chat["choices"], json!(["x", "y", "z"]));
    assert!(
        format!("{:#}", episodes(&definition, QUIZ, Some(3), false).err().unwrap())
            .contains("lower --shots")
    );
}

#[test]
fn a_mistake_names_its_key_and_its_row() {
    let lines = "{\"question\": \"a\", \"o\": [\"x\", \"y\"], \"answer\": 1}\n{\"question\": null, \"o\": [\"x\", \"y\"], \"answer\": 1}";
    let first = lines.lines().next().unwrap();
    for (definition, data, words) in [
        ("promt = 'a'", QUIZ, "line 2 (promt = 'a'): unknown field `promt`"),
        ("max_tokens = 'many'", QUIZ, "line 2 (max_tokens"),
        ("prompt = '{{ question'", QUIZ, "'prompt' is no Jinja template"),
        ("prompt = '{question}'", QUIZ, "'prompt' is the same for every row"),
        ("answer = 'answer'", QUIZ, "'answer' is the same for every row"),
        (
            "prompt = '{{ qestion }}'",
            QUIZ,
            "row 2 of d: 'prompt' needs 'qestion', which the row lacks",
        ),
        ("", lines, "line 2 of d: 'prompt' needs 'question'"),
        ("prompt = '{{ o }}'", first, "line 1 of d: 'prompt' cannot be rendered"),
        ("prompt = '{{ o[2] }}'", first, "line 1 of d: 'prompt' cannot be rendered"),
        ("choices = '{{ o }}'", first, "set answer_type to \"index\" or \"number\""),
        ("choices = '{{ question }}'", first, "'choices' gives 1 of them"),
        (
            "choices = '{{ o }}'\nanswer_type = 'letter'",
            first,
            "line 1 of d: the answer '1' is none",
        ),
        ("choices = '{{ o }}'\nstop = 'x'", first, "'stop' only goes with a free answer"),
        ("metrics = ['acc_norm']", QUIZ, "'metrics' cannot be [acc_norm]"),
        ("extract.exact_match.pattern = '('", QUIZ, "is no regular expression"),
        ("id = '{{ topic }}'", QUIZ, "row 3 of d: the 'id' 's' is used twice"),
        ("split = 'test'", QUIZ, "'split' only goes with 'dataset'"),
        (
            "prompt = '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}{{ A }}'",
            QUIZ,
            "fuel",
        ),
    ] {
        let error =
            format!("{:#}", episodes(definition, data, None, false).err().expect(definition));
        assert!(error.contains(words) && error.contains("t.toml"), "{error}");
    }
}

#[test]
fn an_answer_is_extracted_and_may_be_any_of_several() {
    let definition = "extract.exact_match = { pattern = 'is (\\w+)', which = 'last' }\nnormalize = { remove = ['^the '], lowercase = true }";
    let data = r#"{"question": "q", "answer": ["the Raven", "crow"]}"#;
    let outcome = |reply| json!(answered(definition, data, reply).outcome);
    assert_eq!(
        ["it is rook, or is RAVEN", "is crow", "is crow or is rook", "crow"].map(outcome),
        ["correct", "correct", "wrong", "unparsed"]
    );
}

#[test]
fn choices_are_graded_by_sum_by_length_and_by_share() {
    // The scripted model gives -1 to the choice that it says, and -2 to any other.
    let data =
        r#"{"question": "q", "o": ["é", "long", "ab"], "answer": "long", "marks": [0, 1, 1]}"#;
    let trial = answered("choices = '{{ o }}'", data, " é");
    assert_eq!((trial.choice_correct, &trial.details["acc_norm"]), (Some(false), &json!(true)));
    let shared =
        "choices = '{{ o }}'\nanswer = '{{ marks }}'\nanswer_type = 'mask'\npartial_credit = true";
    let share = answered(shared, data, " é").details["acc"].as_f64().unwrap();
    assert!((share - 2.0 / (2.0 + std::f64::consts::E)).abs() < 1e-12);
}

/// The expected texts are from the harness's `process_docs` for these rows.
#[test]
fn hellaswags_markup_is_cleaned() {
    let row = json!({
        "activity_label": "Birds", "ctx_a": "[header] How to  feed [title] Buy nuts.", "ctx_b": "then THEY", "label": "1",
        "endings": [" [step] Wait   here. [substeps] Go ", "a [b\n] c"],
    });
    let text = standard::text("hellaswag").unwrap();
    let keys = &text[text.find("prompt =").unwrap()..text.find("[examples]").unwrap()];
    let item = &export(episodes(keys, &row.to_string(), None, false))[0];
    assert_eq!(
        json!([item["context"], item["choices"]]),
        json!(["Birds: How to feed. Buy nuts. Then they", ["  Wait  here. Go", " a [b\n] c"]])
    );
}

#[test]
fn every_standard_benchmark_has_a_credit_and_each_subject_stands_alone() {
    assert!(
        standard::all()
            .iter()
            .all(|task| task.info().credit.contains("(20") && task.info().default_size > 0)
    );
    let subject = Definition::parse(&standard::text("mmlu_anatomy").unwrap()).unwrap();
    assert_eq!((subject.configs(), subject.rows), (vec![Some("anatomy")], 0));
    assert!(
        ["mmlu_", "mmlu_all", "gsm8k_main"].into_iter().all(|name| standard::named(name).is_none())
    );
}

fn own_items(name: &str, data: &str) -> Result<(Value, String)> {
    let (folder, notices) = (folder(&[(name, data)]), Arc::new(Mutex::new(String::new())));
    let kept = notices.clone();
    let setup = Setup {
        notify: Arc::new(move |notice| *kept.lock().unwrap() += &notice),
        ..setup(Source::Supplied, 0)
    };
    let items = export(setup.episodes(&OwnTask::open(&folder.path().join(name))?));
    let parts = items
        .iter()
        .map(|item| json!([item["context"], item["choices"], item["answer"]]))
        .collect();
    Ok((parts, notices.lock().unwrap().clone()))
}

#[test]
fn the_common_shapes_need_no_definition() {
    for (name, data, reading) in [
        ("t.csv", "Question,A,B,Answer\nq,x,y,b", "a letter"),
        ("t.csv", "question,option_1,option_2,label\nq,x,y,2", "an index from 1"),
        ("t.csv", "prompt,choice_a,choice_b,target\nq,x,y,y", "a choice's own text"),
        ("t.jsonl", r#"{"question": "q", "options": ["x", "y"], "answer": "(B)"}"#, "a letter"),
        (
            "t.jsonl",
            r#"{"question": "q", "choices": {"A": "x", "B": "y"}, "answer": "B"}"#,
            "a letter",
        ),
        (
            "t.jsonl",
            r#"{"question": "q", "choices": {"text": ["x", "y"], "label": ["A", "B"]}, "answerKey": "B"}"#,
            "a letter",
        ),
    ] {
        let (items, notices) = own_items(name, data).unwrap();
        assert_eq!(items, json!([["q", [" x", " y"], " y"]]), "{data}");
        assert!(notices.contains(&format!("each answer is {reading}")), "{notices}");
    }
}

#[test]
fn a_key_that_could_be_read_two_ways_is_refused_with_a_definition_that_runs() {
    for (name, data) in [
        ("t.csv", "question,A,B,C,answer\nq,x,y,z,1\nr,x,y,z,2"),
        ("t.jsonl", r#"{"question": "q", "choices": ["x", "y"], "answer": 1}"#),
    ] {
        let error = own_items(name, data).unwrap_err().to_string();
        let definition = error.split_once('\n').unwrap().1;
        assert_eq!(definition.lines().count(), 3, "{error}");
        let folder = folder(&[(name, data), ("t.toml", definition)]);
        let task = DefinedTask::open(&folder.path().join("t.toml")).unwrap();
        assert_eq!(export(setup(Source::Supplied, 0).episodes(&task))[0]["answer"], " y");
    }
}

#[test]
fn the_papers_completion_tasks_take_examples_that_are_not_among_their_items() {
    for task in crate::catalogue().iter().filter(|task| task.info().shots().is_some()) {
        let (info, name) = (task.info(), task.info().name);
        let items = |shots| {
            let options = Options::resolve(&info, false, &Default::default())
                .unwrap()
                .with_prompts(&info, shots, false);
            let episodes =
                Setup { options, ..setup(info.sources[0], 0) }.episodes(&**task).unwrap();
            Vec::from_iter(episodes.all.take(12).flat_map(|episode| episode.items()))
        };
        let (plain, mut openings) = (items(None), Vec::new());
        for item in items(Some(2)) {
            let Some(own) = plain.iter().find(|own| own.id == item.id) else { continue };
            let [with, without] =
                [&item, own].map(|item| item.context.texts().next().unwrap().clone());
            let opening = with.strip_suffix(&without).expect(&name).to_owned();
            assert!(
                opening.ends_with("\n\n") && !opening.contains(&format!("{without}{}", own.answer)),
                "{name}"
            );
            openings.push(opening);
        }
        assert!(openings.len() >= 5 && openings.iter().all(|own| *own == openings[0]), "{name}");
    }
}

#[test]
fn what_is_probably_a_slip_in_the_data_gets_a_notice() {
    for (right, slip, words) in [
        ("q2", "", "row 3 of d: a column of the prompt"),
        (",t", ",S.", "spell each one way"),
        (",t", ",", "row 4 of d: a condition is empty"),
    ] {
        let definition = format!(
            "data = 'd'\nprompt = 'Q: {{{{ question }}}}'\n{CHOICES}\nconditions = ['topic']"
        );
        let (header, rows) = QUIZ.split_once('\n').unwrap();
        let folder = folder(&[
            ("t.toml", &definition),
            ("d", &format!("{header}\n{}", rows.replace(right, slip))),
        ]);
        let task = DefinedTask::open(&folder.path().join("t.toml")).unwrap();
        let loaded = Arc::new(task.load(&setup(Source::Supplied, 0)).unwrap());
        assert!(doubts(&loaded).notices().any(|notice| notice.contains(words)), "{words}");
    }
}
