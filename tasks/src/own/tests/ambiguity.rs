//! Files that could be read two ways.

use super::*;

fn notices(file: &str, text: &str) -> String {
    OwnTask::new("mine", file, text.as_bytes()).unwrap().notices(false).join("\n")
}

fn line(fields: &str) -> String {
    format!(r#"{{"context": "Bees make", {fields}}}"#)
}

#[track_caller]
fn assert_holds(message: &str, words: &str) {
    assert!(message.contains(words), "{words:?} is not in {message:?}");
}

#[test]
fn a_table_that_would_be_misread_is_refused() {
    for (text, words) in [
        (
            "question,A,B,answer\na,x,y,B\nb,x,y,C",
            "row 3 of t.csv: the answer 'C' is none of its 2",
        ),
        ("question,prompt,answer\na,b,c", "the prompt could be in any of 'prompt', 'question'"),
        ("question,A,B,C,answer\na,x,,z,C\nb,x,y,z,A", "a choice is empty"),
        ("context,opa,opb,answer\nBees make,milk,honey,honey", "be in 'opa', 'opb'"),
        ("context,ending0,ending1,answer\nBees make,milk,honey,1", "be in 'ending0'"),
        ("context,sol1,sol2,answer\nBees make,milk,honey,2", "be in 'sol1'"),
        ("context,answer,System\na,b,Be brief.", "'System' is not a setting"),
        ("context,answer,regex\na,b,\\d+", "'regex' is not a setting"),
        ("context,answer,max_tokns\na,b,3", "write max_tokens"),
        ("context,answer,scorng\na,b,mean", "write scoring"),
        ("context,answer,choice1,choice2,chioce3\na,b,b,c,d", "'chioce3' looks like a choice"),
        ("context,answer,choice1,choice2,choice2.1\na,b,b,c,d", "looks like a choice"),
        ("context,answer,choice1,choice01\na,b,b,c", "give the same thing"),
        ("context,question,answer\nBees make honey.,Who does?,bees", "never see its 'question'"),
        ("context,answer,choice1,choice2,choice3\na,(b),x,,y", "cannot name the later ones"),
        ("context,answer,choice1,choice2\na,1,x,y", "an index from 0 or an index from 1"),
        ("context,answer,stop\na,b,\"['.', ',']\"", "its stop is a list"),
    ] {
        assert_holds(&read("t.csv", text).unwrap_err().to_string(), words);
    }
}

#[test]
fn json_that_would_be_misread_is_refused() {
    for (fields, words) in [
        (r#""answer": "a", "answer": "b""#, "the key 'answer' comes twice"),
        (r#""answer": "a", "Answer": "b""#, "give the same thing"),
        (r#""answer": "a", "choices": ["a", "b"], "choice1": "c""#, "give the same thing"),
        (r#""answer": 1, "endings": ["milk", "honey"]"#, "an index from 0 or"),
        (r#""answer": "B", "candidates": {"A": "milk", "B": "honey"}"#, "be in 'candidates'"),
        (r#""answer": [1], "choices": [" milk", " honey"]"#, "an index from 0 or"),
        (r#""answer": []"#, "it has no answer"),
        (r#""reply": "honey""#, "rename one of 'reply' to answer"),
        (r#""answer": "a", "answers": ["a", "b"]"#, "as aliases"),
        (r#""answer": "a", "kind": 1, "condition": {"kind": 2}"#, "two levels"),
    ] {
        assert_holds(&read("t.jsonl", &line(fields)).unwrap_err().to_string(), words);
    }
}

#[test]
fn a_doubtful_item_gets_a_notice() {
    for (fields, words) in [
        (r#""answer": "honey", "choices": ["milk", "honey"]"#, "start each choice with a space"),
        (r#""answer": "[a]", "choices": [" [a]", "[b]"]"#, "only some choices"),
        (r#""answer": "a", "choices": [" a", " b", " b"]"#, "two choices are the same"),
        (r#""answer": 2, "choices": [" 1", " 2", " 3"]"#, "an index from 0"),
        (r#""answer": 2, "choices": [" 2", " 5"]"#, "an index from 1"),
        (r#""answer": "A", "choices": [" B", " A"]"#, "could be a letter"),
        (r#""answer": 0.50"#, "put it in quotes"),
        (r#""answer": "sweet wild honey", "max_tokens": 2"#, "raise max_tokens"),
        (r#""answer": "1234567", "max_tokens": 2"#, "raise max_tokens"),
        (r#""answer": " ""#, "the answer is empty"),
        (r#""answer": "a", "stop": "\\n""#, "a backslash"),
        (r#""answer": "cafÃ©""#, "wrong encoding"),
        (r#""answer": [1, 2, 3]"#, "any one of its texts alone"),
        (r#""answer": "cafe\u0301""#, "an accent apart"),
        (r#""answer": "10\u00a0kg""#, "a no-break space"),
        (r#""answer": 5, "stop": ".""#, "would pass for 5"),
        (r#""answer": "a", "aliases": ["b"], "choices": [" a", " b"]"#, "every choice is right"),
        (r#""answer": "a", "topic": "bees""#, "broken down by 'topic'"),
    ] {
        assert_holds(&notices("t.jsonl", &line(fields)), words);
    }
    let chat = |messages| format!(r#"{{"messages": [{messages}], "answer": "a"}}"#);
    for (text, words) in [
        (r#"{"context": "A: ", "answer": "a", "choices": [" a", " b"]}"#.into(), "two are scored"),
        (r#"{"context": "A: ", "answer": "a"}"#.into(), "ends with a space"),
        (r#"{"context": "", "answer": "a"}"#.into(), "the prompt is empty"),
        (chat(r#"{"role": "assistant", "content": "a"}"#), "the assistant's"),
        (chat(r#"{"role": "human", "content": "a"}"#), "a role is not"),
        (chat(r#"{"role": "user", "content": "a", "name": "Al"}"#), "besides role and content"),
        (format!(r#"{{"stop": ".", "data": [{}]}}"#, line(r#""answer": "a""#)), "reads 'stop'"),
    ] {
        assert_holds(&notices("t.json", &text), words);
    }
    for (rows, words) in [
        ("a,x,x,,z", "pandas does that"),
        ("f(,x,x,y", "where none belongs"),
        ("Q\\nA:,x", "sent as a backslash"),
        ("\"[{'role': 'user', 'content': 'Hi'}]\",x", "looks like a chat"),
        ("a,\"['x', 'y']\"", "looks like a list"),
        ("a,x\nb,x\na,y\na,x", "row 4 of t.csv, and 1 more: an earlier item"),
    ] {
        let text = format!("context,answer,choice1,choice2,choice3\n{rows}");
        assert_holds(&notices("t.csv", &text), words);
    }
    for value in ["2-Jan", "Mar-04", "1.23E+11", "4.0", "TRUE", "nan", "#NAME?", "'007"] {
        assert_holds(&notices("t.csv", &format!("context,answer\na,{value}")), "a spreadsheet");
    }
    for (rows, words) in [
        ("a,x,easy\nb,x,\nc,x,hard", "under 'level', some items have no level"),
        ("a,x,easy\nb,x,Easy", "differ only in letter case"),
        ("a,x,easy\nb,x,ｅａｓｙ.", "or a full stop"),
        ("Bees\u{a0}make,x,easy", "changes its tokens"),
        ("Say {{ Level }}:,x,easy", "name in braces"),
    ] {
        assert_holds(&notices("t.csv", &format!("context,answer,Level\n{rows}")), words);
    }
    assert_holds(&notices("t.csv", "context,,answer\na,b,c"), "column 2 has no heading");
    assert_holds(&notices("t.csv", "a,b\ncontext,answer\nc,d"), "row 1 of t.csv is above");
}

#[test]
fn a_plain_file_gets_none() {
    for (file, text) in [
        (
            "t.csv",
            "My items\ncontext,answer,choice1,choice2,choice3\nCount:,None,None,Two,\n".into(),
        ),
        ("t.csv", "context,answer,choice1,choice2\n1 + 1 =,2,2,3\n2 + 2 =,4,4,5".into()),
        ("t.csv", "context,answer,choice1,choice2\nPick:,B,A,B".into()),
        ("t.csv", "context,answer,stop,max_tokens\nBees make,honey.,.,1".into()),
        ("t.jsonl", line(r#""answer": " honey", "choices": [" milk", " honey"]"#)),
        ("t.jsonl", r#"{"context": "蜜蜂酿", "answer": "蜜", "choices": ["蜜", "奶"]}"#.into()),
    ] {
        assert_eq!(notices(file, &text), "", "{text}");
    }
    let glued = line(r#""answer": "honey", "choices": ["milk", "honey"]"#);
    assert!(OwnTask::new("t", "t.jsonl", glued.as_bytes()).unwrap().notices(true).is_empty());
    // The prompt shows these columns, so they are no hidden choices.
    assert!(read("t.csv", "context,a,b,answer\nThe larger of 2 and 3 is,2,3,3").is_ok());
}

#[test]
fn every_export_reads_back_in_its_own_order() {
    for task in crate::catalogue() {
        let exported = testing::items(&*task, 0, 2);
        let text = String::from_iter(exported.iter().map(|item| format!("{}\n", json!(item))));
        let own = OwnTask::new(&task.info().name, "t.jsonl", text.as_bytes()).unwrap();
        assert_eq!((own.version, own.items.to_vec()), (1, exported));
    }
}

#[test]
fn a_reply_that_the_limit_ends_before_its_key_could_is_pointed_out() {
    let task = OwnTask::new("t", "t.csv", b"context,answer,max_tokens\n1/8 =,125,2").unwrap();
    let cut_off = Generation { text: " 1".into(), finish: Finish::Length };
    let trials =
        play(&mut question(task.items[0].clone(), None), |_| Ok(Reply::Text(cut_off.clone())));
    assert_holds(&summed_up(&task, &trials).findings.notes.concat(), "raise max_tokens");
}

#[test]
fn a_key_is_never_cut_at_a_stop_inside_it() {
    for (row, reply) in [("1/8 =,0.125,.", " 0.5."), ("Count:,\"1\n2\",", " 1\n3")] {
        let task =
            OwnTask::new("t", "t.csv", format!("context,answer,stop\n{row}").as_bytes()).unwrap();
        let trials =
            play(&mut question(task.items[0].clone(), None), |request| say(request, reply));
        assert_eq!((trials[0].correct, task.version), (Some(false), 2));
        assert_holds(&task.notices(false).concat(), "row 2 of t.csv: the answer holds its stop");
    }
}
