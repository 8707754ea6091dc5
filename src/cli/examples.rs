//! The examples that end each `--help`.

use clap::Command;

/// Each command is named by its words.
const EXAMPLES: &[(&str, &str)] = &[
    (
        "corvid",
        "# How well does a model reason? This downloads 270 MB and runs a short suite
        corvid run --model HuggingFaceTB/SmolLM2-135M
        # How fast is it?
        corvid bench --model HuggingFaceTB/SmolLM2-135M --precision bf16,q8_0
        # What did quantization cost?
        corvid compare --model HuggingFaceTB/SmolLM2-135M --precision auto,q8_0,q4_k_m
        # Each command has its own options and examples
        corvid run --help",
    ),
    (
        "corvid run",
        "# A short suite; the same command again resumes it
        corvid run --model HuggingFaceTB/SmolLM2-135M
        # A hundred episodes of each main task, on weights quantized as they load
        corvid run --model ./my-llama --precision q4_k_m --task all --limit 100 --out runs/mine
        # Your own table, with the columns context, answer, and any choice1, choice2, ..
        corvid run --model ./my-llama.gguf --task my-questions.csv
        # A model behind an OpenAI-compatible server
        corvid run --model NAME --endpoint http://localhost:8000/v1 --task counterfactual",
    ),
    (
        "corvid bench",
        "# Prefill, decoding and scoring
        corvid bench --model HuggingFaceTB/SmolLM2-135M
        # Two precisions, each with an empty and a long context, and no scoring
        corvid bench --model ./my-llama --precision bf16,q4_k_m --depth 0,2048 --limit 0
        # A server at three concurrencies, kept as a record
        corvid bench --model NAME --endpoint http://localhost:8000/v1 --streams 1,4,16 --out speed.json",
    ),
    (
        "corvid compare",
        "# Two quantizations against the checkpoint's own precision
        corvid compare --model HuggingFaceTB/SmolLM2-135M --precision auto,q8_0,q4_k_m
        # What a quantized KV cache costs, along a long context
        corvid compare --model ./my-llama --kv-precision f16,q8_0,q4_0 --text book.txt --text-window 8192
        # A GGUF against its original, with perplexity, until the verdict is settled
        corvid compare --model ./llama --model ./llama-Q4_K_M.gguf --text book.txt --until-decided
        # Three files of one repository
        corvid compare --model bartowski/SmolLM2-135M-Instruct-GGUF:Q8_0,Q4_K_M,IQ4_XS
        # Which tensors lose most
        corvid compare --model HuggingFaceTB/SmolLM2-135M --precision q4_0 --by-tensor
        # What a LoRA changed
        corvid compare --model ./llama --adapter ./my-lora
        # Two finished runs
        corvid compare runs/before runs/after
        # Two speed records, with status 3 if the second is slower
        corvid compare before.json after.json --margin 5 --fail-on worse",
    ),
    (
        "corvid quantize",
        "# The file that llama-quantize would write
        corvid quantize --model llama-bf16.gguf --precision q4_k_m --out llama-Q4_K_M.gguf
        # The mix that loses least within 4.5 GB, searched on the short suite's prompts
        corvid quantize --model llama-bf16.gguf --size 4.5GB --out llama-small.gguf
        # The same within the size of a stock mix, searched on your own text
        corvid quantize --model llama-bf16.gguf --size q4_k_m --text book.txt --out mine.gguf",
    ),
    (
        "corvid score",
        "# A reply for each line, in the same order
        corvid score --model HuggingFaceTB/SmolLM2-135M requests.jsonl > replies.jsonl
        # A task's items, with the time taken and the token counts
        corvid tasks export digit-matrices | corvid score --model ./my-llama - --stats stats.json",
    ),
    (
        "corvid tokenize",
        "printf 'a b c d' | corvid tokenize --model HuggingFaceTB/SmolLM2-135M
        corvid tokenize --model ./my-llama.gguf --no-special < prompt.txt",
    ),
    (
        "corvid report",
        "# Several runs on one page
        corvid report runs/llama runs/qwen --out leaderboard.html
        # A run's trials as a table
        corvid report runs/llama --csv trials.csv",
    ),
    (
        "corvid merge",
        "# Two halves of one run, on any machines, and then the whole
        corvid run --model ./my-llama --task all --shard 1/2 --out runs/part1
        corvid run --model ./my-llama --task all --shard 2/2 --out runs/part2
        corvid merge runs/part1 runs/part2 --out runs/whole",
    ),
    (
        "corvid tasks",
        "# Every task, with its size and where its items come from
        corvid tasks
        # What a model is asked
        corvid tasks export letter-strings --limit 3",
    ),
    (
        "corvid tasks export",
        "corvid tasks export digit-matrices --limit 64 --seed 1 > items.jsonl
        # The authors' own items
        corvid tasks export letter-strings --source published",
    ),
    (
        "corvid tasks show",
        "# Start a task of your own from a benchmark's definition
        corvid tasks show gsm8k > mine.toml",
    ),
    (
        "corvid data",
        "# For `--source published`, on a machine that will be offline
        corvid data fetch",
    ),
    (
        "corvid data fetch",
        "corvid data fetch digit-matrices n-back
        # With no network, from copies of the authors' repositories
        corvid data fetch --from ./repositories",
    ),
    (
        "corvid grade",
        "# Export items, have them answered elsewhere, and grade with the same item options
        corvid tasks export letter-strings --seed 1 > items.jsonl
        corvid grade --task letter-strings --seed 1 --answers answers.jsonl --out runs/graded",
    ),
    (
        "corvid submit",
        "# Print the scripts for two models at two precisions
        corvid submit --model ./llama,./qwen --precision auto,q8_0 --dry-run
        # Eight shards a run on CPUs, at most four tasks at once
        corvid submit --model ./llama --task all --shards 8 --max-running 4 --cpus 16 --mem 32G
        # On GPUs, from a login node that has none
        corvid submit --model ./llama --gpus 1 --program ./corvid-cuda --sbatch=--qos=preempt",
    ),
    (
        "corvid forge",
        "# One model writes and judges; then a run on the items that pass
        corvid forge --model ./my-llama --themes 50 --out runs/forge
        corvid run --model ./another --task thematic --materials runs/forge/items.jsonl
        # A local writer and a served judge
        corvid forge --model ./my-llama --judge NAME@http://localhost:8000/v1",
    ),
    (
        "corvid doctor",
        "corvid doctor
        # Each of two GPUs, and a model split over both
        corvid doctor --device cuda:0,cuda:1",
    ),
    (
        "corvid completions",
        "corvid completions bash > ~/.local/share/bash-completion/completions/corvid
        corvid completions fish > ~/.config/fish/completions/corvid.fish
        # In a folder that is on $fpath
        corvid completions zsh > ~/.zfunc/_corvid",
    ),
];

/// Adds the examples to `command`, which `words` name, and to all that are under it.
pub fn add(command: Command, words: &str) -> Command {
    let command = command.mut_subcommands(|inner| {
        let words = format!("{words} {}", inner.get_name());
        add(inner, &words)
    });
    let Some((_, examples)) = EXAMPLES.iter().find(|(named, _)| *named == words) else {
        return command;
    };
    let mut text = command.get_after_help().map(|own| format!("{own}\n\n")).unwrap_or_default();
    text += "Examples:";
    text.extend(examples.lines().map(|line| format!("\n  {}", line.trim_start())));
    command.after_help(text)
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;
    use crate::cli::program;

    /// Returns each call of the program, without its pipes and redirections.
    fn calls(examples: &str) -> Vec<Vec<String>> {
        let lines = examples.lines().map(|line| shlex::split(line).unwrap());
        let mut calls = Vec::new();
        for words in lines {
            let parts = words.split(|word| ["|", "<", ">"].contains(&word.as_str()));
            let own = parts.filter(|part| part.first().is_some_and(|first| first == "corvid"));
            calls.extend(own.map(<[_]>::to_vec));
        }
        calls
    }

    fn visit(command: &Command, words: &str, check: &mut impl FnMut(&Command, &str)) {
        check(command, words);
        for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
            visit(inner, &format!("{words} {}", inner.get_name()), check);
        }
    }

    #[test]
    fn every_example_parses_and_fits_a_line() {
        for (_, examples) in EXAMPLES {
            for call in calls(examples) {
                if let Err(error) = program().try_get_matches_from(&call) {
                    assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{call:?}: {error}");
                }
            }
            assert!(examples.lines().all(|line| line.trim().len() <= 98), "{examples}");
        }
    }

    #[test]
    fn every_command_shows_an_example_of_itself_and_explains_its_options() {
        let mut commands = 0;
        visit(&program(), "corvid", &mut |command, words| {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples = help.split_once("Examples:").unwrap_or_default().1;
            assert!(
                calls(examples).iter().any(|call| call.join(" ").starts_with(words)),
                "{words}"
            );
            for option in command.get_arguments().filter(|option| !option.is_hide_set()) {
                assert!(option.get_help().is_some(), "{words}: {}", option.get_id());
            }
            commands += 1;
        });
        assert_eq!(commands, EXAMPLES.len());
    }
}
