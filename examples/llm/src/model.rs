//! A Llama-style model whose weights and key-value cache are under a pager.
//!
//! Paging shows in two places only: each tensor is given to `track`, and used through a guard.
//! The cache and a token's embedding are used as ranges. The pager learns the order by itself.

use std::{fs, iter::repeat_n, path::Path};

use anyhow::{Context, Result, ensure};
use half::bf16;
use serde::Deserialize;
use stowage::{
    Arena, Buffer,
    backends::Swap,
    pager::{Pager, Part, Tracked},
    weights::{Safetensors, Weights},
};

use crate::math::{
    Activations, Vector, add, collect, dot, multiply, rms_norm, rotate, silu, softmax, widen,
};

/// The embedding table is larger than a small budget, and predicting a token scans all of it. So it
/// is tracked in parts of this many rows, which load faster than ranges do.
const BLOCK_ROWS: usize = 2048;

type Matrix = Tracked<Weights<bf16>>;

/// The fields of `config.json` that the model needs.
#[derive(Clone, Copy, Deserialize)]
pub struct Config {
    pub eos_token_id: u32,
    #[serde(rename = "max_position_embeddings")]
    pub max_positions: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    num_key_value_heads: usize,
    rms_norm_eps: f32,
    rope_theta: f32,
    tie_word_embeddings: bool,
    vocab_size: usize,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(path)?)?);
        let config = parse().with_context(|| format!("cannot read {}", path.display()))?;
        let (heads, groups) = (config.num_attention_heads, config.num_key_value_heads);
        ensure!(config.tie_word_embeddings, "only models with tied embeddings are supported");
        ensure!(
            config.hidden_size > 0
                && config.intermediate_size > 0
                && config.hidden_size.is_multiple_of(heads)
                && heads.is_multiple_of(groups),
            "the sizes in config.json do not fit together"
        );
        Ok(config)
    }

    /// Room for the keys and values of all layers, at the model's full length. It takes no RAM
    /// until it is used.
    pub fn cache_capacity(&self) -> usize {
        self.num_hidden_layers * (self.cache_len() * size_of::<f32>() + (1 << 20))
    }

    /// The items in one layer's cache.
    fn cache_len(&self) -> usize {
        self.max_positions * 2 * self.key_size()
    }

    fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }

    fn key_size(&self) -> usize {
        self.num_key_value_heads * self.head_size()
    }
}

struct Layer<'a> {
    attention_norm: Matrix,
    query: Matrix,
    key: Matrix,
    value: Matrix,
    output: Matrix,
    mlp_norm: Matrix,
    gate: Matrix,
    up: Matrix,
    down: Matrix,
    /// For each position, its keys and then its values.
    cache: Tracked<Buffer<f32, &'a Arena<Swap>>>,
}

pub struct Model<'a> {
    config: Config,
    embedding: Vec<Tracked<Part<Weights<bf16>>>>,
    layers: Vec<Layer<'a>>,
    norm: Matrix,
    position: usize,
}

impl<'a> Model<'a> {
    /// Opens the weights at `path`.
    pub fn open(
        path: &Path,
        config: Config,
        pager: &Pager,
        arena: &'a Arena<Swap>,
    ) -> Result<Self> {
        // SAFETY: nothing rewrites a model while it runs.
        let file = unsafe { Safetensors::open(path) };
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        let view = |name: &str, dims: &[usize]| {
            let name = format!("model.{name}.weight");
            let weights = file.view::<bf16>(&name).with_context(|| format!("cannot use {name}"))?;
            ensure!(file.info(&name)?.dims() == dims, "{name} does not match config.json");
            Ok(weights)
        };
        let (hidden, inner, keys) =
            (config.hidden_size, config.intermediate_size, config.key_size());

        let table = view("embed_tokens", &[config.vocab_size, hidden])?;
        let (len, block) = (table.len(), BLOCK_ROWS * hidden);
        let blocks = (0..len).step_by(block).map(|start| start..len.min(start + block));
        let embedding = pager.track_parts(table, blocks)?;
        let layers = (0..config.num_hidden_layers).map(|layer| {
            let track = |name, dims: &[usize]| {
                view(&format!("layers.{layer}.{name}"), dims).map(|weights| pager.track(weights))
            };
            Ok(Layer {
                attention_norm: track("input_layernorm", &[hidden])?,
                query: track("self_attn.q_proj", &[hidden, hidden])?,
                key: track("self_attn.k_proj", &[keys, hidden])?,
                value: track("self_attn.v_proj", &[keys, hidden])?,
                output: track("self_attn.o_proj", &[hidden, hidden])?,
                mlp_norm: track("post_attention_layernorm", &[hidden])?,
                gate: track("mlp.gate_proj", &[inner, hidden])?,
                up: track("mlp.up_proj", &[inner, hidden])?,
                down: track("mlp.down_proj", &[hidden, inner])?,
                cache: pager.track(Buffer::zeroed_in(config.cache_len(), arena)?),
            })
        });
        Ok(Self {
            config,
            embedding,
            layers: layers.collect::<Result<_>>()?,
            norm: pager.track(view("norm", &[hidden])?),
            position: 0,
        })
    }

    /// Appends `token` to the text, and returns the state that predicts the next one.
    pub fn feed<'p>(&mut self, token: u32, pass: &'p Activations) -> Result<Vector<'p>> {
        let (config, token) = (&self.config, token as usize);
        ensure!(token < config.vocab_size, "the tokenizer does not belong to the model");
        let start = token % BLOCK_ROWS * config.hidden_size;
        let row =
            self.embedding[token / BLOCK_ROWS].read_range(start..start + config.hidden_size)?;
        let mut x = collect(row.iter().copied().map(widen), pass);
        drop(row);

        for layer in &mut self.layers {
            let attention = layer.attend(&x, self.position, config)?;
            add(&mut x, 1.0, &attention);
            let mlp = layer.mlp(&x, config)?;
            add(&mut x, 1.0, &mlp);
        }
        self.position += 1;
        Ok(rms_norm(&x, &self.norm.read()?, config.rms_norm_eps))
    }

    /// The token that is most likely to follow `state`.
    pub fn likeliest(&self, state: &[f32]) -> Result<u32> {
        // The prompt's tokens have no logits, so these are not part of the planned pass.
        let mut logits = Vec::with_capacity(self.config.vocab_size);
        for block in &self.embedding {
            logits
                .extend(block.read()?.chunks_exact(state.len()).map(|row| dot(row, state, widen)));
        }
        let best = (0..).zip(logits).reduce(|best, next| if next.1 > best.1 { next } else { best });
        Ok(best.context("the model has no tokens")?.0)
    }
}

impl Layer<'_> {
    fn attend<'p>(
        &mut self,
        x: &Vector<'p>,
        position: usize,
        config: &Config,
    ) -> Result<Vector<'p>> {
        let (head_size, key_size) = (config.head_size(), config.key_size());
        let x = rms_norm(x, &self.attention_norm.read()?, config.rms_norm_eps);
        let mut queries = multiply(&self.query.read()?, &x);
        let mut keys = multiply(&self.key.read()?, &x);
        let values = multiply(&self.value.read()?, &x);
        for head in queries.chunks_mut(head_size).chain(keys.chunks_mut(head_size)) {
            rotate(head, position, config.rope_theta);
        }

        let (start, end) = (position * 2 * key_size, (position + 1) * 2 * key_size);
        let mut entry = self.cache.write_range(start..end)?;
        entry[..key_size].copy_from_slice(&keys);
        entry[key_size..].copy_from_slice(&values);
        drop(entry);
        let cache = self.cache.read_range(0..end)?;
        let past = cache.chunks(2 * key_size);
        let mut mixed = collect(repeat_n(0.0, config.hidden_size), x.allocator());
        // It has room for the longest text, so that the first token's plan serves all later ones.
        let mut shares = Vector::with_capacity_in(config.max_positions, *x.allocator());
        let heads = queries.chunks(head_size).zip(mixed.chunks_mut(head_size));
        for (head, (query, mixed)) in heads.enumerate() {
            // Several heads share one key and value.
            let at = head / (config.num_attention_heads / config.num_key_value_heads) * head_size;
            let score = |row: &[f32]| dot(&row[at..][..head_size], query, |key| key);
            shares.extend(past.clone().map(|row| score(row) / (head_size as f32).sqrt()));
            softmax(&mut shares);
            for (row, share) in past.clone().zip(shares.drain(..)) {
                add(mixed, share, &row[key_size + at..]);
            }
        }
        drop(cache);
        Ok(multiply(&self.output.read()?, &mixed))
    }

    fn mlp<'p>(&self, x: &Vector<'p>, config: &Config) -> Result<Vector<'p>> {
        let x = rms_norm(x, &self.mlp_norm.read()?, config.rms_norm_eps);
        let gate = multiply(&self.gate.read()?, &x);
        let up = multiply(&self.up.read()?, &x);
        let inner =
            collect(gate.into_iter().zip(up).map(|(gate, up)| silu(gate) * up), x.allocator());
        Ok(multiply(&self.down.read()?, &inner))
    }
}
