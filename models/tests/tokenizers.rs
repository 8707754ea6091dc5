//! Vocabularies without a `tokenizer.json`, against the libraries that they were made for.

use corvid_models::Model;

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn ids_match_sentencepiece_and_tiktoken_on_varied_strings() {
    let reference =
        std::env::var("CORVID_REFERENCE").expect("set CORVID_REFERENCE; see docs/testing.md");
    for name in ["llama", "user-defined", "no-bytes", "tiktoken"] {
        let folder = format!("{reference}/token-ids/{name}");
        let tokenizer = Model::open_tokenizer(&folder, &Default::default()).unwrap();
        let cases = std::fs::read(format!("{folder}/cases.json")).unwrap();
        let cases: Vec<(String, Vec<u32>)> = serde_json::from_slice(&cases).unwrap();
        assert_eq!(cases.len(), 10_000);
        for (text, ids) in cases {
            assert_eq!(tokenizer.encode(&text).unwrap(), ids, "{name}: {text:?}");
        }
    }
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn gguf_ids_match_llama_cpp_on_a_varied_text_with_special_tokens() {
    #[derive(serde::Deserialize)]
    struct Case {
        model: String,
        text: String,
        ids: Vec<u32>,
        literal: Vec<u32>,
        end_tokens: Vec<u32>,
    }
    let reference =
        std::env::var("CORVID_REFERENCE").expect("set CORVID_REFERENCE; see docs/testing.md");
    let read =
        |name: &str| std::fs::read_to_string(format!("{reference}/gguf-readings/{name}")).unwrap();
    let cases: Vec<Case> = serde_json::from_str(&read("ids.json")).unwrap();
    let mut failures = Vec::new();
    assert!(cases.len() > 20);
    for Case { model, text, ids, literal, end_tokens } in cases {
        let text = read(&text);
        let tokenizer = Model::open_tokenizer(&model, &Default::default()).unwrap();
        let ends = Vec::from_iter((0..1 << 18).filter(|&id| tokenizer.is_end(id)));
        assert_eq!(ends, end_tokens, "{model}");
        let ours = [tokenizer.encode_with_bos(&text), tokenizer.encode_literally(&text)];
        for (ours, theirs) in ours.map(Result::unwrap).into_iter().zip([ids, literal]) {
            if ours != theirs {
                let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
                let [ours, theirs] =
                    [&ours, &theirs].map(|ids| Vec::from_iter(ids.iter().skip(same).take(6)));
                failures.push(format!("{model} from token {same}: {ours:?}, not {theirs:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
