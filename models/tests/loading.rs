//! What opening and loading a model tells its caller, and what it leaves alone.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use corvid_diagnostics::{BadInput, Cancelled, Event, Level, Monitor, Unit};
use corvid_kernels::Isa;
use corvid_models::{Kernels, Model, OpenOptions, Placement, Precision, TestModel, fixtures};
use serde_json::json;

fn open(folder: &Path, options: OpenOptions) -> Model {
    Model::open(folder.to_str().unwrap(), &options).unwrap()
}

fn recording() -> (Monitor, mpsc::Receiver<Event>) {
    let (sender, events) = mpsc::channel();
    (Monitor::new(move |event| sender.send(event.clone()).unwrap()), events)
}

#[test]
fn loading_counts_every_tensor() {
    // The fixture has two layers of nine tensors, an embedding, a final norm and an output layer.
    for (tied, devices, tensors) in [(false, 1, 21), (true, 1, 20), (true, 2, 21)] {
        let (folder, (monitor, events)) = (tempfile::tempdir().unwrap(), recording());
        fixtures::write_llama(folder.path(), 0, json!({"tie_word_embeddings": tied})).unwrap();
        let mut placement = Placement::cpu(Kernels::Portable);
        placement.devices = vec![placement.devices[0].clone(); devices];
        let model = open(folder.path(), OpenOptions { monitor, ..OpenOptions::default() });
        model.load(Precision::Auto, &placement).unwrap();

        let events = Vec::from_iter(events.try_iter());
        let [.., Event::Progress(last), Event::StageEnded] = &events[..] else {
            panic!("{events:?}")
        };
        assert_eq!((&*last.stage, last.unit), ("loading weights", Unit::Tensors));
        assert_eq!([last.done, last.total], [tensors; 2]);
    }
}

#[test]
fn loading_stops_when_it_is_cancelled() {
    let (folder, flag) = (tempfile::tempdir().unwrap(), Arc::<AtomicBool>::default());
    fixtures::write_llama(folder.path(), 0, json!({})).unwrap();
    let cancel = flag.clone();
    // The first event is the start of loading.
    let monitor = Monitor::new(move |_| cancel.store(true, Ordering::Relaxed)).cancelled_by(flag);
    let model = open(folder.path(), OpenOptions { monitor, ..OpenOptions::default() });
    let error = model.load(Precision::Auto, &Placement::cpu(Kernels::Portable)).err().unwrap();
    assert!(error.is::<Cancelled>() && !error.is::<BadInput>(), "{error:#}");
}

#[test]
fn weights_that_shrink_while_they_load_are_an_error() {
    let folder = tempfile::tempdir().unwrap();
    // The MLP's matrices are large enough to be read by several threads.
    let write = || fixtures::write_llama(folder.path(), 0, json!({"intermediate_size": 5000}));
    let path = folder.path().join("model.safetensors");
    for kept_percent in [0, 50, 99] {
        write().unwrap();
        let file = std::fs::File::options().write(true).open(&path).unwrap();
        let kept = file.metadata().unwrap().len() * kept_percent / 100;
        // The first event is the start of loading, when the file has passed every check.
        let monitor = Monitor::new(move |_| file.set_len(kept).unwrap());
        let model = open(folder.path(), OpenOptions { monitor, ..OpenOptions::default() });
        let error = model.load(Precision::Auto, &Placement::cpu(Kernels::Portable)).err().unwrap();
        assert!(error.to_string().contains("model.safetensors changed while"), "{error:#}");
    }
}

#[test]
fn the_plain_transcript_is_noted_once_and_only_when_it_is_used() {
    let (folder, (monitor, events)) = (tempfile::tempdir().unwrap(), recording());
    fixtures::write_llama(folder.path(), 0, json!({})).unwrap();
    let chat_template = Some("transcript".into());
    let model =
        open(folder.path(), OpenOptions { chat_template, monitor, ..OpenOptions::default() });
    assert_eq!(events.try_iter().count(), 0);
    for _ in 0..2 {
        model.chat.render(&[("user", "Hello")]).unwrap();
    }
    let events = Vec::from_iter(events.try_iter());
    let [Event::Notice { level: Level::Note, text }] = &events[..] else { panic!("{events:?}") };
    assert!(text.starts_with("the model has no chat template"), "{text}");
}

/// No other test of this file may use the global pool.
#[test]
fn the_global_thread_pool_is_never_started() {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_llama(folder.path(), 0, json!({})).unwrap();
    let model = open(folder.path(), OpenOptions::default());
    let tuned = Isa::available().into_iter().take(1).map(|isa| Kernels::Tuned { isa, threads: 2 });
    for placement in tuned.chain([Kernels::Portable]).map(Placement::cpu) {
        for precision in ["f32", "f16", "q8_0"].map(|name| name.parse().unwrap()) {
            let mut loaded = model.load(precision, &placement).unwrap();
            loaded.warm_up(64, 0).unwrap();
            model.fingerprint(&loaded).unwrap();
            let head = model.load_head(precision, &placement).unwrap();
            head.logits(&vec![0.5; 256 * head.hidden_size]).unwrap();
        }
        model.fingerprint_unloaded(&placement.threads).unwrap();
        TestModel::all().unwrap()[0].run(&placement).unwrap();
    }
    // The global pool can be built only once, and its first use builds it.
    assert!(rayon::ThreadPoolBuilder::new().build_global().is_ok());
}

/// Release 0.1.0 wrote these hashes to the manifests of runs with `--random-weights`.
#[test]
fn random_weights_keep_their_released_fingerprints() {
    let released = [
        ("qwen2", "ee9ee80a4cdc673ec187eba088a4aa4773bae5ba079904f9bf26f9cade3df93c"),
        ("gemma2", "f588906f6773cf6d7d294fbb367708d08e76c8bed8fa3fec33b7d6114e7601c7"),
        ("gemma3_text", "83b72b34b1d963701c179b673a32324965722ad59757f3f5f31b11f255acb6ae"),
        ("gpt2", "1b72bd5258a4b7bd98e534b217981fea989c76516bacb5e810d9b01c359511c0"),
        ("bloom", "4ddffd4939a2a9758ae9ba5929058281459d4b4a6aac657306161f3c20e34ecc"),
    ];
    let threads = Placement::cpu(Kernels::Portable).threads;
    for (family, expected) in released {
        let folder = tempfile::tempdir().unwrap();
        let config = json!({
            "model_type": family, "vocab_size": 300, "hidden_size": 8, "intermediate_size": 12,
            "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1,
            "head_dim": 4, "sliding_window": 7, "max_position_embeddings": 2048,
        });
        std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let model =
            open(folder.path(), OpenOptions { random_weights: true, ..OpenOptions::default() });
        assert_eq!(model.fingerprint_unloaded(&threads).unwrap(), expected, "{family}");
    }
}
