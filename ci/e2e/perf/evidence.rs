//! How the `evidence` commands grow with their input, and how long they take at their limits.
//!
//! `verify` and `map` run on 100 and on 1,000 different bundles of made-up samples. `import`,
//! `compare` and `history` run at their limits and at a tenth of them, on logs of a few fields with
//! two rounds of one sample. Real logs are longer, and take longer in proportion.
//!
//! One run on the large input alternates with ten on the small, and each side's best turn counts.
//! A single short run could slip into a quiet moment that no long one fits in.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::figure::Figure;
use crate::lab::{Lab, timed};

const FEW: u64 = 100;
const FACTOR: u64 = 10;
const TURNS: usize = 3;
/// With each arm's time for a token, in milliseconds.
const ARMS: [(&str, u64); 3] = [("host", 4), ("stock", 60), ("unlocked", 5)];
const ROUNDS: u64 = 3;

/// A tenth of each stated limit: an import's arms, a log's bytes and a history's bundles.
const FEW_ARMS: u64 = 10;
const FEW_BYTES: u64 = (16 << 20) / FACTOR;
const FEW_RUNS: u64 = 200;
/// With these, an import and a history also reach their limits of results.
const CELLS_OF_AN_IMPORT: u64 = 1000;
const CELLS_OF_A_RUN: u64 = 50;

pub(crate) fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let parts = [verify_and_map, import_and_compare, import_of_prompts, history];
    let parts = parts.into_iter().map(|part| part(lab)).collect::<Result<Vec<_>>>()?;
    Ok(parts.into_iter().flatten().collect())
}

fn verify_and_map(lab: &Lab) -> Result<Vec<Figure>> {
    let few = lab.scaled(FEW);
    let many = few * FACTOR;
    for number in 0..many {
        let folder = if number < few { "many/few" } else { "many" };
        import(lab, number, &format!("{folder}/{number}"))?;
    }
    let mut figures = Vec::new();
    for verb in ["verify", "map"] {
        let [small, large] = in_turns(few, |bundles| {
            let folder = if bundles == few { "many/few" } else { "many" };
            let mut command = lab.command(&["evidence", verb, folder, "--json"]);
            check_count(&mut command, "bundles", bundles)?;
            Ok(command)
        })?;
        figures.push(
            Figure::seconds(format!("`{verb}` on {many} bundles"), large)
                .beside(format!("{few} bundles"), small.as_secs_f64())
                .at_most(11.0),
        );
    }
    Ok(figures)
}

fn import_and_compare(lab: &Lab) -> Result<Vec<Figure>> {
    let few = lab.scaled(FEW_ARMS);
    let import = |side: &str, arms: u64, first_round: u64| {
        let mut import = lab.command(&["evidence", "import", "--out", &format!("{side}-{arms}")]);
        for round in first_round..first_round + 2 {
            let log = write_log(lab, CELLS_OF_AN_IMPORT, round)?;
            import.args((0..arms).map(|arm| format!("host-{arm}={log}")));
        }
        Ok(import)
    };
    let results = |arms| format!("{} results", arms * CELLS_OF_AN_IMPORT);
    let mut figures = growth("`import` of", few, results, |arms| import("old", arms, 1))?;
    figures.extend(growth("`compare` of", few, results, |arms| {
        timed(&mut import("new", arms, 2)?)?;
        let [old, new] = ["old", "new"].map(|side| format!("{side}-{arms}"));
        let mut compare = lab.command(&["evidence", "compare", &old, &new, "--json"]);
        check_count(&mut compare, "results", arms * CELLS_OF_AN_IMPORT)?;
        Ok(compare)
    })?);
    Ok(figures)
}

/// Each prompt names another host, which is the most work for redaction.
fn import_of_prompts(lab: &Lab) -> Result<Vec<Figure>> {
    let prompt = |number: u64| format!("ada@mac-{number:07} ~ % ls\n");
    let few = lab.scaled(FEW_BYTES / prompt(0).len() as u64);
    let import = |prompts: u64| {
        let (log, out) = (write_log(lab, 1, prompts)?, format!("prompts-{prompts}"));
        let text: String = (0..prompts).map(prompt).collect();
        fs_err::write(lab.path(&log).with_extension("stderr"), text)?;
        Ok(lab.command(&["evidence", "import", "--out", &out, &format!("host={log}")]))
    };
    growth("`import` of a `.stderr` with", few, |prompts| format!("{prompts} prompts"), import)
}

fn history(lab: &Lab) -> Result<Vec<Figure>> {
    let few = lab.scaled(FEW_RUNS);
    for run in 0..few * FACTOR {
        let out = format!("runs/{}{run:04}", if run < few { "few/" } else { "" });
        let mut import = lab.command(&["evidence", "import", "--out", &out]);
        for round in [run, run + 1] {
            import.arg(format!("host={}", write_log(lab, CELLS_OF_A_RUN, round)?));
        }
        timed(&mut import)?;
    }
    let size = |runs| format!("{runs} bundles of {CELLS_OF_A_RUN} results");
    growth("`history --out` of", few, size, |runs| {
        let folder = if runs == few { "runs/few" } else { "runs" };
        check_count(&mut lab.command(&["evidence", "history", folder, "--json"]), "bundles", runs)?;
        Ok(lab.command(&["evidence", "history", folder, "--out", &format!("site-{runs}")]))
    })
}

/// The time at ten times `few`, as a ratio to the time at `few` and by itself.
fn growth(
    what: &str,
    few: u64,
    size: impl Fn(u64) -> String,
    command: impl Fn(u64) -> Result<Command>,
) -> Result<Vec<Figure>> {
    let [small, large] = in_turns(few, command)?;
    let what = format!("{what} {}", size(few * FACTOR));
    Ok(vec![
        Figure::seconds(&what, large).beside(size(few), small.as_secs_f64()).at_most(12.0),
        Figure::seconds(what + ", against the clock", large).at_most(10.0),
    ])
}

/// The time of one run on `few`, and of one on ten times as much.
fn in_turns(few: u64, command: impl Fn(u64) -> Result<Command>) -> Result<[Duration; 2]> {
    let (mut on_few, mut on_many) = (command(few)?, command(few * FACTOR)?);
    let [mut small, mut large] = [Duration::MAX; 2];
    for _ in 0..TURNS {
        let ten = (0..FACTOR).map(|_| Ok(timed(&mut on_few)?.time)).sum::<Result<Duration>>()?;
        small = small.min(ten.div_f64(FACTOR as f64));
        large = large.min(timed(&mut on_many)?.time);
    }
    Ok([small, large])
}

/// `list` is the key of a list in the command's JSON, or of a count.
fn check_count(command: &mut Command, list: &str, expected: u64) -> Result<()> {
    let printed: Value = serde_json::from_str(&timed(command)?.stdout)?;
    let counted = printed[list].as_array().map(|all| all.len() as u64).or(printed[list].as_u64());
    ensure!(counted == Some(expected), "it gave {counted:?} of {expected} {list}");
    Ok(())
}

/// One made-up sample of each of `cells` tests, a little slower in each round.
fn write_log(lab: &Lab, cells: u64, round: u64) -> Result<String> {
    let row = |prompt: u64| {
        let sample = prompt * (1_000_000 + round * 97);
        let row = json!({
            "model_filename": "model.gguf", "n_batch": 2048, "n_threads": 8,
            "n_prompt": prompt, "n_gen": 0, "samples_ns": [sample],
        });
        format!("{row}\n")
    };
    let name = format!("{cells}-cells-{round}.jsonl");
    fs_err::write(lab.path(&name), (1..=cells).map(row).collect::<String>())?;
    Ok(name)
}

/// A bundle of made-up samples, unlike any other. Every ten add a model, so the map grows too.
fn import(lab: &Lab, number: u64, out: &str) -> Result<()> {
    let mut import = lab.command(&["evidence", "import", "--out", out]);
    for ((arm, milliseconds), round) in ARMS.into_iter().flat_map(with_rounds) {
        let row = |(prompt, generation): (u64, u64)| {
            let usual = (prompt + generation) * milliseconds * 1_000_000;
            let samples = [1, 2, 3, 4, 5].map(|repeat| usual + (number + round * repeat) * 9973);
            json!({
                "model_filename": format!("model-{}.gguf", number / 10),
                "n_prompt": prompt, "n_gen": generation, "samples_ns": samples,
            })
        };
        let log = format!("{arm}-{round}.json");
        fs_err::write(lab.path(&log), json!([(512, 0), (0, 128)].map(row)).to_string())?;
        import.arg(format!("{arm}={log}"));
    }
    timed(&mut import).map(drop)
}

fn with_rounds<T: Copy>(arm: T) -> impl Iterator<Item = (T, u64)> {
    (1..=ROUNDS).map(move |round| (arm, round))
}
