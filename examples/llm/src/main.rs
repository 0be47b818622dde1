//! Generates text with a language model whose weights do not fit in the memory it is given.

mod fetch;
mod math;
mod model;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    time::Instant,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use lexopt::prelude::*;
use model::{Config, Model};
use stowage::{Arena, allocator_api2::alloc::Global, backends::Swap, pager::Pager, plan::Planner};
use tokenizers::Tokenizer;

const USAGE: &str = "\
Usage: llm [OPTIONS]

Continues a prompt with HuggingFaceTB/SmolLM2-135M-Instruct, greedily.

Options:
  --budget SIZE   RAM for the weights and the key-value cache, or `none` [default: 48MiB]
  --prompt TEXT   The text to continue [default: \"The capital of France is\"]
  --tokens N      The most tokens to generate [default: 24]
  --model DIR     A directory with config.json, tokenizer.json and model.safetensors
                  [default: fetched once into the user's cache directory]
  --swap DIR      A directory on real storage for the key-value cache [default: /var/tmp]
  -h, --help      Print this";

struct Options {
    budget: usize,
    prompt: String,
    tokens: usize,
    model: Option<PathBuf>,
    swap: PathBuf,
}

fn main() -> Result<()> {
    let options = parse_options()?;
    let directory = options.model.map_or_else(fetch::model, Ok)?;
    let config = Config::read(&directory.join("config.json"))?;
    let tokenizer = Tokenizer::from_file(directory.join("tokenizer.json"))
        .map_err(|error| anyhow!("cannot read tokenizer.json: {error}"))?;
    let prompt = tokenizer.encode(options.prompt, false).map_err(|error| anyhow!(error))?;
    let (&last, context) = prompt.get_ids().split_last().context("the prompt is empty")?;
    let (positions, limit) = (options.tokens.saturating_add(context.len()), config.max_positions);
    ensure!(positions <= limit, "the prompt and --tokens exceed the model's {limit} positions");

    let pager = Pager::new(options.budget)?;
    let swap = Swap::new_in(&options.swap, config.cache_capacity())
        .with_context(|| format!("cannot swap to {}; use --swap", options.swap.display()))?;
    let arena = Arena::new(swap)?;
    let weights = directory.join("model.safetensors");
    let mut model = Model::open(&weights, config, &pager, &arena)?;

    let mut activations = Planner::new(Global);
    for &token in context {
        model.feed(token, activations.pass()?)?;
    }
    let (start, mut token, mut generated) = (Instant::now(), last, 0);
    let mut decoder = tokenizer.decode_stream(true);
    let mut stdout = io::stdout().lock();
    while generated < options.tokens {
        let state = model.feed(token, activations.pass()?)?;
        token = model.likeliest(&state)?;
        generated += 1;
        if token == config.eos_token_id {
            break;
        }
        if let Some(text) = decoder.step(token).map_err(|error| anyhow!(error))? {
            stdout.write_all(text.as_bytes())?;
            stdout.flush()?;
        }
    }

    let stats = pager.stats();
    eprintln!("\ntokens per second: {:.2}", generated as f64 / start.elapsed().as_secs_f64());
    eprintln!("peak resident bytes: {}", stats.peak_resident);
    if let Some(bytes) = process_peak() {
        eprintln!("peak resident bytes of the whole process: {bytes}");
    }
    eprintln!("bytes read: {}", stats.bytes_read);
    eprintln!("bytes written: {}", stats.bytes_written);
    eprintln!("seconds stalled: {:.2}", stats.time_stalled.as_secs_f64());
    if let Some(plan) = activations.plan() {
        eprintln!("bytes of planned activations: {}", plan.footprint());
        eprintln!("tokens that left the plan: {}", activations.stats().strayed);
    }
    Ok(())
}

fn parse_options() -> Result<Options> {
    let mut options = Options {
        budget: 48 << 20,
        prompt: "The capital of France is".into(),
        tokens: 24,
        model: None,
        swap: "/var/tmp".into(),
    };
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("budget") => options.budget = parse_budget(&parser.value()?.string()?)?,
            Long("prompt") => options.prompt = parser.value()?.string()?,
            Long("tokens") => options.tokens = parser.value()?.parse()?,
            Long("model") => options.model = Some(parser.value()?.into()),
            Long("swap") => options.swap = parser.value()?.into(),
            Short('h') | Long("help") => {
                println!("{USAGE}");
                std::process::exit(0);
            }
            _ => bail!("{}\n\n{USAGE}", argument.unexpected()),
        }
    }
    Ok(options)
}

fn parse_budget(text: &str) -> Result<usize> {
    if text == "none" {
        return Ok(usize::MAX);
    }
    let bytes = parse_size::parse_size(text)
        .with_context(|| format!("--budget takes a size such as 48MiB, or none, not {text:?}"))?;
    Ok(bytes.try_into().unwrap_or(usize::MAX))
}

/// The most that the process has had in RAM, as the kernel counts it.
fn process_peak() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
