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
