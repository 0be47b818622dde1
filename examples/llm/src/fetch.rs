//! Fetches the model from the Hugging Face hub, once.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;
use ureq::{
    Agent,
    tls::{RootCerts, TlsConfig},
};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// The directory in the user's cache that has the model's files. `HF_ENDPOINT` names a mirror.
pub fn model() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let directory = cache.context("no home directory; use --model")?.join("stowage").join(MODEL);
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    for name in FILES.into_iter().filter(|name| !directory.join(name).exists()) {
        let url = format!("{hub}/{MODEL}/resolve/main/{name}");
        download(&url, &directory, name).with_context(|| {
            format!("cannot fetch {url} into {}; try again, or use --model", directory.display())
        })?;
    }
    Ok(directory)
}

/// The file gets its name only when it is whole, so an interrupted run fetches it again.
fn download(url: &str, directory: &Path, name: &'static str) -> Result<()> {
    fs::create_dir_all(directory)?;
    let mut file = NamedTempFile::new_in(directory)?;
    #[allow(deprecated, reason = "a public download needs no post-quantum key exchange")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = Agent::config_builder().tls_config(tls.build());
    let agent = config.timeout_connect(Some(Duration::from_secs(30))).build().new_agent();
    let body = agent.get(url).call()?.into_body();

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(name);
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut file)?;
    file.as_file().sync_all()?;
    file.persist(directory.join(name))?;
    bar.finish();
    Ok(())
}
