//! llama.cpp: `llama-bench` and `llama-batched-bench` for speed, `llama-perplexity` for scores.

use std::path::Path;

use anyhow::{Result, bail};
use shimyard_bundle::manifest::{self, Cell, EngineKind, KernelPath, Parser, Test};
use shimyard_machine::Command;
use shimyard_plumbing::Problem;

use super::build::Program;
use super::driver::{Context, Driver, Kernels, SCORED_TEXT, Scorer, SupportFile, Weights};
use super::options::Options;

const BENCH: Program =
    Program { name: "llama-bench", remedy: "correct the engine's build in the matrix" };
const BATCHED_BENCH: Program = Program {
    name: "llama-batched-bench",
    remedy: "tests with `concurrency` need it: cmake --build BUILD --target llama-batched-bench",
};
const PERPLEXITY: Program = Program {
    name: "llama-perplexity",
    remedy: "no speed counts until it has checked the build's logits: \
             cmake --build BUILD --target llama-perplexity",
};

/// 126 scored tokens. With many fewer, `llama-perplexity` prints no mean divergence.
const SCORED_SPAN: [&str; 6] = ["-c", "128", "-b", "128", "--chunks", "2"];
const LAST_OF_A_SCORE: &str = "Same top p:";
/// llama.cpp rounds each sequence's context to a multiple of this.
const CONTEXT_STEP: u64 = 256;

const OUR_FLAGS: &str = "-m --model -p --n-prompt -n --n-gen -pg -d --n-depth -r --repetitions \
                         -o --output -t --threads -npp -ntg -npl --output-format";

const PLACES_WEIGHTS: [&str; 2] = ["-ot", "--override-tensor"];

#[derive(Debug)]
pub(crate) struct Llama;

impl Llama {
    pub(crate) fn release_url(release: &str, asset: &str) -> String {
        let releases = "https://github.com/ggml-org/llama.cpp/releases/download";
        format!("{releases}/{release}/llama-{release}-bin-{asset}.tar.gz")
    }
}

impl Driver for Llama {
    fn kind(&self) -> EngineKind {
        EngineKind::LlamaCpp
    }

    fn weights(&self) -> Weights {
        Weights::Gguf
    }

    /// `llama-bench` does not override a repeated flag: it measures every value.
    fn check_options(&self, options: &Options) -> Result<()> {
        let mut arguments = options.args.iter().chain(&options.score_args);
        match arguments.find(|argument| OUR_FLAGS.split(' ').any(|flag| flag == *argument)) {
            Some(flag) => bail!(Problem::input(
                format!("{flag} is set by shimyard itself"),
                "use the matrix's own keys for models, tests, repeats and threads",
            )),
            None => Ok(()),
        }
    }

    fn programs(&self, test: Test) -> Result<Vec<Program>> {
        let batched = test.concurrency.map(|_| BATCHED_BENCH);
        Ok([BENCH, PERPLEXITY].into_iter().chain(batched).collect())
    }

    fn support_files(&self) -> &'static [SupportFile] {
        &[SCORED_TEXT]
    }

    fn warm_up(&self, programs: &Path) -> Option<Command> {
        Some(Command::new(programs.join(BENCH.name)).arg("--list-devices"))
    }

    fn speed(&self, cell: &Cell, context: &Context<'_>) -> (Command, Parser) {
        let (test, repeats) = (cell.test.unwrap_or_default(), cell.repeats.unwrap_or(1));
        let (command, parser) = match test.concurrency {
            Some(sequences) => {
                (batched_bench(test, sequences, repeats, context), Parser::LlamaBatchedBench)
            }
            None => (bench(test, repeats, context), Parser::LlamaBench),
        };
        (with_arguments(command, &context.options.args), parser)
    }

    /// These two print through a thread that they do not wait for when they exit.
    fn is_cut_short(&self, command: &Command, stdout: &str) -> bool {
        if let Some(list) = command.argv().skip_while(|word| *word != "-npl").nth(1) {
            let rows = stdout.lines().filter(|line| line.trim_end().ends_with('}')).count();
            return rows < list.to_string_lossy().split(',').count();
        }
        command.argv().any(|word| word == "--kl-divergence") && !stdout.contains(LAST_OF_A_SCORE)
    }

    fn scorer(&self) -> Option<&dyn Scorer> {
        Some(self)
    }

    fn describe(&self, name: &str, _: &Options) -> manifest::Engine {
        manifest::Engine {
            scores: KernelPath::ALL.into(),
            ..manifest::Engine::new(name, self.kind())
        }
    }
}

impl Scorer for Llama {
    fn save(&self, kernels: Kernels, file: &str, context: &Context<'_>) -> Command {
        perplexity(kernels, file, context).args(["-f", SCORED_TEXT.name])
    }

    fn score(&self, path: KernelPath, file: &str, context: &Context<'_>) -> (Command, Parser) {
        let command = perplexity(Kernels::Usual(path), file, context);
        (command.arg("--kl-divergence"), Parser::LlamaPerplexity)
    }

    fn other_kernels(&self, path: KernelPath, _: &Context<'_>) -> Kernels {
        Kernels::of_another_path(path)
    }
}

fn bench(test: Test, repeats: u32, context: &Context<'_>) -> Command {
    start(BENCH, context)
        .args(["-p", &test.prompt.to_string(), "-n", &test.generation.to_string()])
        .args(["-d", &test.depth.to_string(), "-r", &repeats.to_string()])
        // A crash leaves JSON lines readable, and `--progress` feeds the stall limit.
        .args(["-o", "jsonl", "--progress"])
}

/// It has no flag for repeats, but measures each entry of a list. It also has no warm-up at the
/// batch's own size, so the list gets one entry more, whose line the parser drops.
fn batched_bench(test: Test, sequences: u32, repeats: u32, context: &Context<'_>) -> Command {
    let prompt = test.prompt + test.depth;
    // A test that does not fit the context is passed over without a word.
    let each = u64::from(prompt + test.generation).next_multiple_of(CONTEXT_STEP);
    let list = vec![sequences.to_string(); repeats as usize + 1].join(",");
    start(BATCHED_BENCH, context)
        .args(["-c", &(each * u64::from(sequences)).to_string()])
        .args(["-npp", &prompt.to_string(), "-ntg", &test.generation.to_string(), "-npl", &list])
        // Newer builds hide their libraries' lines below this level, and Metal's are among them.
        .args(["--output-format", "jsonl", "-lv", "4"])
}

fn perplexity(kernels: Kernels, file: &str, context: &Context<'_>) -> Command {
    let command = start(PERPLEXITY, context).args(SCORED_SPAN);
    // Here the last value of a flag wins, so these come after the user's.
    let path: &[&str] = match kernels {
        Kernels::Usual(KernelPath::Generation) => &["-ub", "1"],
        // The fewest tokens at which every type of weight takes Metal's small-batch kernel.
        Kernels::Usual(KernelPath::SmallBatch) => &["-ub", "4"],
        Kernels::Usual(KernelPath::Prompt) | Kernels::Float32 => &[],
        Kernels::Cpu => &["-ngl", "0", "--device", "none", "--no-op-offload"],
    };
    let mut arguments = context.options.score_args.clone();
    // These would leave weights on the GPU, and no later flag undoes them.
    while let Some(flag) = arguments
        .iter()
        .position(|it| kernels == Kernels::Cpu && PLACES_WEIGHTS.contains(&it.as_str()))
    {
        arguments.drain(flag..arguments.len().min(flag + 2));
    }
    let command = with_arguments(command, &arguments);
    command.args(path).args(["--kl-divergence-base", file])
}

fn start(program: Program, context: &Context<'_>) -> Command {
    let threads = context.options.threads.map(|count| ["-t".to_owned(), count.to_string()]);
    let command = Command::new(context.programs.join(program.name));
    command.args(["-m", &context.model]).args(threads.iter().flatten())
}

/// Every layer goes on the GPU, unless the user chose. Older builds reject the `-1` of newer ones.
fn with_arguments(command: Command, arguments: &[String]) -> Command {
    let has_chosen = arguments.iter().any(|it| it == "-ngl" || it.ends_with("gpu-layers"));
    let layers: &[&str] = if has_chosen { &[] } else { &["-ngl", "999"] };
    command.args(layers).args(arguments)
}

#[cfg(test)]
mod tests {
    use shimyard_bundle::manifest::ArmKind;

    use super::*;

    #[test]
    fn only_the_cpus_reference_drops_the_weights_that_an_arm_places() {
        let score_args = ["-ot", "token_embd.weight=MTL0", "-fa", "on"].map(String::from).into();
        let context = Context {
            programs: Path::new("bin"),
            workspace: Path::new("."),
            model: "m.gguf".into(),
            is_unquantised_copy: false,
            options: Options { score_args, ..Options::default() },
            arm: ArmKind::Unlocked,
            launcher: None,
        };
        let has =
            |kernels, word: &str| Llama.save(kernels, "f", &context).argv().any(|it| it == word);
        let words = ["-ot", "token_embd.weight=MTL0", "-fa"];
        assert_eq!(words.map(|word| has(Kernels::Cpu, word)), [false, false, true]);
        assert_eq!(words.map(|word| has(Kernels::Usual(KernelPath::Prompt), word)), [true; 3]);
    }
}
